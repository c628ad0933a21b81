//! Mending a crawl without starting again: patterns, `queue drop`, `redo`, and dead letters that are made good.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::json;

use crate::support::*;

#[test]
fn a_wikis_edit_pages_stand_out_and_are_dropped_while_the_crawl_runs() {
    const ARTICLES: usize = 30;
    let site = Site::new(1, |hit| {
        let tools = |id: usize| ["edit", "revisions", "diff"].map(|verb| format!("/doku.php?id=p{id}&do={verb}"));
        match hit.path.strip_prefix("/doku.php?id=p").and_then(|id| id.parse::<usize>().ok()) {
            Some(id) => Reply::links(tools(100 + id)),
            None if hit.path == "/" => {
                Reply::links((0..100).flat_map(tools).chain((0..ARTICLES).map(|id| format!("/doku.php?id=p{id}"))))
            }
            None => Reply::page(),
        }
    });
    let rig = Rig::shared();
    // The articles come last, behind five minutes of other pages.
    rig.write("leveret.toml", "[hosts.'127.0.0.1']\nrate = 1");
    let crawl = rig.spawn(&format!("crawl {} --follow --allow-private --json", site.url(0, "/")));
    until("the edit pages stand out", || {
        let patterns = rig.ok("queue --json").json()["by_pattern"].take();
        patterns.as_array().unwrap().iter().any(|one| {
            one["pattern"].as_str().unwrap().ends_with("/doku.php?id=*&do=edit") && one["tasks"].as_u64() > Some(50)
        })
    });
    rig.ok("queue").says("/doku.php?id=*&do=revisions");
    rig.run("queue drop").expect(2).says("--match");
    rig.run("queue drop --match (").expect(2).says("not a regular expression");
    assert!(rig.ok("queue drop --match &do= --dry-run --json").json()["matched"].as_u64() > Some(100));
    assert_eq!(rig.status()["skipped"], 0);

    rig.ok("queue drop --match &do=").says("Dropping");
    until("they are skipped, and an article has not had to wait for their places", || {
        rig.status()["skipped"].as_u64() > Some(150)
            && site.paths().iter().any(|path| path.contains("id=p") && !path.contains("&do="))
    });
    rig.ok("queue").says("Dropped in this run: --match '&do='");
    rig.write("leveret.toml", "[hosts.'127.0.0.1']\nrate = 50");
    let summary = crawl.wait().expect(0).json();
    let (records, tools) = (rig.records(), site.paths().iter().filter(|path| path.contains("&do=")).count());
    site.saw_each_once(1 + ARTICLES + tools);
    let dropped: Vec<_> =
        records.iter().filter(|record| record["outcome"] == "skipped" && record["reason"] == "dropped").collect();
    assert!(tools < 150 && dropped.len() + tools >= 300, "{tools} fetched, {} dropped", dropped.len());
    assert!(summary["not_followed"]["dropped"].as_u64() > Some(0) && summary["warnings"] == json!([]), "{summary}");
    assert_eq!(rig.audit("")[4], 0);
    let url = dropped[0]["url"].as_str().unwrap();
    assert_eq!(rig.ok(&format!("history {url} --json")).json()["reason"], "dropped");

    rig.run("queue drop --match other --undo").expect(1).says("has no drop");
    rig.ok("queue drop --match &do= --undo");
    rig.ok(&format!("redo --match '{}$'", url.split_once('?').unwrap().1));
    rig.ok("crawl");
    assert_eq!(site.page_count(), 2 + ARTICLES + tools);
}

#[test]
fn a_task_that_is_redone_and_fails_again_has_one_dead_letter() {
    let (rig, site) = (Rig::shared(), Site::new(1, |hit| Reply::status(if hit.number() < 2 { 404 } else { 200 })));
    rig.seeds(site.urls(6));
    rig.ok(&format!("crawl seeds.txt {FAST}"));
    rig.dead_letters(2);
    rig.ok("redo --match /[15]$");
    rig.ok("crawl");
    assert_eq!(column(&rig.dead_letters(2), "url"), [site.url(0, "/0"), site.url(0, "/1")]);
    assert_eq!((site.page_count(), rig.audit("")[4]), (8, 0));
}

