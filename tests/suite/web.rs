//! A page is crawled once however it is reached, and traps end by themselves.

use serde_json::json;

use crate::support::*;

fn crawl(rig: &Rig, site: &Site, start: &str, more: &str) -> serde_json::Value {
    rig.ok(&format!("crawl {} --fresh --follow --json {FAST} {more}", site.url(0, start))).json()
}

fn requests(site: &Site, path: &str) -> usize {
    site.paths().iter().filter(|other| *other == path).count()
}

#[test]
fn links_that_redirect_to_one_page_fetch_it_once_and_each_seed_has_its_record() {
    let site = Site::new(1, |hit| match hit.path.as_str() {
        "/direct" => Reply::links((0..20).map(|post| format!("/post/{post}")).chain(["/thread".into()])),
        "/only" => {
            Reply::links((0..20).map(|post| format!("/post/{post}")).chain((0..5).map(|post| format!("/soft/{post}"))))
        }
        "/loop" => Reply::links(["/ping", "/pong"]),
        "/ping" => Reply::redirect("/pong"),
        "/pong" => Reply::redirect("/ping"),
        "/thread" => Reply::page(),
        path if path.starts_with("/soft/") => Reply::redirect("/thread"),
        _ => Reply::status(301).header("Location", "/thread"),
    });
    let rig = Rig::shared();
    crawl(&rig, &site, "/direct", "");
    let skipped = rig.ok("export --outcome skipped").lines();
    assert_eq!((requests(&site, "/thread"), rig.ok("export").lines().len(), rig.audit("")), (1, 2, [22, 22, 0, 0, 0]));
    assert_eq!(
        (column(&skipped, "reason"), column(&skipped, "final_url")),
        (vec!["duplicate".to_owned(); 20], vec![site.url(0, "/thread"); 20])
    );
    assert_eq!(rig.ok(&format!("history {} --json", site.url(0, "/post/1"))).json()["reason"], "duplicate");

    let summary = crawl(&rig, &site, "/only", "");
    assert_eq!((requests(&site, "/thread"), &summary["fetched"], &summary["skipped"]), (2, &json!(2), &json!(24)));
    rig.seeds(["/post/21", "/post/22", "/thread"].map(|path| site.url(0, path)));
    assert_eq!(rig.ok(&format!("crawl seeds.txt --follow --json {FAST}")).json()["fetched"], 5);

    // One of the two may be skipped as the other's duplicate, but never both.
    let failed = crawl(&rig, &site, "/loop", "")["failed"].as_u64().unwrap() as usize;
    assert_eq!(column(&rig.dead_letters(failed), "reason"), vec!["too_many_redirects"; failed.max(1)]);
}

#[test]
fn pages_that_pass_through_one_cookie_check_are_no_duplicates() {
    let site = Site::new(1, |hit| {
        let cookies = hit.headers.get("cookie").cloned().unwrap_or_default();
        match hit.path.as_str() {
            "/" => Reply::links((0..6).map(|page| format!("/{page}")).chain(["/check".into()])),
            "/check" => {
                Reply::redirect(cookies.strip_prefix("back=").unwrap_or("/")).header("Set-Cookie", "ok=1").after(0.3)
            }
            _ if cookies.contains("ok=1") => Reply::page(),
            path => Reply::redirect("/check").header("Set-Cookie", format!("back={path}")),
        }
    });
    assert_eq!(crawl(&Rig::shared(), &site, "/", "")["fetched"], 7);
}

