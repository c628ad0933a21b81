//! Rules and corpus parts, from a crawl to its export; and `try` as a help to write rules.

use serde_json::{Value, json};

use crate::support::*;

const SHOP: &str = r#"
[[follow]]
each = ".card"
select = "a"
label = "product"
carry = { list_price = { select = ".price", type = "number" } }

[[extract]]
name = "product"
on = "product"
[extract.fields]
weight = { xpath = "normalize-space(//th[.='Weight']/following-sibling::td)" }
stock = { json = "script#__NEXT_DATA__", select = "$..variants[?@.size=='M'].stock" }
list_price = { meta = "list_price" }

[[extract]]
name = "review"
each = ".review"
fields = { by = ".author", of = "//h1" }
"#;
const PRODUCT: &str = r#"<h1>Tea</h1><table><tr><th>Weight<td> 100  g</table><p class=review><b class=author>Ann</b>
    <script id=__NEXT_DATA__ type=application/json>{"variants": [{"size": "M", "stock": 3}]}</script>"#;

#[test]
fn a_listings_values_reach_the_rows_of_its_products() {
    let site = Site::new(1, |hit| match hit.path.as_str() {
        "/" => Reply::html(
            (1..3)
                .map(|tea| format!("<li class=card><a href=/{tea}>.</a><i class=price>{tea}.50</i>"))
                .collect::<String>(),
        ),
        _ => Reply::html(PRODUCT),
    });
    let rig = Rig::shared();
    rig.write("leveret.toml", SHOP);
    rig.ok(&format!("crawl {} {FAST}", site.url(0, "/")));
    let products = rig.ok("export --rule product").lines();
    let row = |row: &Value| json!([row["weight"], row["stock"], row["list_price"]]).to_string();
    assert_eq!(sorted(products.iter().map(row)), [r#"["100 g",3,1.5]"#, r#"["100 g",3,2.5]"#]);
    let reviews = rig.ok("export --rule review --format csv").out;
    assert!(
        reviews.starts_with("id,url,fetched_at,item_index,meta.list_price,_rule,by,of,final_url")
            && reviews.matches("review,Ann,Tea").count() == 2,
        "{reviews}"
    );
    rig.ok("export --rule other").says("no item is from a rule");
}

#[test]
fn an_api_is_paged_with_the_seeds_method_and_headers() {
    let site = Site::new(1, |hit| {
        let page = serde_json::from_str::<Value>(&hit.body).map_or(9, |body| body["page"].as_u64().unwrap());
        match (hit.path.as_str(), hit.headers.contains_key("x-key"), hit.method.as_str()) {
            ("/search", true, "POST") => {
                Reply::of("application/json", json!({ "ids": if page < 4 { vec![page] } else { vec![] } }).to_string())
            }
            (_, false, "GET") => Reply::of("application/json", "{}"),
            _ => Reply::status(400),
        }
    });
    let rig = Rig::shared();
    rig.write(
        "leveret.toml",
        "follow = [{ select = '$.ids', param = 'page', step = 1 }, { select = '$.ids', url = '/items/{}' }]",
    );
    rig.write("seeds.jsonl", json!({ "url": site.url(0, "/search"), "method": "POST", "headers": { "X-Key": "k" }, "body": r#"{"page":1}"# }).to_string());
    rig.ok(&format!("crawl seeds.jsonl {FAST}"));
    assert_eq!(sorted(site.paths()), ["/items/1", "/items/2", "/items/3", "/search", "/search", "/search", "/search"]);
    assert_eq!(column(&rig.records(), "outcome"), ["fetched"; 7]);
}

const PDF: &str = "%PDF-1.1\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj
3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 99]/Contents 4 0 R/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>endobj
4 0 obj<</Length 42>>stream\nBT /F 12 Tf 9 50 Td (Prices of tea) Tj ET\nendstream endobj\ntrailer<</Root 1 0 R>>";

#[test]
fn a_feed_becomes_a_folder_of_markdown_with_no_rules() {
    let Some(_) = tool("pdftotext") else { return };
    let site = Site::new(1, |hit| match hit.path.as_str() {
        "/feed" => {
            let items =
                ["/a/b.html", "/A/b", "/list.pdf", "/bad.pdf"].map(|path| format!("<item><link>{path}</link></item>"));
            Reply::of("application/rss+xml", format!("<rss><channel>{}</channel></rss>", items.concat()))
        }
        "/list.pdf" => Reply::of("application/pdf", PDF),
        "/bad.pdf" => Reply::of("application/pdf", "%PDF-1.1"),
        _ => Reply::html("<title>A \"b\"</title><h1>Tea</h1><p>It is <b>hot</b>."),
    });
    let rig = Rig::shared();
    rig.ok(&format!("crawl {} {FAST} --follow --save markdown --files files", site.url(0, "/feed"))).says("damaged");
    assert_eq!(rig.dead_letters(1)[0]["reason"], "unreadable");
    rig.ok("export --format markdown --to pages").says("wrote 4 pages");
    let host = site.url(0, "").replace("http://", "").replace(':', "_");
    assert!(rig.read(&format!("pages/{host}/list.pdf.md")).ends_with("---\n\nPrices of tea\n"));
    for folder in ["a", "A"] {
        let file = rig.path(&format!("pages/{host}/{folder}")).read_dir().unwrap().next().unwrap().unwrap();
        let text = std::fs::read_to_string(file.path()).unwrap();
        assert!(text.contains("title: \"A \\\"b\\\"\"\n") && text.ends_with("# Tea\n\nIt is **hot**.\n"), "{text}");
    }
    rig.run("export --format markdown").expect(1).says("--to");
    rig.write("list.pdf", PDF);
    let without = Process::spawn(rig.command("try list.pdf --save text").env("PATH", "")).wait();
    without.expect(1).says("install `pdftotext`");
}

#[test]
fn try_takes_a_saved_page_and_a_selector_and_explains_an_empty_field() {
    let rig = Rig::bare();
    rig.write("tea.html", format!("{PRODUCT}<a href=more>\u{1b}[31m</a>"));
    assert_eq!(rig.ok("try tea.html --select '//td | //h1'").out, "Tea\n100 g\n");
    assert_eq!(rig.ok("try tea.html --xpath count(//td) --json").json(), json!([1]));
    assert!(!rig.ok("try tea.html --select a").out.contains('\u{1b}'));
    rig.run("try tea.html --select h2").expect(1).says("matches nothing");
    rig.run("try tea.html --select //a[").expect(2).says("not XPath");
    rig.run("try gone.html").expect(2).says("no file");
    rig.write(
        "leveret.toml",
        "[[follow]]\n[[extract]]\nmatch = '/tea/'\nfields = { a = 'h2', b = { select = 'h1', type = 'date' } }",
    );
    assert!(rig.ok("try tea.html --json").json()["empty"]["[[extract]]"].as_str().unwrap().contains("--url"));
    let tried = rig.ok("try tea.html --url http://shop.example/tea/ --json").json();
    assert_eq!(
        (&tried["empty"]["a"], &tried["follow"][0]["url"]),
        (&json!("its selector matches nothing"), &json!("http://shop.example/tea/more"))
    );
    assert!(tried["empty"]["b"].as_str().unwrap().contains("does not convert: \"Tea\" has no date"));
}

#[test]
fn hostile_pages_give_a_result_or_a_dead_letter_that_names_the_limit() {
    let levels: String =
        (1..10).map(|level| format!("<!ENTITY e{level} '{}'>", format!("&e{};", level - 1).repeat(10))).collect();
    let site = Site::new(1, move |hit| match hit.number() {
        0 => Reply::html(format!("<h1>a</h1>{}", "<div>".repeat(100_000))),
        1 => Reply::html(format!("<h1>a</h1>{}", "<p></p>".repeat(100_000))),
        2 => Reply::html(format!("<h1 {}>a", (0..1_000_000).map(|name| format!("a{name} ")).collect::<String>())),
        3 => Reply::of("text/xml", format!("<!DOCTYPE a [<!ENTITY e0 'ha'>{levels}]><a><h1>a</h1>&e9;</a>")),
        _ => Reply::html("<i></i>".repeat(100_000)),
    });
    let rig = Rig::shared();
    let fields = "a = 'h1', b = 'div:contains(\"x\") span', c = '//p/following-sibling::p[1]/b', d = '//i/following-sibling::i[position() > 1]'";
    rig.write("leveret.toml", format!("[[extract]]\nfields = {{ {fields} }}"));
    rig.seeds(site.urls(5));
    rig.ok(&format!("crawl seeds.txt {FAST}"));
    assert_eq!(column(&rig.ok("export --items").lines(), "a"), ["a"; 2]);
    assert_eq!(column(&rig.dead_letters(3), "reason"), ["too_large", "too_large", "too_slow"]);
    rig.ok("failed list").says("--page-timeout 10s").says("--memory-budget");
}
