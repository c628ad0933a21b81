//! No page goes missing between two steps, and no secret goes to a host that the user did not name.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_page_that_a_redirect_once_led_to_is_still_fetched_for_its_link() {
    let site = Site::new(1, |hit| match (hit.path.as_str(), hit.nth) {
        ("/", _) => Reply::links(["/latest"]),
        ("/latest", 1) => Reply::redirect("/post/1"),
        ("/latest", _) => Reply::redirect("/post/2"),
        ("/post/1", 1) => Reply::status(500),
        ("/post/2", _) => Reply::links(["/post/1"]),
        _ => Reply::page(),
    });
    let rig = Rig::shared();
    rig.ok(&format!("crawl {} --follow {FAST}", site.url(0, "/")));
    assert_eq!(
        column(&rig.ok("export").lines(), "final_url"),
        ["/", "/post/1", "/post/2"].map(|path| site.url(0, path))
    );
    assert_eq!(rig.audit(""), [3, 3, 0, 0, 0]);
}

#[test]
fn the_later_attempt_wins_whatever_the_workers_clocks_say() {
    let (rig, site) = (
        Rig::shared(),
        Site::new(1, |hit| if hit.nth == 1 && hit.path != "/0" { Reply::status(404) } else { Reply::page() }),
    );
    rig.seeds(site.urls(4));
    let Some(mut ahead) = skewed(rig.command(&format!("crawl seeds.txt {FAST}")), 120) else { return };
    Process::spawn(&mut ahead).wait().expect(0);
    rig.dead_letters(3);
    rig.ok("failed retry --all");
    rig.ok(&format!("crawl {FAST}"));
    assert_eq!(column(&rig.records(), "outcome"), ["fetched"; 4]);
}

#[test]
fn redo_sends_the_same_request_or_none_and_a_json_file_is_an_array() {
    let (rig, site) = (Rig::shared(), Site::plain(1));
    rig.seeds([
        json!({ "url": site.url(0, "/euro"), "headers": { "X-Currency": "EUR" } }).to_string(),
        site.url(0, "/plain"),
    ]);
    rig.ok(&format!("crawl seeds.txt {FAST}"));
    assert_eq!(rig.run("redo --json").expect(1).says("1 task left out").json()["enqueued"], 1);
    rig.ok(&format!("crawl {FAST}"));
    assert_eq!(sorted(site.paths()), ["/euro", "/plain", "/plain"]);
    rig.ok("export --to pages.json");
    assert_eq!(serde_json::from_str::<Vec<Value>>(&rig.read("pages.json")).unwrap().len(), 2);
}

#[test]
fn a_run_that_fetches_nothing_exits_3_and_the_advised_command_then_gets_the_pages() {
    let (rig, site) = (Rig::shared(), Site::plain(1));
    rig.seeds(site.urls(3));
    rig.run("crawl seeds.txt").expect(3).says("no page was fetched").says("--allow-private");
    rig.ok("crawl seeds.txt --allow-private --host-rate 0");
    assert_eq!((rig.ok("export").lines().len(), &rig.status()["failed"]), (3, &json!(0)));

    rig.seeds(site.urls(3).into_iter().chain(["data:,public".to_owned()]));
    rig.ok("crawl seeds.txt --fresh");
    rig.ok("crawl seeds.txt --allow-private --host-rate 0");
    assert_eq!(rig.ok("export").lines().len(), 4);
}

#[test]
fn a_proxy_in_the_environment_is_used_less_no_proxy() {
    let (rig, site) = (Rig::bare(), Site::plain(2));
    let (page, secure) = (site.url(0, "/page"), site.url(0, "/page").replace("http:", "https:"));
    let tunnel = format!("127.0.0.1:{}", site.port);
    for (name, url, no_proxy, seen) in [
        ("http_proxy", &page, "", (1, &page)),
        ("ALL_PROXY", &page, "other.example", (1, &page)),
        ("https_proxy", &secure, "", (1, &tunnel)),
        ("https_proxy", &page, "", (0, &"/page".to_owned())),
        ("http_proxy", &page, "other.example, 127.0.0.0/8", (0, &"/page".to_owned())),
    ] {
        let (before, mut command) =
            (site.hits().len(), rig.command(&format!("try {url} --allow-private --ignore-robots --timeout 3s")));
        Process::spawn(command.env(name, site.url(1, "")).env("no_proxy", no_proxy)).wait();
        assert_eq!(
            site.hits()[before..]
                .iter()
                .filter(|hit| ["GET", "CONNECT"].contains(&hit.method.as_str()))
                .map(|hit| (hit.host, &hit.path))
                .collect::<Vec<_>>(),
            [seen],
            "{name}"
        );
    }
}

