use leveret_common::record::Reason;
use serde_json::json;

use super::*;

#[test]
fn selectors_mean_what_they_do_in_scrapy() {
    let page = "<h1> Red <b>big</b>\n shoe<script>x()</script></h1><p>one<br>two</p><img alt='a, b' src=i.png>";
    let fields = r#"
        whole = "h1"
        first = "h1::text"
        own = { select = "h1::text", all = true }
        inner = { select = "h1 ::text", all = true }
        lines = "p"
        either = { select = "img[alt='a, b']::attr(alt), b::text", all = true }
        script = { select = "script::text", regex = '(\w)\(' }
        image = { select = "img::attr(src)", type = "url" }
        markup = { select = "b", type = "html" }
        absent = "h2"
    "#;
    let expected = json!({
        "whole": "Red big shoe", "first": "Red", "own": ["Red", "shoe"], "inner": ["Red", "big", "shoe"],
        "lines": "one two", "either": ["big", "a, b"], "script": "x", "image": "http://shop.example/dir/i.png",
        "markup": "<b>big</b>", "absent": null,
    });
    assert_eq!(item(html(page), fields).to_string(), expected.to_string());
}

#[test]
fn each_gives_an_item_for_an_element_and_empty_fields_are_counted() {
    let settings = "[[extract]]\nmatch = '/dir/'\neach = 'li'\nfields = { id = '::attr(id)', note = 'i' }
        [[extract]]\non = 'product'\nfields.never = 'li'";
    let parsed = read(html("<li id=a><i>new</i><li id=b>"), settings);
    assert_eq!(json!(parsed.items), json!([{"id": "a", "note": "new"}, {"id": "b", "note": null}]));
    assert_eq!(parsed.fields, [("id".into(), 2, 0), ("note".into(), 2, 1)]);
}

#[test]
fn a_block_page_fails_with_no_items_and_no_links() {
    for each in ["", "each = 'li'"] {
        let rules = rules(&format!("[[extract]]\n{each}\nfields.price = {{ select = '.price', required = true }}"));
        let (parsed, failure) = parse(&html("<a href=captcha>Are you a robot?</a>"), &rules, Wants::default());
        let failure = failure.unwrap();
        assert_eq!(failure.reason, Reason::MissingField);
        assert!(failure.detail.contains("`price`") && parsed.items.is_empty() && parsed.follow.is_empty());
        if each.is_empty() {
            assert_eq!(parsed.fields, [("price".into(), 1, 1)]);
        } else {
            assert_eq!((parsed.fields.len(), parsed.signs), (0, vec!["page:no_match"]));
        }
    }
}

#[test]
fn an_ambiguous_number_is_null_and_the_next_does_not_stand_in() {
    let settings = "[[extract]]\nfields.a = { select = 'p', type = 'number' }
        fields.b = { select = 'p', type = 'number', decimal = ',' }";
    let parsed = read(html("<p>1.234 €<p>5 €"), settings);
    assert_eq!(json!(parsed.items), json!([{"a": null, "b": 1234}]));
    assert!(matches!(&parsed.warnings[..], [warning] if warning.contains("`a`") && warning.contains("decimal")));
}

#[test]
fn json_ld_is_picked_by_type() {
    let page = r#"<script type="application/ld+json">{broken</script>
        <script type="application/ld+json">{"@type": "ItemList", "item": {"@type": "Product", "name": "Related"}}</script>
        <script type="application/ld+json">//<![CDATA[
        [{"@graph": [{"@type": ["Thing", "https://schema.org/Product"], "name": "Tea", "image": ["a", "b"],
          "offers": [{"price": "4.50"}, {"price": 1.234}]}]}] //]]></script>"#;
    let fields = "name = { jsonld = 'Product', select = '$.name' }
        image = { jsonld = 'Product', select = '$.image' }
        prices = { jsonld = 'Product', select = '$.offers.price', type = 'number', all = true }";
    assert_eq!(item(html(page), fields), json!({"name": "Tea", "image": "a", "prices": [4.5, 1.234]}));
}

#[test]
fn paths_read_a_json_response() {
    let body = r#"{"data": {"rows": [{"id": 1, "tags": ["a", "b"], "a.b": {"c": true}}, {"id": 2}]}}"#;
    let page = Page { content_type: Some("application/json"), ..html(body) };
    let fields = r#"fields = { id = '$.id', tags = '$.tags', last = '$.tags[-1]', odd = '$["a.b"].c' }"#;
    let expected = json!([
        {"id": 1, "tags": ["a", "b"], "last": "b", "odd": true},
        {"id": 2, "tags": null, "last": null, "odd": null},
    ]);
    for each in ["$.data.rows", "$.data.rows[*]"] {
        assert_eq!(json!(read(page, &format!("[[extract]]\neach = '{each}'\n{fields}")).items), expected);
    }
}

fn table(rows: &str) -> Value {
    item(html(&format!("<table>{rows}</table>")), "t = { select = 'table', type = 'table' }")["t"].take()
}

#[test]
fn spans_fill_every_cell_that_they_cover() {
    let rows = "<tr><th rowspan=2>Size<th colspan=2>Chest<th rowspan=2>Size<tr><th>cm<th>in
        <tr><th rowspan=2>S<td>90<td>35<td rowspan=0>x<tr><td colspan=2>ask<tr><td>M";
    let expected = json!([
        {"Size": "S", "Chest / cm": "90", "Chest / in": "35", "Size (4)": "x"},
        {"Size": "S", "Chest / cm": "ask", "Chest / in": "ask", "Size (4)": "x"},
        {"Size": "M", "Chest / cm": null, "Chest / in": null, "Size (4)": "x"},
    ]);
    assert_eq!(table(rows), expected);
    assert_eq!(table("<tr><td>a<td><table><tr><td>b<td>c</table>"), json!([{"column 1": "a", "column 2": "b c"}]));
}

#[test]
fn huge_spans_are_bounded() {
    let cell = "<td colspan=999999999 rowspan=999999999>";
    assert_eq!(table(&format!("<tr>{cell}a{cell}b"))[0].as_object().unwrap().len(), 1000);
    let page = format!("<table><tr>{cell}{}{}", "a".repeat(1000), "<tr><td>".repeat(1000));
    let rules = rules("[[extract]]\nfields.t = { select = 'table', type = 'table' }");
    assert_eq!(parse(&html(&page), &rules, Wants::default()).1.unwrap().reason, Reason::TooLarge);
}
