//! Links that carry values, that a feed lists, or that are built for an API.

use serde_json::json;

use super::*;

fn api<'a>(url: &'a Url, body: &'a str) -> Page<'a> {
    Page { url, content_type: Some("application/json"), label: "list", ..html(body) }
}

#[test]
fn a_link_carries_values_of_its_row() {
    let page = "<div class=card><a href=1>.</a><b>5 €</b></div><div class=card><a href=2>.</a></div><a href=3>.</a>";
    let meta = RawValue::from_string(r#"{"z":123456789012345678901234567890,"price":1}"#.to_owned()).unwrap();
    let settings =
        "[[follow]]\n[[follow]]\neach = '.card'\nselect = 'a'\ncarry = { price = { select = 'b', type = 'number' } }";
    let links = read(Page { meta: Some(&meta), ..html(page) }, settings).follow;
    let expected = [
        Some(r#"{"z":123456789012345678901234567890,"price":5}"#),
        Some(r#"{"z":123456789012345678901234567890,"price":null}"#),
        None,
    ];
    assert_eq!(links.iter().map(|link| link.meta.as_deref().map(RawValue::get)).collect::<Vec<_>>(), expected);
    let large = format!("<a href=1>{}</a>", "a".repeat(200_000));
    let failure = parse(&html(&large), &rules("[[follow]]\ncarry.text = 'a'"), Wants::default()).1.unwrap();
    assert!(failure.detail.contains("`carry`"), "{failure}");
}

#[test]
fn feeds_lead_to_their_entries() {
    let rss = "<rss><channel><link>/home</link><item><link> /a </link><guid>http://shop.example/no</guid></item><item><guid>http://shop.example/b</guid></item></channel></rss>";
    let atom = "<?xml version='1.0'?><feed xml:base='/x/'><link rel='self' href='no'/><link rel='next' href='2'/><entry><link rel='edit' href='no'/><link href='a'/></entry><entry xml:base='y/'><link href='b'/></entry></feed>";
    assert_eq!(followed(html(rss), ""), ["/a", "/b"]);
    assert_eq!(followed(html(rss), "[[follow]]\nselect = 'channel > link'"), ["/home"]);
    assert_eq!(followed(html(atom), ""), ["/x/2", "/x/a", "/x/y/b"]);
}

#[test]
fn an_api_is_paged_by_cursor_number_offset_or_header() {
    let url = URL.join("/api?q=a%20b&page=2").unwrap();
    let page = Page {
        link_header: Some("<?page=9>; rel=last, <?a=1,2>; title=x; rel=\"prev next\""),
        ..api(&url, r#"{"rows": [{"id": 7}, {"id": "a/b c"}], "none": [], "cursor": "x&y", "end": null}"#)
    };
    for (rule, expected) in [
        ("select = '$.cursor'\nparam = 'after'", &["/api?q=a%20b&page=2&after=x%26y 0 list"][..]),
        ("select = '$.end'\nparam = 'after'", &[]),
        ("select = '$.rows'\nparam = 'page'\nstep = 1", &["/api?q=a%20b&page=3 0 list"]),
        ("select = '$.rows'\nparam = 'offset'\nstep = 20\nlabel = 'more'", &["/api?q=a%20b&page=2&offset=20 0 more"]),
        ("select = '$.none'\nparam = 'page'\nstep = 1", &[]),
        ("link_header = 'next'", &["/api?a=1,2 0 list"]),
        ("select = '$.rows[*].id'\nurl = '/items/{}.json'", &["/items/7.json", "/items/a%2Fb%20c.json"]),
    ] {
        assert_eq!(followed(page, &format!("[[follow]]\n{rule}")), expected, "{rule}");
    }
}

#[test]
fn a_post_is_paged_in_its_body() {
    let next = |sent, rule: &str| {
        let links =
            read(Page { sent, ..api(&URL, r#"{"cursor": "c"}"#) }, &format!("[[follow]]\nselect = '$.cursor'\n{rule}"))
                .follow;
        links.into_iter().map(|link| link.repeat).collect::<Vec<_>>()
    };
    assert_eq!(
        next(r#"{"query": "q"}"#, "param = 'variables.after'"),
        [Repeat::Request(json!({ "query": "q", "variables": { "after": "c" } }).to_string())]
    );
    assert_eq!(next(r#"{"page": 4}"#, "param = 'page'\nstep = 1"), [Repeat::Request(r#"{"page":5}"#.to_owned())]);
    assert_eq!(next("a=b+c&page=4", "param = 'page'\nstep = 1"), [Repeat::Request("a=b+c&page=5".to_owned())]);
}
