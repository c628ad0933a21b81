//! Logins that a person could do, and the ways in which a session can end.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::support::*;

const FORM: &str = "<title>Log in</title><form method=post><input name=user><input type=password name=password><button>Go</button></form>";

fn log_in_at(rig: &Rig, site: &Site, more: &str) {
    let fields = "fields = { user = 'ann', password = 'right' }";
    rig.write(
        "leveret.toml",
        format!("{more}\n[hosts.'127.0.0.1'.login]\nurl = '{}'\n{fields}", site.url(0, "/login")),
    );
}

/// A site whose session ends once, after so many pages. `guest` answers whoever has none.
fn members_site(ends_after: usize, guest: impl Fn(&Hit) -> Reply + Send + Sync + 'static) -> Site {
    let served = AtomicUsize::new(0);
    Site::new(2, move |hit| {
        let session = format!("session={}", served.load(SeqCst) >= ends_after);
        match hit.path.as_str() {
            _ if hit.host == 1 => Reply::html(FORM),
            "/login" if hit.body.contains("password=right") => Reply::page().header("Set-Cookie", session),
            "/login" => Reply::html(FORM),
            path if path.starts_with("/admin") => Reply::redirect("/login"),
            _ if hit.headers.get("cookie") == Some(&session) => {
                served.fetch_add(1, SeqCst);
                Reply::html("<title>For members</title>Your orders")
            }
            _ => guest(hit),
        }
    })
}

fn titles(rig: &Rig) -> Vec<String> {
    column(&rig.ok("export").lines(), "title")
}

#[test]
fn an_ended_session_is_renewed_whether_it_gives_the_form_or_leads_to_the_sign_on_host() {
    for guest in [|_: &Hit| Reply::html(FORM), |hit: &Hit| Reply::redirect(hit.url(1, "/sign-on"))] {
        let (rig, site) = (Rig::shared(), members_site(6, guest));
        log_in_at(&rig, &site, "");
        rig.seeds((0..12).map(|number| site.url(0, format!("/{number}"))));
        rig.ok(&format!("crawl seeds.txt {FAST} --concurrency 2"));
        assert_eq!(titles(&rig), ["For members"; 12]);
    }
}

#[test]
fn a_shop_whose_first_pages_are_alike_for_everyone_gives_only_members_prices() {
    let (sessions, served) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let site = Site::new(1, move |hit| match hit.path.as_str() {
        "/login" if hit.method == "GET" => Reply::html(FORM),
        "/login" => Reply::page().header("Set-Cookie", format!("session={}", sessions.fetch_add(1, SeqCst))),
        _ => {
            let has_ended = hit.headers.contains_key("cookie") && served.fetch_add(1, SeqCst) >= 14;
            let is_member = hit.headers.get("cookie").is_some_and(|cookie| cookie != "session=0" || !has_ended);
            let price = if hit.number() < 6 {
                50
            } else if is_member {
                80
            } else {
                100
            };
            Reply::html(format!("<title>{price}</title>It costs {price}"))
        }
    });
    let rig = Rig::shared();
    log_in_at(&rig, &site, "");
    rig.seeds((0..24).map(|number| site.url(0, format!("/p/{number}"))));
    rig.ok(&format!("crawl seeds.txt {FAST} --concurrency 1"));
    assert_eq!(titles(&rig), [&["50"; 6][..], &["80"; 18]].concat());
}

#[test]
fn pages_for_administrators_do_not_keep_a_later_session_from_being_renewed() {
    let (rig, site) = (Rig::shared(), members_site(20, |_| Reply::redirect("/login")));
    log_in_at(&rig, &site, "");
    let paths = (0..3).map(|number| format!("/admin/{number}")).chain((0..60).map(|number| format!("/{number}")));
    rig.seeds(paths.map(|path| site.url(0, path)));
    rig.ok(&format!("crawl seeds.txt {FAST} --concurrency 1"));
    assert_eq!(
        (titles(&rig), column(&rig.dead_letters(3), "reason")),
        (vec!["For members".to_owned(); 60], vec!["login".to_owned(); 3])
    );
}