#[test]
fn redo_fetches_chosen_pages_again_as_they_were() {
    let site = Site::new(2, |hit| match (hit.host, hit.path.as_str()) {
        (0, "/") => Reply::links((0..4).map(|page| hit.url(1, format!("/product/{page}")))),
        _ if hit.number() < 2 => Reply::html("<p class=price>5</p><a href=/elsewhere>x</a>"),
        _ => Reply::html("<p class=sale>3</p><a href=/elsewhere>x</a>"),
    });
    let rig = Rig::shared();
    let rules = |selector: &str| {
        let follow = "[[follow]]\nmatch = '/product/'\ndomains = ['127.0.0.2']\nlabel = 'product'\n[[follow]]\nmatch = 'elsewhere'";
        rig.write("leveret.toml", format!("{follow}\n[[extract]]\non = 'product'\nfields.price = '{selector}'"));
    };
    rules(".price");
    rig.seeds([
        json!({ "url": site.url(0, "/"), "shop": "A" }).to_string(),
        json!({ "url": site.url(0, "/form"), "method": "POST" }).to_string(),
    ]);
    rig.ok(&format!("crawl seeds.txt {FAST}"));
    rig.run("redo --empty prise").expect(1).says("did you mean `price`");
    rig.run("redo --match form").expect(1).says("1 task left out");
    assert_eq!(rig.ok("redo --label product --dry-run --json").json()["matched"], 4);

    rules(".price, .sale");
    assert_eq!(rig.ok("redo --empty price --label product --json").json()["enqueued"], 2);
    let summary = rig.ok("crawl --json").json();
    assert_eq!([&summary["fetched"], &summary["items"], &summary["fields"]["price"]["empty"]], [7, 4, 0]);
    // Had they lost their seed's host, they would have followed the links on their own.
    assert_eq!(sorted(site.paths().split_off(7)), ["/product/2", "/product/3"]);
    assert_eq!(column(&rig.ok("export --items").lines(), "price"), ["3", "3", "5", "5"]);
    for record in rig.records().iter().filter(|record| record["label"] == "product") {
        assert_eq!(
            (&record["meta"], &record["depth"], &record["parent"]),
            (&json!({ "shop": "A" }), &json!(1), &json!(site.url(0, "/")))
        );
    }
    assert_eq!(rig.audit(""), [7, 7, 0, 0, 0]);
}

#[test]
fn dead_letters_know_their_run_and_are_cleared_once_fetched() {
    let is_mended = Arc::<AtomicBool>::default();
    let mended = is_mended.clone();
    let site =
        Site::new(
            1,
            move |hit| if mended.load(SeqCst) && hit.path.len() == 2 { Reply::page() } else { Reply::status(404) },
        );
    let rig = Rig::shared();
    rig.seeds(site.urls(3).into_iter().chain([site.url(0, "/%E6%9D%B1%E4%BA%AC/gone")]));
    let first = rig.run(&format!("crawl seeds.txt {FAST} --json")).expect(3).json();
    rig.dead_letters(4);
    for text in ["東京", "GONE", "%e6%9d%b1"] {
        rig.ok(&format!("failed list --url {text}"))
            .says("1 dead letter.")
            .says("/東京/gone")
            .says(first["run"].as_str().unwrap());
    }

    is_mended.store(true, SeqCst);
    let second = rig.ok(&format!("crawl seeds.txt --fresh {FAST} --json")).says("cleared 3 dead letters").json();
    assert_eq!(column(&rig.dead_letters(2), "run"), column(&[first.clone(), second], "run"));
    assert_eq!(column(&rig.ok("failed list --run previous --json").lines(), "run"), column(&[first], "run"));
    rig.ok("failed discard --run previous").says("Discarded 1");
    assert_eq!(rig.audit(""), [4, 3, 1, 0, 0]);
}
