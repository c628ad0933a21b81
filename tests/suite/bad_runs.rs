//! A run that went wrong must look wrong: in its summary, its exit status and its figures.

use serde_json::{Value, json};

use crate::support::*;

fn warnings(summary: &Value) -> String {
    summary["warnings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|warning| warning.as_str().unwrap())
        .collect::<Vec<_>>()
        .join("\n")
}

#[test]
fn a_site_that_is_down_is_named_at_once_and_yesterdays_export_stays() {
    let (rig, site) = (Rig::shared(), Site::plain(1));
    rig.seeds(site.urls(4));
    let first = rig.ok(&format!("crawl seeds.txt {FAST} --min-items 4 --max-failed 0 --json")).json();
    assert_eq!(warnings(&first), "");
    rig.ok("export --to out.csv");
    let (yesterday, port) = (rig.read("out.csv"), site.port);
    drop(site);
    until("the port is closed", || std::net::TcpStream::connect(("127.0.0.1", port)).is_err());

    let mut second =
        rig.spawn("crawl seeds.txt --fresh --allow-private --retry-delay 1h --min-items 1 --max-failed 50%");
    second.await_log("connect");
    until("status names the cause", || {
        rig.status()["held_by"].as_str().is_some_and(|cause| cause.contains("127.0.0.1 is down (connect)"))
    });
    let status = rig.ok("status").says("held up");
    assert!(!status.out.contains("time left") && !status.out.contains("--host-rate"), "{}", status.out);
    second.await_log("nothing succeeds, lately for connect");
    second.terminate().expect(1);

    rig.ok("reset --yes");
    let third =
        rig.run(&format!("crawl seeds.txt {FAST} --retries 0 --host-give-up 1s --min-items 1 --max-failed 50%"));
    third
        .expect(3)
        .says("4 of 4 tasks failed.")
        .says("0 items, fewer than --min-items 1")
        .says("more than --max-failed 50%");
    rig.run("export --to out.csv").expect(1).says("out.csv is left as it was");
    assert_eq!(rig.read("out.csv"), yesterday);
    assert_eq!(rig.ok("export --run previous").lines().len(), 4);
    let runs = rig.ok("runs --json").lines();
    assert_eq!(
        (column(&runs, "fetched"), &runs[0]["run"], &runs[1]["failed"]),
        (vec!["0".into(), "4".into()], &first["run"], &json!(4))
    );
    rig.ok("export --to out.csv --allow-empty");
    assert_eq!(rig.read("out.csv").lines().count(), 1);
}

#[test]
fn the_summary_warns_of_what_usually_means_a_bad_run() {
    let site = Site::new(2, |hit| match hit.path.as_str() {
        "/members" => Reply::links((0..32).map(|page| format!("/private/{page}"))),
        path if path.starts_with("/private") => Reply::redirect(format!("/login?next={path}")),
        "/moved" => Reply::redirect(hit.url(1, "/members")),
        "/admin" => Reply::html("<meta name=robots content=NONE><a href=/a>a</a><a href=/b>b</a>"),
        "/app" => Reply::html(
            "<title>The shop of many things</title><noscript>Turn JavaScript on to see this shop.</noscript><div id=root></div><script src=a.js></script>",
        ),
        "/fine" => Reply::html(
            "<script>count()</script><p>This page has a script, and enough to read without it.<a href=/a>a</a>",
        ),
        _ => Reply::page(),
    });
    let rig = Rig::shared();
    let crawl = |path: &str, more: &str| rig.ok(&format!("crawl --fresh --follow {FAST} {more} {}", site.url(0, path)));
    for (path, expected) in [
        ("/members", format!("32 pages redirected to {},", site.url(0, "/login"))),
        ("/moved", format!("as to {}, where no link is followed", site.url(1, "/members"))),
        ("/admin", "1 of 1 page, such as".to_owned()),
        ("/app", "had scripts and next to no text".to_owned()),
    ] {
        let warnings = warnings(&crawl(path, "--json").says(&expected).json());
        assert!(warnings.contains(&expected) && warnings.lines().count() == 1, "{warnings}");
    }
    crawl("/admin", "").says("has finished, with warnings").says("--ignore-nofollow follows them");
    for (path, more, fetched) in [("/admin", "--json --ignore-nofollow", 3), ("/fine", "--json", 2)] {
        let summary = crawl(path, more).json();
        assert_eq!((warnings(&summary), &summary["fetched"]), (String::new(), &json!(fetched)));
    }
}

#[test]
fn pages_where_each_matches_nothing_are_counted_apart_and_formulas_are_counted() {
    let (rig, site) = (
        Rig::shared(),
        Site::new(1, |hit| Reply::html(if hit.number() < 2 { "<li><b>@a</b><li><b>=b</b>" } else { "none" })),
    );
    rig.write("leveret.toml", "[[extract]]\neach = 'li'\nfields = { name = 'b', price = '.price' }");
    rig.seeds(site.urls(5));
    let summary = rig.run(&format!("crawl seeds.txt {FAST} --json --min-items 5")).expect(3).json();
    assert_eq!(summary["fields"], json!({ "name": { "tried": 4, "empty": 0 }, "price": { "tried": 4, "empty": 4 } }));
    assert_eq!((&summary["pages_without_match"], &summary["items"]), (&json!(3), &json!(4)));
    assert!(warnings(&summary).contains("`price` is empty in every item"));
    rig.run(&format!("worker {FAST} --until-done --min-items 5")).expect(3).says("4 items, fewer");

    rig.ok("export --to out.csv").says("4 cells began with").says("--raw");
    rig.ok("export --to out.jsonl");
    assert_eq!(rig.read("out.jsonl").lines().count(), 5);
    rig.ok("export --to out.sqlite --unique name");
    let Some(python) = tool("python3") else { return };
    rig.write(
        "read.py",
        "import sqlite3; print(*sqlite3.connect('out.sqlite').execute('select name from items order by 1'))",
    );
    assert_eq!(Process::spawn(&mut rig.program(python, "read.py")).wait().expect(0).out, "('=b',) ('@a',)\n");
}

#[test]
fn a_look_up_knows_a_barred_url_and_the_target_of_a_redirect() {
    let site = Site::with_robots(1, |hit| match hit.path.as_str() {
        "/robots.txt" => Reply::of("text/plain", "User-agent: *\nDisallow: /barred"),
        "/old" => Reply::redirect("/new"),
        _ => Reply::page(),
    });
    let (rig, [barred, old, new]) = (Rig::shared(), ["/barred", "/old", "/new"].map(|path| site.url(0, path)));
    rig.write("seeds.json", json!([barred, { "url": old, "priority": "5" }]).to_string());
    rig.ok(&format!("crawl seeds.json {FAST}"));
    let history = |url: &str| rig.ok(&format!("history {url} --json")).json();
    assert_eq!((&history(&barred)["state"], &history(&barred)["reason"]), (&json!("skipped"), &json!("robots")));
    assert_eq!((&history(&new)["state"], &history(&new)["fetched_as"]), (&json!("done"), &json!(old)));
    rig.ok(&format!("history {barred}")).says("robots.txt disallows it");
    rig.ok(&format!("history {new}")).says(&format!("was fetched in this run as {old}"));
    assert_eq!(rig.audit(""), [2, 2, 0, 0, 0]);
}

#[test]
fn an_output_that_cannot_be_written_is_the_cause_that_status_gives() {
    let (rig, site) = (Rig::shared(), Site::plain(1));
    rig.seeds(site.urls(200));
    let _worker = rig.worker("--allow-private --rotate-size 1");
    std::fs::remove_dir_all(rig.path("results")).unwrap();
    rig.write("results", "a file where the folder was");
    rig.ok("enqueue seeds.txt");
    until("status names the output", || rig.status()["held_by"] == "the output cannot be written");
    let status = rig.ok("status").says("Workers are waiting");
    assert!(!status.out.contains("time left") && !status.out.contains("--host-rate"), "{}", status.out);
}
