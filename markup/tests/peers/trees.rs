use dom_query::Document;
use leveret_markup::Tree;
use serde_json::json;

use super::*;

fn check(page: &str) {
    let (tree, expected) = (Tree::html(page, ROOM), Document::from(page));
    let outermost = expected.root().children().into_iter().filter(|node| !node.is_doctype());
    let expected: String = outermost.map(|node| node.html().to_string()).collect();
    assert_eq!(tree.root().markup(ROOM), expected, "{:?}", &page[..page.floor_char_boundary(2000)]);
    assert_eq!(tree.cut_at(), None);
}

#[test]
fn broken_markup_gives_html5evers_tree() {
    let mut chance = chance();
    for number in 0..cases(5000) {
        check(&tag_soup(&mut chance, 1 + number % 60));
    }
    check("<script><!-- <script></script> --></script>a<script><!-- </script>b<plaintext></plaintext>");
    check(
        "<!DOCTYPE html PUBLIC \"-//W3C//DTD HTML 4.01 Transitional//EN\"><p><table></table><!DOCTYPE html><p><table>",
    );
    check("<p><b a=1><b a=1><b a=1><b a=1><b a=2></p>a");
}

#[test]
#[ignore = "needs ../shared/data"]
fn real_pages_give_html5evers_tree() {
    real_pages().iter().for_each(|page| check(page));
}

#[test]
fn sloppy_markup_is_read_whole() {
    for row in ["<tr><td><font size=1>a<td>b", "<li><a href=x>a", "<p>a<br>", "<div><span>a</div>", "<dt>a<dd>b"] {
        assert_eq!(Tree::html(&format!("<table>{}", row.repeat(10_000)), ROOM).cut_at(), None, "{row}");
    }
}

#[test]
fn xml_keeps_its_names_cdata_and_entities() {
    let feed = r#"<?xml version="1.0"?><!DOCTYPE rss [<!ENTITY shop "Tea &amp; &more;"><!ENTITY more 'cake'>
        <!ENTITY secret SYSTEM "file:///etc/passwd">]><?style sheet?>
        <rss xmlns="urn:feed" xmlns:G="urn:goods"><item id="&shop;&#33;"><link>/a?b&c=1&amp;d</link><G:Price>5</G:Price>
        <title><![CDATA[<b>&amp;]]>&nbsp;&secret;&unknown;</title><open>1 < 2 <3<pubDate/></item></stray><item xmlns:G="urn:other"><G:Price/></item></rss>"#;
    let (tree, namespaces) =
        (Tree::xml(feed, ROOM), [("g", "urn:goods"), ("f", "urn:feed")].map(|(a, b)| (a.into(), b.into())).into());
    for (selector, expected) in [
        ("/rss/item/link/text()", json!(["/a?b&c=1&d"])),
        ("//f:item/@id", json!(["Tea & cake!"])),
        ("//title/text()", json!(["<b>&amp;\u{a0}&unknown;"])),
        ("//open/text()", json!(["1 < 2 <3"])),
        ("//g:Price", json!(["<G:Price>5"])),
        ("//G:*", json!(["<G:Price>5", "<G:Price>"])),
        ("//pubdate | //Price | /rss/@*", json!([])),
        ("//*[local-name() = 'Price'][namespace-uri() = 'urn:other']", json!(["<G:Price>"])),
        ("//item[2]/namespace::G", json!(["urn:other"])),
        ("/processing-instruction('style')", json!(["sheet"])),
        ("open > pubdate, g|Price", json!(["<G:Price>5", "<pubDate>"])),
        (r"item g\:price::text", json!(["5"])),
    ] {
        assert_eq!(
            json!(select(&tree, &Selector::parse(selector, &namespaces).unwrap(), &effort())),
            expected,
            "{selector}"
        );
    }
}

#[test]
fn any_text_is_read_as_xml_without_a_panic() {
    let mut chance = chance();
    let read = |_| Tree::xml(&format!("<a>{}", tag_soup(&mut chance, 30)), ROOM).root().markup(ROOM);
    assert!((0..cases(2000)).map(read).all(|markup| markup.starts_with("<a>")));
}
