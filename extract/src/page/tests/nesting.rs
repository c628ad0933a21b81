//! Rows, other sources of values, and the types.

use serde_json::json;

use super::*;

fn items(page: Page, rule: &str) -> Value {
    json!(read(page, &format!("[[extract]]\n{rule}")).items)
}

#[test]
fn a_row_reaches_its_children_its_siblings_and_the_page() {
    let page = "<h1>Teas</h1><dl><dt>Green<dd><dl><dt>Inner</dl></dl><p>first<dl><dt>Black</dl><p>second";
    let rule = r#"name = "tea"
        each = "body > dl"
        [extract.fields]
        own = { select = ":scope > dt", all = true }
        short = "> dt"
        after = ":scope + p"
        next = { xpath = "following-sibling::p[1]" }
        page = "//h1"
        also = { select = "h1", page = true }
        inside = "h1"
        terms = { xpath = "count(.//dt)" }"#;
    let row = |own: &str, after: &str, terms: u8| json!({ "_rule": "tea", "own": [own], "short": own, "after": after, "next": after, "page": "Teas", "also": "Teas", "inside": null, "terms": terms });
    assert_eq!(
        items(html(page), rule).to_string(),
        json!([row("Green", "first", 2), row("Black", "second", 1)]).to_string()
    );
}

#[test]
fn rows_nest_and_take_constants_defaults_and_meta() {
    let page = "<div class=review><b>Ann</b><i>4</i><u>a</u><u>b</u></div><div class=review><b>Bo</b></div>";
    let meta = serde_json::value::to_raw_value(&json!({ "price": "4,50 €" })).unwrap();
    let fields = r#"reviews = { each = ".review", fields = { by = "b", stars = { select = "i", type = "number", default = 0 }, tags = { each = "u", fields.tag = "." } } }
        none = { each = "li", fields.a = "a" }
        shop = { fields = { name = { value = "Tea" }, rate = { value = 1.5 } } }
        price = { meta = "price", type = "number" }
        other = { meta = "other", default = [] }"#;
    let expected = json!({
        "reviews": [{ "by": "Ann", "stars": 4, "tags": [{ "tag": "a" }, { "tag": "b" }] }, { "by": "Bo", "stars": 0, "tags": [] }],
        "none": [], "shop": { "name": "Tea", "rate": 1.5 }, "price": 4.5, "other": [],
    });
    assert_eq!(item(Page { meta: Some(&meta), ..html(page) }, fields), expected);
}

#[test]
fn json_inside_a_page_is_a_source() {
    let page = r#"<h1>Shop</h1><script id=data type=application/json>{"p": {"variants": [{"size": "S"}, {"size": "M", "stock": 3}]}}</script>
        <script>window.log = []; window.__STATE__ = {rows: [{id: 1, about: '<p>a <b>b</b>'}, {id: 2}]};</script><li data-p='{&quot;id&quot;: 7}'>"#;
    let fields = r#"stock = { json = "script#data", select = "$..variants[?@.size=='M'].stock" }
        named = { json = "window.__STATE__", select = "$.rows[-1].id" }
        held = { json = "//script[contains(., '__STATE__')]", select = "$.rows[*].id", all = true }
        about = { json = "__STATE__", select = "$..about", type = "markdown" }
        rows = { each = "li", fields.id = { json = "::attr(data-p)", select = "$.id" } }"#;
    assert_eq!(
        item(html(page), fields),
        json!({ "stock": 3, "named": 2, "held": [1, 2], "about": "a **b**", "rows": [{ "id": 7 }] })
    );
    let rule = "json = 'window.__STATE__'\neach = '$.rows'\nfields = { id = '$.id', shop = '//h1' }";
    assert_eq!(items(html(page), rule), json!([{ "id": 1, "shop": "Shop" }, { "id": 2, "shop": "Shop" }]));
}

#[test]
fn dates_truths_markdown_and_lines() {
    let page =
        "<time datetime=2024-03-05T10:00Z>today</time><i>03/04/2024</i><i>2024-01-01</i><b>Yes</b><input type=checkbox>
        <div><h2>T</h2><a href=x>y</a></div><pre>\n\n  a\n<code>   b<br>c</code>\n</pre>";
    let fields = r#"[extract.fields]
        at = { select = "time", type = "date" }
        unsure = { select = "i", type = "date", default = "never" }
        told = { select = "i", type = "date", date_order = "dmy" }
        yes = { select = "b", type = "bool" }
        ticked = { select = "input", type = "bool" }
        has = { xpath = "boolean(//u)", type = "bool" }
        about = { select = "div", type = "markdown" }
        code = "pre"
        word = { select = "pre", regex = "a b" }"#;
    let parsed = read(html(page), &format!("[[extract]]\n{fields}"));
    let expected = json!([{
        "at": "2024-03-05T10:00:00Z", "unsure": null, "told": "2024-04-03", "yes": true, "ticked": false, "has": false,
        "about": "## T\n\n[y](http://shop.example/dir/x)", "code": "  a\n   b\nc", "word": "a b",
    }]);
    assert_eq!(json!(parsed.items), expected);
    assert!(
        matches!(&parsed.warnings[..], [warning] if warning.contains("`unsure`") && warning.contains("date_order"))
    );
    assert!(parsed.text.unwrap().ends_with("\n  a\n   b\nc"));
}

#[test]
fn a_catalogue_is_read_as_xml() {
    let feed = "<rss xmlns:x='urn:goods'><item><link>/p/1</link><x:price>4.50 EUR</x:price><description><![CDATA[<b>Good</b>]]></description></item></rss>";
    let rule = "each = 'item'\nfields = { link = { select = 'link', type = 'url' }, price = { select = './g:price', type = 'number' }, \
        about = { select = 'description', type = 'markdown' } }\n[namespaces]\ng = 'urn:goods'";
    let page = Page { content_type: Some("application/rss+xml"), ..html(feed) };
    assert_eq!(items(page, rule), json!([{ "link": "http://shop.example/p/1", "price": 4.5, "about": "**Good**" }]));
}

#[test]
fn an_empty_field_says_why() {
    let fields = r#"fields = { a = "h2", b = { select = "h1", type = "number" }, c = "p", d = { select = "h1", regex = "x" }, e = { json = "p" }, f = "h1" }"#;
    let parsed = read(html("<h1>Tea</h1><p>"), &format!("[[extract]]\n{fields}"));
    let expected =
        [("a", "matches nothing"), ("b", "\"Tea\" has no number"), ("c", "blank"), ("d", "`regex`"), ("e", "no JSON")];
    assert_eq!(parsed.empty.len(), expected.len());
    for ((name, why), (field, words)) in parsed.empty.iter().zip(expected) {
        assert!(name == field && why.contains(words), "{name}: {why}");
    }
}