#[test]
fn a_login_that_answers_500_for_a_while_is_retried() {
    let first = OnceLock::new();
    let site = Site::new(1, move |hit| match hit.path.as_str() {
        "/login" if hit.method == "GET" => Reply::html(FORM),
        "/login" if first.get_or_init(Instant::now).elapsed() < seconds(3.0) => Reply::status(500),
        "/login" => Reply::page().header("Set-Cookie", "session=1"),
        _ if hit.headers.contains_key("cookie") => Reply::page(),
        _ => Reply::redirect("/login"),
    });
    let rig = Rig::shared();
    log_in_at(&rig, &site, "");
    rig.seeds(site.urls(200));
    rig.ok(&format!("crawl seeds.txt {FAST}"));
    assert_eq!(titles(&rig).len(), 200);
}

#[test]
fn a_script_call_that_no_session_opens_does_not_fail_its_page() {
    let page = "<script>fetch('/api/offers').then(answer => document.title = `Offers: ${answer.status}`)</script>";
    let site = Site::new(1, move |hit| match hit.path.as_str() {
        "/login" if hit.method == "GET" => Reply::html(FORM),
        "/login" => Reply::page().header("Set-Cookie", "session=1"),
        "/api/offers" => Reply::status(401),
        _ if hit.headers.contains_key("cookie") => Reply::html(page),
        _ => Reply::redirect("/login"),
    });
    let (rig, Some(_)) = (Rig::shared(), tool("chromium")) else { return };
    log_in_at(&rig, &site, "");
    rig.seeds(site.urls(3));
    rig.ok(&format!("crawl seeds.txt {FAST} --render always --tabs 1"));
    assert_eq!(titles(&rig), ["Offers: 401"; 3]);
}

#[test]
fn a_sign_on_host_may_ask_for_the_name_and_the_password_on_two_pages() {
    let logins = Arc::new(AtomicUsize::new(0));
    let counted = logins.clone();
    let site = Site::new(2, move |hit| {
        let cookie = hit.headers.get("cookie").map_or("", String::as_str);
        match (hit.host, hit.path.as_str(), hit.body.as_str()) {
            (0, "/login", _) => Reply::redirect(hit.url(1, "/name")),
            (1, "/name", "") => Reply::html(
                "<form method=post><input type=hidden name=state value=7><input name=user><button>Next</button></form>",
            ),
            (1, "/name", "state=7&user=ann") => Reply::redirect("/password").header("Set-Cookie", "who=ann"),
            (1, "/password", "") => {
                Reply::html("<form method=post><input type=password name=password><button>Log in</button></form>")
            }
            (1, "/password", "password=right") if cookie == "who=ann" => Reply::html(format!(
                "<body onload='document.forms[0].submit()'><form method=post action={}><input type=hidden name=ticket value=t></form>",
                hit.url(0, "/arrive")
            )),
            (0, "/arrive", "ticket=t") => {
                counted.fetch_add(1, SeqCst);
                Reply::redirect("/home").header("Set-Cookie", "session=1")
            }
            (0, ..) if cookie == "session=1" => Reply::html("<title>For members</title>"),
            (0, ..) => Reply::redirect("/login"),
            _ => Reply::status(400),
        }
    });
    let (rig, Some(_)) = (Rig::bare(), tool("chromium")) else { return };
    log_in_at(&rig, &site, "");
    for (render, count) in [("never", 1), ("always", 2)] {
        let record = rig
            .ok(&format!("try {} --allow-private --host-rate 0 --json --render {render}", site.url(0, "/page")))
            .json();
        assert_eq!((record["title"].as_str(), logins.load(SeqCst)), (Some("For members"), count), "{render}");
    }
}
