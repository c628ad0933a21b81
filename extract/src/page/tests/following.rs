use super::*;

#[test]
fn follow_alone_stays_on_the_seeds_host() {
    let page = r#"<a href="a#x"></a><a href="http://[x"></a><area href="?a=1&amp;b=2&copy=3"><a href=" a "></a>
        <a href="//www.shop.example/"></a><a href="//sub.shop.example/"></a><a href="mailto:a@shop.example"></a>
        <a rel="ugc NoFollow" href="/ad"></a><script>"<a href=/script>"</script><select><xmp></xmp></select><a href=z>"#;
    assert_eq!(followed(html(page), ""), ["/dir/a", "/dir/?a=1&b=2&copy=3", "http://www.shop.example/", "/dir/z"]);
    assert_eq!(read(html(page), "").links.len(), 6);
    assert!(followed(Page { follow: false, ..html(page) }, "").is_empty());
}

#[test]
fn the_first_real_base_counts() {
    let padding = " ".repeat(5000);
    let page =
        format!("<!-- <base href=/no/> -->{padding}<a href=a></a><base target=x><base href=/real/><base href=/b/>");
    assert_eq!(followed(html(&page), ""), ["/real/a"]);
}

#[test]
fn a_query_is_sent_in_the_pages_encoding() {
    assert_eq!(
        followed(html(b"<meta charset=cp1251><a href='/\xff?q=\xff&#x8336;'>"), ""),
        ["/%D1%8F?q=%FF%26%2333590%3B"]
    );
}

#[test]
fn a_page_can_ask_that_nothing_be_followed() {
    assert!(followed(html("<a href=a></a><meta name=ROBOTS content='noindex, nofollow'>"), "").is_empty());
    for (header, links) in [
        ("none", 0),
        ("leveret: nofollow", 0),
        ("otherbot: noindex, nofollow", 1),
        ("otherbot: noindex\nnofollow", 0),
        ("max-image-preview: none", 1),
        ("unavailable_after: Fri, 25 Jun 2010 15:00:00 PST, nofollow", 0),
    ] {
        assert_eq!(followed(Page { robots_tag: Some(header), ..html("<a href=a>") }, "").len(), links, "{header}");
    }
}

#[test]
fn rules_choose_links_and_the_highest_priority_wins() {
    let settings = r#"follow = [
        { match = ["/c/", "/p/"], deny = "sort=", priority = 5, label = "list" },
        { select = ".products", priority = 10, label = "product" },
        { select = "img::attr(src)", domains = ["CDN.example"] },
        { on = "other" },
    ]"#;
    let page = "<img src=//a.cdn.example/i><img src=//notcdn.example/i><img src=/i><a href=/p/1></a><a href=/c/1></a>
        <a href=/c/1?sort=up></a><a href=/about></a><p class=products><a href=/p/1></a><a rel=nofollow href=/p/2></a>";
    assert_eq!(followed(html(page), settings), ["http://a.cdn.example/i", "/p/1 10 product", "/c/1 5 list"]);
    assert!(followed(Page { label: "other", ..html(page) }, settings).contains(&"/about".to_owned()));
}

#[test]
fn a_page_out_of_scope_leads_nowhere() {
    let url = Url::parse("http://away.example/").unwrap();
    let page = Page { url: &url, ..html("<a href=http://shop.example/back></a><a href=on></a>") };
    assert!(followed(page, "").is_empty());
    assert_eq!(followed(page, "[[follow]]\ndomains = 'away.example'"), ["http://away.example/on"]);
}

#[test]
fn a_json_path_follows_an_apis_next_page() {
    let page = Page { content_type: Some("application/json"), ..html(r#"{"next": "?page=2"}"#) };
    assert_eq!(followed(page, "[[follow]]\nselect = '$.next'"), ["/dir/?page=2"]);
}

#[test]
fn traps_are_dropped_and_counted() {
    let counts = |paths: &[String]| {
        let page: String = paths.iter().map(|path| format!("<a href={path}></a>")).collect();
        let parsed = read(html(&page), "");
        (parsed.follow.len(), parsed.dropped.len())
    };
    assert_eq!(
        counts(&["/x".to_owned() + &"y".repeat(2048), "/ab".repeat(4), "/a/b".repeat(4), "/1".repeat(30)]),
        (0, 4)
    );
    assert_eq!(counts(&["/0/0/0/0/0.png".into(), "/en/docs/en/docs/".into()]), (2, 0));
    assert_eq!(counts(&(0..10_005).map(|number| number.to_string()).collect::<Vec<_>>()), (10_000, 5));
}

#[test]
fn each_link_that_is_not_followed_has_its_cause() {
    let page = "<a href=//other.example/>.</a><a href=cart>.</a><a href=ad rel=nofollow>.</a><a href=/ab/ab/ab/ab>.</a>\
                <a href=one rel=nofollow>.</a><a href=one>.</a><a href=two>.</a><a href=two>.</a>";
    let causes = |page: Page, rule: &str| {
        let line =
            |(cause, url): &Dropped| format!("{} {}", cause.name(), url.as_ref().unwrap().rsplit('/').next().unwrap());
        read(page, &format!("[[follow]]\ndeny = 'cart'\n{rule}"))
            .dropped
            .iter()
            .map(line)
            .collect::<Vec<_>>()
            .join(", ")
    };
    let limits = Limits { links: 1, ..Limits::default() };
    assert_eq!(causes(Page { limits, ..html(page) }, ""), "scope , rule cart, nofollow ad, trap ab, limit two");
    assert_eq!(causes(html(page), "nofollow = false"), "scope , rule cart, trap ab");
    assert_eq!(
        causes(Page { follow: false, ..html(page) }, "select = '[href=two]'"),
        "depth two, scope , rule cart, rule ad, rule ab, rule one"
    );
}
