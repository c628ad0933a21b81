//! Costs are counted in steps, which are the same on every machine.

use leveret_markup::JsonPath;
use serde_json::json;

use super::*;

/// Twenty million steps: 200 for each of 100,000 nodes, where a search of all for each would need 100,000.
fn is_linear(tree: &Tree, selector: &str) -> Vec<Value> {
    let effort = Effort::with_steps(20_000_000);
    let found = select(tree, &if selector.starts_with("count(") { xpath(selector) } else { css(selector) }, &effort);
    assert!(!effort.is_spent(), "{selector}");
    found
}

fn numbered(count: usize, form: &str) -> String {
    (0..count).map(|number| form.replace('#', &number.to_string())).collect()
}

#[test]
fn nesting_multiplies_no_search() {
    let tree = Tree::html(&"<div>some words<span>a</span><i></i><i></i>".repeat(4000), ROOM);
    for (selector, count) in [
        ("div:contains(\"x\") span", 0),
        ("p div div div div div span", 0),
        ("div:has(div div div p), div:has(> i ~ p) *", 0),
        ("div:not(p *) div:has-text('words') > span", 3999),
        ("//div//div//div//span", 3998),
        ("//div[.//div[.//div[.//p]]]", 0),
        ("//i[ancestor::div[contains(., 'x')]]", 0),
        ("//i/ancestor::div[last()]", 1),
        ("div ::text", 8000),
    ] {
        assert_eq!(is_linear(&tree, selector).len(), count, "{selector}");
    }
}

#[test]
fn nor_do_siblings() {
    let tree = Tree::html(&numbered(100_000, "<p id=#></p>"), ROOM);
    for (selector, count) in [
        ("count(//p/following-sibling::p)", 99_999),
        ("count(//p/following-sibling::p[1])", 99_999),
        ("count(//p/following-sibling::b[1])", 0),
        ("count(//p/following-sibling::p[last()])", 1),
        ("count(//p[following-sibling::p/@id = 7])", 7),
        ("count(//p[count(preceding-sibling::p) = 7])", 1),
        ("count(//p/preceding::p | //p/following::p)", 100_000),
        ("count(//p[@id = //p/@id])", 100_000),
    ] {
        assert_eq!(is_linear(&tree, selector), [count], "{selector}");
    }
    assert!(is_linear(&tree, "b ~ p, p:has(~ b), p:nth-last-of-type(0)").is_empty());
    let effort = Effort::with_steps(1_000_000);
    select(&tree, &xpath("//p[following-sibling::p/@id = @id]"), &effort);
    assert!(effort.is_spent());
}

#[test]
fn costly_markup_is_cut() {
    for page in [
        "<div>".repeat(100_000),
        "<template>".repeat(100_000),
        "<span><div></span>".repeat(10_000),
        "<span>".repeat(4000) + &"</x>".repeat(100_000),
        numbered(4000, "<b id=#>") + &numbered(100_000, "<b id=#></b>"),
        format!("<p>{}</p>{}", numbered(1000, "<b id=#>"), "<p>x</p>".repeat(10_000)),
        numbered(100_000, "<a-long-name-#/></a-long-name-#>"),
        numbered(10_000, "<body a#>"),
    ] {
        assert!(Tree::html(&page, ROOM / 16).cut_at().is_some(), "{}", &page[..30]);
    }
    assert!(Tree::xml(&"<a>".repeat(100_000), ROOM).cut_at().is_some());
}

#[test]
fn a_million_attributes_are_read() {
    let page = format!("<p {}/>", numbered(1_000_000, "a#='' "));
    for tree in [Tree::html(&page, ROOM), Tree::xml(&page, ROOM)] {
        assert_eq!(is_linear(&tree, "count(//p[@a999999]/@*)"), [1_000_000]);
    }
}

#[test]
fn an_entity_bomb_ends_the_document() {
    let levels: String =
        (1..10).map(|level| format!("<!ENTITY e{level} '{}'>", format!("&e{};", level - 1).repeat(10))).collect();
    let large = format!("<!ENTITY e9 '{}'>", "a".repeat(100_000));
    for entities in
        [format!("<!ENTITY e0 'ha'>{levels}"), format!("<!ENTITY e0 ''>{levels}"), "<!ENTITY e9 '&e9;'>".into(), large]
    {
        let tree = Tree::xml(&format!("<!DOCTYPE a [{entities}]><a><b>first</b>{}</a>", "&e9;".repeat(10_000)), ROOM);
        assert!(tree.cut_at().is_some() && tree.root().string().len() < 9 << 20);
        assert_eq!(is_linear(&tree, "b"), ["<b>first"]);
    }
}

#[test]
fn a_json_path_that_explodes_is_stopped() {
    let (deep, effort) = ((0..100).fold(json!(1), |inner, _| json!([inner, 1])), Effort::with_steps(1_000_000));
    assert!(JsonPath::parse("$..*..*..*..*..*").unwrap().find(&deep, &effort).len() < 100_000 && effort.is_spent());
}
