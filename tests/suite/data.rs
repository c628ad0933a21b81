//! From pages to a table: rules, the user's own parser, and the export.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::support::*;

fn example_shop() -> Site {
    Site::with_robots(1, |hit| {
        let file = format!("examples/shop/site{}{}", hit.path, if hit.path.ends_with('/') { "index.html" } else { "" });
        std::fs::read(root().join(file)).map_or(Reply::status(404), Reply::html)
    })
}

fn items(rig: &Rig) -> Vec<Value> {
    rig.ok("export").lines().iter().flat_map(|record| record["items"].as_array().unwrap().clone()).collect()
}

#[test]
fn the_example_shop_ends_as_a_typed_table() {
    let (rig, site) = (Rig::shared(), example_shop());
    std::fs::copy(root().join("examples/shop/leveret.toml"), rig.path("leveret.toml")).unwrap();
    let summary = rig.ok(&format!("crawl {} {FAST} --json --concurrency 1", site.url(0, "/"))).json();
    assert_eq!(
        json!([summary["fetched"], summary["skipped"], summary["fields"]["price"]]),
        json!([12, 1, { "tried": 8, "empty": 0 }])
    );
    assert!(site.paths()[2].starts_with("/products/"), "products go before the second category: {:?}", site.paths());
    rig.ok("export --to products.csv");
    assert!(rig.read("products.csv").starts_with("id,url,fetched_at,item_index,name,price,currency,stock,sku"));
    rig.ok("export --to products.parquet");

    let Some(python) = python() else { return };
    rig.write("read.py", "import pyarrow.csv, pyarrow.parquet\nfor table in pyarrow.csv.read_csv(\"products.csv\"), pyarrow.parquet.read_table(\"products.parquet\"):\n  \
        print(table.num_rows, max(table[\"price\"].to_pylist()), *(str(table[name].type)[:9] for name in (\"fetched_at\", \"item_index\", \"name\", \"price\", \"stock\")))");
    let types = Process::spawn(&mut rig.program(python, "read.py")).wait().expect(0).out;
    assert_eq!(types, "8 1250.0 timestamp int64 string double int64\n".repeat(2));
}

#[test]
fn the_export_shows_the_second_night_only_and_a_block_page_fails() {
    let (rig, second_night) = (Rig::shared(), Arc::new(AtomicBool::new(false)));
    let night = second_night.clone();
    let site = Site::new(1, move |hit| match (hit.number(), night.load(Ordering::SeqCst)) {
        (0, second) => Reply::links(if second { vec!["/p/1", "/p/3"] } else { vec!["/p/1", "/p/2", "/p/3"] }),
        (3, true) => Reply::html("<h1>Are you a robot?</h1>"),
        (_, second) => Reply::html(format!("<h1>=2+2</h1><p>{}</p>", if second { 12 } else { 10 })),
    });
    let fields = "name = \"h1::text\"\nprice = { select = \"p::text\", type = \"number\", required = true }";
    rig.write("leveret.toml", format!("follow = true\n[[extract]]\nmatch = \"/p/\"\n[extract.fields]\n{fields}"));
    let crawl = format!("crawl {} {FAST}", site.url(0, "/0"));
    rig.ok(&crawl);
    rig.ok(&crawl).says("--fresh");
    assert_eq!(column(&items(&rig), "price"), ["10"; 3]);
    second_night.store(true, Ordering::SeqCst);
    rig.ok(&format!("{crawl} --fresh")).says("50%");
    assert_eq!(items(&rig), [json!({ "name": "=2+2", "price": 12 })]);
    assert_eq!(rig.dead_letters(1)[0]["reason"], "missing_field");
    rig.ok("export --format csv").says(",'=2+2,12");
    rig.ok("export --format csv --raw").says(",=2+2,12");
}

#[test]
fn try_needs_no_services_and_a_bad_rule_names_its_line() {
    let (rig, site) = (Rig::bare(), example_shop());
    std::fs::copy(root().join("examples/shop/leveret.toml"), rig.path("leveret.toml")).unwrap();
    let tried = rig
        .ok(&format!(
            "try {} --allow-private --label product --save text,links,headers --json",
            site.url(0, "/products/cup.html")
        ))
        .json();
    assert_eq!(
        (&tried["items"][0]["name"], &tried["headers"]["content-type"]),
        (&json!("Cup & saucer"), &json!("text/html"))
    );
    assert!(
        tried["text"].as_str().unwrap().contains("Cup & saucer")
            && tried["links"][0].is_string()
            && tried["body"].is_null()
    );
    rig.ok(&format!("try {} --allow-private", site.url(0, "/"))).says("\"priority\": 5");
    rig.write("leveret.toml", "[[extract]]\n[extract.fields]\nname = \"h1[\"");
    rig.run("worker").expect(2).says("leveret.toml:3");
    rig.run("try data:,x").expect(2).says("leveret.toml:3");
}

#[test]
fn the_python_example_and_the_rust_example_parse_the_shop() {
    let (rig, site) = (Rig::shared(), example_shop());
    let example = std::path::Path::new(env!("CARGO_BIN_EXE_leveret")).with_file_name("examples").join("handler");
    assert!(example.exists(), "build the examples too, as `cargo test` and scripts/test do");
    Process::spawn(&mut rig.program(example, &format!("crawl {} {FAST}", site.url(0, "/")))).wait().expect(0);
    assert!(items(&rig).len() == 2 && items(&rig).iter().all(|item| item["words"].as_u64() > Some(10)));

    let Some(python) = python() else { return };
    let parser = format!("{} {}", python.display(), root().join("examples/parser.py").display());
    rig.ok(&format!("crawl {} --fresh {FAST} --exec '{parser}'", site.url(0, "/")));
    assert!(items(&rig).len() == 8 && column(&items(&rig), "name").contains(&"Maté".to_owned()));
}

#[test]
fn a_parser_that_crashes_hangs_or_babbles_is_restarted_and_its_page_dead_lettered() {
    let (rig, site) = (Rig::shared(), Site::plain(1));
    rig.write(
        "parser.sh",
        r#"while read -r page; do case $page in
        */crash\"*) exit 3 ;;
        */hang\"*) sleep 100 ;;
        */babble\"*) echo debugging ;;
        */refuse\"*) echo '{"error": "no price"}' ;;
        */once\"*'"attempts":1,'*) exit 3 ;;
        */parent\"*'"depth":0'*) echo '{"follow": ["child", "mailto:a@shop.example"]}' ;;
        *) echo '{"items": [{"ok": true}]}' ;;
    esac; done"#,
    );
    rig.seeds(["crash", "hang", "babble", "refuse", "once", "parent"].map(|path| site.url(0, format!("/{path}"))));
    rig.run("crawl seeds.txt --exec no-such-parser").expect(2).says("ended before it was given a page");
    rig.ok(&format!("crawl seeds.txt {FAST} --exec 'sh parser.sh' --exec-timeout 3s --retries 1"));
    let letters = rig.dead_letters(4);
    assert_eq!(
        (column(&letters, "reason"), column(&letters, "attempts")),
        (vec!["handler".to_owned(); 4], ["1", "2", "2", "2"].map(String::from).into())
    );
    for detail in ["exit status: 3", "no line within 3s", "`debugging`", "no price"] {
        assert!(column(&letters, "detail").concat().contains(detail), "{detail}");
    }
    assert_eq!(items(&rig).len(), 2);
}