#[test]
fn a_users_name_or_a_session_id_makes_no_new_page_and_a_password_stays_out_of_the_records() {
    let site = Site::new(2, |hit| match (hit.path.as_str(), hit.headers.get("authorization").map(String::as_str)) {
        ("/mail" | "/about", None) => Reply::links([hit.url(0, "/mail").replace("//", "//info@"), "/about".into()]),
        (path, None) if path.starts_with("/java/") => {
            Reply::links(["a", "b"].map(|page| format!("/java/{page};jsessionid={:X}", fastrand::u64(..))))
        }
        ("/", Some("Basic dTpzM2NyZXQ=")) => {
            Reply::links(["/rel".into(), hit.url(0, "/abs"), "/".into(), "/moved".into(), hit.url(1, "/other")])
        }
        ("/moved", Some(_)) => Reply::redirect(hit.url(0, "/new")),
        ("/other", None) | (_, Some("Basic dTpzM2NyZXQ=")) => Reply::page(),
        _ => Reply::status(401),
    });
    let rig = Rig::shared();
    assert_eq!(crawl(&rig, &site, "/mail", "")["fetched"], 2);
    assert_eq!(crawl(&rig, &site, "/java/a", "--ignore-param jsessionid")["fetched"], 2);

    rig.write(
        "leveret.toml",
        "[[follow]]\ndomains = ['127.0.0.1', '127.0.0.2']\n[[extract]]\nfields.link = { select = 'a', type = 'url' }",
    );
    rig.ok(&format!("crawl {} --fresh {FAST} --save links,headers", site.url(0, "/").replace("//", "//u:s3cret@")));
    assert_eq!(column(&rig.records(), "outcome"), ["fetched"; 5]);
    assert!(site.hits().iter().all(|hit| hit.host == 0 || !hit.headers.contains_key("authorization")));
    assert!(!(rig.ok("export --run all").out + &rig.ok("export --format csv").out).contains("s3cret"));
}

#[test]
fn a_refresh_and_frames_lead_on_with_a_referer_and_canonical_is_an_option() {
    let site = Site::new(1, |hit| {
        let refresh = |to: &str| format!("<meta http-equiv=refresh content='0; URL={to}'>");
        match hit.path.as_str() {
            "/" => Reply::html(refresh("/real")),
            "/real" => Reply::html(format!(
                "<noscript>{}</noscript><frame src=/menu><iframe src=/inner></iframe>",
                refresh("/no-scripts")
            )),
            "/menu" => Reply::html(refresh("/menu") + "<a href=/file>file</a>"),
            "/file" if hit.headers.get("referer") != Some(&hit.url(0, "/menu")) => Reply::status(403),
            "/list" => Reply::links(["/item", "/item?ref=1", "/item?ref=2"]),
            path if path.starts_with("/item") => {
                Reply::html(format!("<link rel=canonical href=/item><a href=/from{}>", path.len()))
            }
            _ => Reply::page(),
        }
    });
    let rig = Rig::shared();
    assert_eq!(
        rig.ok(&format!("try {} --allow-private --json", site.url(0, "/"))).json()["final_url"],
        site.url(0, "/real")
    );
    crawl(&rig, &site, "/", "");
    assert_eq!(
        column(&rig.ok("export").lines(), "final_url"),
        ["/file", "/inner", "/menu", "/real"].map(|path| site.url(0, path))
    );
    assert_eq!((requests(&site, "/menu"), requests(&site, "/no-scripts")), (1, 0));
    for (more, counts) in [("", [6, 0]), ("--canonical", [4, 2])] {
        let summary = crawl(&rig, &site, "/list", more);
        assert_eq!([&summary["fetched"], &summary["skipped"]], counts);
    }
}

#[test]
fn traps_end_by_themselves_and_are_counted() {
    let site = Site::new(1, |hit| match hit.path.split(['/', '?']).nth(1).unwrap() {
        "one" => Reply::links([format!("{}&q=", hit.path)]),
        "two" => Reply::links([format!("{}&a=1", hit.path), format!("{}&b=1", hit.path)]),
        _ => Reply::links(["www.a.example/privacy/", "www.b.example/terms/", "www.c.example/help/"]),
    });
    let rig = Rig::shared();
    for (start, most) in [("/one?x=1", 19), ("/two?x=1", 19), ("/any/", 2000)] {
        let summary = crawl(&rig, &site, start, "");
        assert!(
            summary["fetched"].as_u64() <= Some(most) && summary["not_followed"]["trap"].as_u64() > Some(0),
            "{summary}"
        );
    }
}

#[test]
fn a_link_that_hands_its_own_page_on_is_a_counted_trap() {
    let site = Site::new(1, |hit| {
        let own: String = url::form_urlencoded::byte_serialize(hit.path.as_bytes()).collect();
        Reply::links(["login", "register"].map(|page| format!("/{page}?next={own}")))
    });
    let rig = Rig::shared();
    rig.ok(&format!("crawl {} --follow {FAST}", site.url(0, "/")));
    assert_eq!((site.page_count(), rig.status()["not_followed"]["trap"].as_u64()), (7, Some(8)));
}
