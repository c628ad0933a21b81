//! The web page, its guards, and the metrics.

use serde_json::json;

use crate::support::browser::Browser;
use crate::support::*;

const TOKEN: &str = "0123456789abcdef";

pub(crate) fn serve(rig: &Rig, options: &str) -> (Process, u16) {
    let port = free_port();
    let mut dashboard = rig.spawn(&format!("dashboard --listen 127.0.0.1:{port} {options}"));
    dashboard.await_log("the dashboard is at");
    (dashboard, port)
}

#[test]
fn in_a_browser_dead_letters_are_filtered_retried_and_seen_fetched() {
    let site = Site::new(2, |hit| match (hit.host, hit.nth) {
        (0, 1) => Reply::status(500),
        (0, _) => Reply::page(),
        _ => Reply::status(404),
    });
    let (rig, markup) = (Rig::shared(), "/<img src=x onerror=document.title=1>");
    let Some(browser) = Browser::start(&rig) else { return };
    rig.seeds(site.urls(140).into_iter().chain([site.url(1, markup)]).map(|url| json!({ "url": url }).to_string()));
    rig.ok("enqueue seeds.txt");
    let (_worker, (_dashboard, port)) =
        (rig.worker(&format!("{FAST} --retries 0")), serve(&rig, &format!("--token {TOKEN}")));
    rig.dead_letters(141);

    browser.open(&format!("http://127.0.0.1:{port}/"));
    browser.type_in("#token", &format!("{TOKEN}\n"));
    browser.await_text("#state", "finished");
    browser.click("a[href='#failed']");
    browser.await_text("#matched", "141 dead letters");
    browser.click("#by-reason [title=http_500]");
    browser.await_text("#matched", "70 of 141");
    browser.click("summary");
    browser.await_text("details table", "the server answered 500");
    browser.click("#retry:enabled");
    browser.click("#confirm-yes");
    browser.await_text("#outcome", "Retried 70 dead letters");
    browser.await_text("#matched", "0 of 71");
    browser.click("#chips button");
    browser.type_in("#search", "<img");
    browser.await_text("#matched", "1 of 71");
    browser.await_text("#letters", markup);
    assert_eq!(
        browser.script("return [document.title, document.querySelectorAll('main img').length]"),
        json!(["Leveret", 0])
    );
    browser.click("#discard:enabled");
    browser.click("#confirm-yes");
    browser.await_text("#outcome", "Discarded 1 dead letter");

    browser.click("a[href='#overview']");
    browser.await_text(".tile b", "70");
    browser.click("#pause");
    browser.await_text("#workers", "paused");
    browser.click("a[href='#look-up']");
    browser.type_in("#look-up-url", &format!("{}\n", site.url(0, "/0")));
    browser.await_text("#history", "done");
    assert_eq!(
        browser.script("return performance.getEntriesByType('resource').filter(one => !one.name.startsWith(origin))"),
        json!([])
    );
    assert_eq!((rig.ok("export").lines().len(), rig.dead_letters(70).len()), (70, 70));
}

#[test]
fn other_sites_foreign_hosts_and_strangers_are_refused() {
    let rig = Rig::shared();
    rig.run("dashboard --listen 0.0.0.0:0").expect(2).says("LEVERET_TOKEN");
    let ((_open, open), (_closed, closed)) =
        (serve(&rig, ""), serve(&rig, &format!("--token {TOKEN} --allow-host crawl.example")));
    for (port, request, status) in [
        (open, "GET /api/status", 200),
        (open, "GET /api/status\nHost: rebound.example", 403),
        (open, "POST /api/pause\nOrigin: https://other.example", 403),
        (open, "POST /api/pause\nOrigin: null", 403),
        (open, "GET /api/failed\nSec-Fetch-Site: cross-site", 403),
        (open, "POST /api/failed/discard", 400),
        (closed, "GET /healthz\nHost: crawl.example:8377", 200),
        (closed, "GET /metrics", 401),
        (closed, "POST /api/pause\nAuthorization: Bearer wrong", 401),
        (closed, &format!("GET /metrics\nAuthorization: Bearer {TOKEN}"), 200),
    ] {
        assert_eq!(http(port, request, "{}").0, status, "{request}");
    }
    assert_eq!(rig.status()["paused"], false);
}

#[test]
fn metrics_pass_promtool_and_health_follows_the_services() {
    let (rig, site) = (Rig::own(), Site::plain(1));
    rig.seeds(site.urls(5));
    rig.ok(&format!("crawl seeds.txt {FAST} --max-requests 3"));
    let (_dashboard, port) = serve(&rig, "");
    let metrics = http(port, "GET /metrics", "").1;
    for line in [
        "backlog{crawl=\"\"} 2",
        "outcomes_total{crawl=\"\",outcome=\"fetched\"} 3",
        "request_duration_seconds_count{crawl=\"\"} 4",
    ] {
        assert!(metrics.contains(line), "{line}\n{metrics}");
    }
    rig.kill(leveret::services::Program::Redis);
    until("it is unhealthy", || http(port, "GET /healthz", "").0 == 503);
    rig.restart();
    until("it is healthy", || http(port, "GET /healthz", "").0 == 200);

    let Some(promtool) = tool("promtool") else { return };
    let mut check = Process::spawn(&mut rig.program(promtool, "check metrics"));
    check.write(&metrics);
    check.wait().expect(0);
}
