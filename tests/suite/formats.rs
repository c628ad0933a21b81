//! What a release has stored must open in every later one. The fixtures are never rewritten.

use lapin::types::{AMQPValue, FieldTable};
use serde_json::{Value, json};

use crate::support::*;

fn fixture(name: &str) -> String {
    std::fs::read_to_string(root().join("tests/fixtures/v1").join(name)).unwrap()
}

#[test]
fn the_queues_tasks_ledger_and_records_of_format_1_open_whole() {
    let rig = Rig::shared();
    for (queue, arguments) in serde_json::from_str::<serde_json::Map<_, _>>(&fixture("topology.json")).unwrap() {
        let mut table = FieldTable::default();
        for (name, value) in arguments.as_object().unwrap() {
            let text =
                |text: &str| AMQPValue::LongString(text.replace("failed_urls", &rig.queue("failed_urls")).into());
            table.insert(name.as_str().into(), value.as_str().map_or_else(|| value.as_i64().unwrap().into(), text));
        }
        amqp::declare_queue(&rig, &queue, table).unwrap();
    }
    for line in fixture("ledger.jsonl").lines() {
        let words: Vec<String> = serde_json::from_str(line).unwrap();
        rig.redis::<()>(&[&words[0], &rig.key(&words[1]), &words[2], &words[3]].map(String::as_str));
    }
    amqp::publish(&rig, "url_tasks.p5", &[fixture("task.json")]);
    amqp::publish(&rig, "failed_urls", &[fixture("dead-letter.json")]);
    rig.write("old.jsonl", fixture("records.jsonl"));
    assert_eq!(rig.ok("export old.jsonl --outcome all").out, fixture("records.jsonl"));

    let state = |url: &str| rig.ok(&format!("history {url} --json")).json()["state"].take();
    assert_eq!(["data:,done", "data:,queued", "http://127.0.0.1:9/failed"].map(state), ["done", "queued", "failed"]);
    assert_eq!(rig.dead_letters(1)[0]["reason"], "private_address");
    assert_eq!(rig.ok("crawl data:,done --json").json()["seeds"]["duplicates"], 1);
    let records = rig.records();
    assert_eq!(column(&records, "url"), ["data:,queued"]);
    let resumed: &Value = &records[0];
    assert_eq!(
        json!([
            resumed["outcome"],
            resumed["run"],
            resumed["meta"],
            resumed["label"],
            resumed["attempts"],
            resumed["depth"]
        ]),
        json!(["fetched", "2026-12-25T13:26:34Z", { "sku": 7 }, "product", 3, 0])
    );
}

/// The crawl was stopped after six of its 401 pages, with links in a pack, a cookie, a dead letter, a drop and a pause.
#[test]
fn a_crawl_that_was_left_half_done_with_tasks_of_format_2_is_finished() {
    let file = |name: &str| std::fs::read(root().join("tests/fixtures/v2").join(name)).unwrap();
    let text = |name: &str| String::from_utf8(file(name)).unwrap();
    let has_cookie = |hit: &Hit| hit.headers.get("cookie").is_some_and(|cookie| cookie == "sid=kept");
    let (rig, site) =
        (Rig::own(), Site::at(6901, 1, move |hit| if has_cookie(hit) { Reply::page() } else { Reply::status(403) }));
    rig.ok("enqueue data:,declare --mark-done");
    rig.wipe_redis();
    for line in text("redis.jsonl").lines() {
        let mut words: Vec<String> = serde_json::from_str(line).unwrap();
        words[1] = rig.key(&words[1]);
        rig.redis::<()>(&words.iter().map(String::as_str).collect::<Vec<_>>());
    }
    amqp::publish(&rig, "url_tasks", &text("tasks.jsonl").lines().collect::<Vec<_>>());
    for (queue, name) in
        [("url_tasks.p5", "task.json"), ("url_tasks.packed", "pack.zst"), ("failed_urls", "dead-letter.json")]
    {
        amqp::publish(&rig, queue, &[file(name)]);
    }
    std::fs::create_dir(rig.path("results")).unwrap();
    rig.write("results/old.jsonl", file("records.jsonl"));
    rig.write(".leveret-run.json", file("remembered.json"));

    assert_eq!(
        (rig.dead_letters(1)[0]["reason"].as_str(), rig.status()["paused"].as_bool()),
        (Some("http_404"), Some(true))
    );
    rig.ok("queue").says("Dropped in this run").says("127.0.0.1:6901/p/*");
    rig.ok("resume");
    rig.ok("crawl");
    assert_eq!((rig.audit(""), site.page_count()), ([402, 401, 1, 0, 0], 385));
    let pages = rig.ok("export").lines();
    assert!(pages.len() == 391 && pages.iter().all(|page| page["text"].is_string()), "the run remembers --save text");
    assert_eq!(pages.iter().find(|page| page["label"] == "product").unwrap()["meta"], json!({ "sku": 7 }));
}

#[test]
fn a_newer_format_gets_a_clear_message_and_is_left_untouched() {
    let rig = Rig::shared();
    rig.ok("enqueue data:,done --mark-done");
    let newer = r#"{"url": "data:,new", "leveret": {"v": 99, "shape": "unknown"}}"#;
    amqp::publish(&rig, "url_tasks", &[newer]);
    rig.run("worker").expect(1).says("format 99").says("upgrade Leveret");
    until("the task is back", || rig.status()["ready"] == 1);
    assert_eq!(amqp::take_all(&rig, "url_tasks"), [newer]);

    rig.write("new.jsonl", fixture("records.jsonl").replace("\"v\":1", "\"v\":2"));
    assert!(rig.run("export new.jsonl").expect(1).says("upgrade").out.is_empty());

    let (meta, commands) = (rig.key("meta"), ["worker", "enqueue data:,new", "status", "reset --yes"]);
    rig.redis::<()>(&["HSET", &meta, "format", "2"]);
    commands.iter().for_each(|command| drop(rig.run(command).expect(1).says("ledger of format 2")));
    rig.redis::<()>(&["HINCRBY", &meta, "format", "-1"]);
    amqp::declare_exchange(&rig, "url_tasks.topology.v2");
    commands.iter().for_each(|command| drop(rig.run(command).expect(1).says("a newer Leveret")));
    assert_eq!(rig.ok("history data:,done --json").json()["state"], "done");
}

#[test]
fn a_queue_of_the_same_name_with_other_arguments_is_left_untouched() {
    let rig = Rig::shared();
    amqp::declare_queue(&rig, "url_tasks", FieldTable::default()).unwrap();
    amqp::declare_queue(&rig, "failed_urls", FieldTable::default()).unwrap();
    amqp::publish(&rig, "failed_urls", &["someone else's"]);
    for command in ["worker", "enqueue data:,new", "failed discard --all", "reset --yes"] {
        rig.run(command).expect(1).says("with other arguments").says("--name");
    }
    assert_eq!(amqp::take_all(&rig, "failed_urls"), ["someone else's"]);
}
