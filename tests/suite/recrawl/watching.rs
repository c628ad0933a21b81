//! A fleet that recrawls by the schedule, and says what became of each run.

use serde_json::{Value, json};

use super::{RULES, Shop};
use crate::support::*;

#[test]
fn a_broken_selector_is_noticed_and_each_run_is_announced_once() {
    let (rig, shop) = (Rig::shared(), Shop::with_products(true, 12));
    rig.write("leveret.toml", format!("follow = true\non_finish = 'cat >> runs.jsonl'\n{RULES}[[schedule]]\ncron = '*/4 * * * * *'\nrecrawl = true"));
    rig.write("runs.jsonl", "");
    let announced =
        || rig.read("runs.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>();
    let workers = [(); 3].map(|()| rig.worker(FAST));
    rig.ok(&format!("enqueue {}", shop.url("/")));
    until("the first run is announced", || announced().len() == 1);
    assert_eq!([&announced()[0]["fetched"], &announced()[0]["fallen_fields"]], [&json!(13), &json!([])]);

    (0..12).for_each(|number| shop.set(&format!("/p/{number}"), "<h1>Tea</h1><p class=cost>10</p>"));
    rig.ok("pause");
    let mut beat = rig.spawn("beat");
    beat.await_log("fired");
    beat.terminate().expect(0);
    rig.ok("resume");
    until("the second run is announced", || announced().len() == 2);
    assert_eq!(announced()[1]["fallen_fields"], json!([{ "field": "price", "before": 1.0, "now": 0.0 }]));
    rig.ok("status").says("`price` is filled in 0% of items, against 100% in the last run");
    let port = free_port();
    let _dashboard = rig.spawn(&format!("dashboard --listen 127.0.0.1:{port}"));
    await_port(port);
    until("the metric is there", || {
        http(port, "GET /metrics", "").1.contains(&format!("leveret_fallen_fields{{crawl=\"{}\"}} 1", rig.name))
    });

    rig.ok(&format!("worker {FAST} --until-done"));
    workers.into_iter().for_each(|worker| _ = worker.terminate());
    assert_eq!(announced().len(), 2);
    rig.run(&format!("crawl --recrawl {FAST} --on-finish 'exit 7'")).expect(1).says("--on-finish failed");
}