#[test]
fn a_token_goes_only_to_the_hosts_that_the_user_named() {
    let has_healed = Arc::new(AtomicBool::new(false));
    let healed = has_healed.clone();
    let site = Site::new(3, move |hit| match hit.path.as_str() {
        "/sitemap.xml" => Reply::of(
            "text/xml",
            format!("<sitemapindex><sitemap><loc>{}</loc></sitemap></sitemapindex>", hit.url(1, "/more.txt")),
        ),
        "/more.txt" => Reply::of("text/plain", [hit.url(0, "/listed"), hit.url(1, "/listed")].join("\n")),
        "/listed" if hit.host == 0 => Reply::links([hit.url(2, "/linked"), hit.url(2, "/failing")]),
        "/linked" => Reply::links([hit.url(2, "/deeper"), hit.url(0, "/back")]),
        "/failing" if !healed.load(SeqCst) => Reply::status(404),
        _ => Reply::page(),
    });
    let (rig, options) = (Rig::shared(), format!("{FAST} --header 'Authorization: Bearer secret'"));
    rig.write("leveret.toml", "[[follow]]\ndomains = ['127.0.0.1', '127.0.0.3']");
    rig.ok(&format!("crawl --sitemap {} {options}", site.url(0, "/sitemap.xml")));
    rig.dead_letters(1);
    has_healed.store(true, SeqCst);
    for line in ["failed retry --all", "redo", "recrawl"] {
        rig.ok(line);
        rig.ok(&format!("crawl {options}"));
    }
    assert_eq!(rig.ok("export").lines().len(), 6);
    for hit in site.hits() {
        assert_eq!(hit.headers.contains_key("authorization"), hit.host == 0, "{hit:?}");
    }
}

#[test]
fn a_client_certificate_is_not_shown_to_where_a_redirect_leads() {
    let rig = Rig::bare();
    let server = "ssl_client_certificate ca.pem; ssl_verify_client optional; return 200 $ssl_client_verify;";
    let Some((_nginx, port)) = tls::nginx(&rig, server) else { return };
    let (asking, options) = (
        format!("https://localhost:{port}/"),
        "--allow-private --ignore-robots --json --ca-file ca.pem --client-cert server.pem --client-key server.key",
    );
    let target = asking.clone();
    let site = Site::new(1, move |_| Reply::redirect(&target));
    let shown = |url: &str| {
        String::from_utf8_lossy(rig.ok(&format!("try {url} {options}")).json()["body"].as_str().unwrap().as_bytes())
            .into_owned()
    };
    assert_eq!([shown(&asking), shown(&site.url(0, "/"))], ["SUCCESS", "NONE"]);
}

#[test]
fn no_output_holds_a_seeds_password() {
    let (rig, url) = (Rig::shared(), "http://ann:hunter2@127.0.0.1:9/page");
    rig.seeds([url, url].map(String::from));
    let mut seen = String::new();
    for line in [
        "enqueue seeds.txt --duplicates twice.txt",
        "queue",
        "queue --json",
        "queue drop --match page --dry-run",
        &format!("history {url}"),
        &format!("history {url} --json"),
        "crawl --log-level debug",
        "status --json",
        "failed list",
        "failed list --json",
        "export --outcome all",
        "redo --dry-run",
    ] {
        let Ended { out, log, .. } = rig.run(line);
        assert!(!(out.clone() + &log).contains("hunter2"), "{line}: {out}{log}");
        seen += &out;
    }
    assert!(seen.matches("127.0.0.1:9/page").count() >= 7 && !rig.read("twice.txt").contains("hunter2"), "{seen}");
}

#[test]
fn the_group_of_the_users_own_agent_is_obeyed_too() {
    let robots =
        "User-agent: shopbot\nDisallow: /shop\n\nUser-agent: leveret\nDisallow: /ours\n\nUser-agent: *\nDisallow: /";
    let site =
        Site::with_robots(
            1,
            move |hit| if hit.path == "/robots.txt" { Reply::of("text/plain", robots) } else { Reply::page() },
        );
    let rig = Rig::shared();
    rig.seeds(["/shop", "/ours", "/open"].map(|path| site.url(0, path)));
    for (agent, paths) in [
        ("shopbot", &["/open"][..]),
        ("Mozilla/5.0 (compatible; ShopBot/2.1; +https://shop.example)", &["/open"]),
        ("otherbot", &["/open", "/shop"]),
    ] {
        rig.ok(&format!("crawl seeds.txt --fresh {FAST} --user-agent '{agent}'"));
        assert_eq!(
            column(&rig.ok("export").lines(), "url"),
            paths.iter().map(|path| site.url(0, path)).collect::<Vec<_>>(),
            "{agent}"
        );
    }
}

#[test]
fn one_commands_filters_and_consents_are_no_settings() {
    let rig = Rig::shared();
    rig.ok("crawl data:,fine http://127.0.0.1:9/refused");
    rig.write("leveret.toml", "url = 'other'\nyes = true\noutcome = 'failed'");
    rig.dead_letters(1);
    assert_eq!(
        column(&rig.ok("export").says("leveret.toml:3: `outcome` is no setting").lines(), "url"),
        ["data:,fine"]
    );
    Process::spawn(rig.command("reset").env("LEVERET_YES", "true")).wait().expect(1).says("pass --yes");
    rig.dead_letters(1);
}
