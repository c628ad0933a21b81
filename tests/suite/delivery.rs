//! Nothing is lost, nothing is done twice, and the end is known.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use leveret::services::Program;
use rustix::process::Signal;
use serde_json::json;

use crate::support::relay::{Harm, Relay};
use crate::support::*;

#[test]
fn three_spellings_and_three_workers_fetch_each_url_once() {
    let (rig, site) = (Rig::shared(), Site::plain(20));
    let spellings =
        [("http", "/p%C3%A9/N?a=1&b=2"), ("HTTP", "/x/../p%c3%a9/N?b=2&a=1"), ("http", "/pé/./N?a=1&b=2#top")];
    let url = |number: usize, (scheme, path): (&str, &str)| {
        site.url(number % 20, path.replace('N', &number.to_string())).replace("http", scheme)
    };
    rig.seeds((0..20_000).flat_map(|number| spellings.map(|spelling| url(number, spelling))));
    // They start before there is anything to do, and must wait for it.
    let workers = [(); 3].map(|()| rig.worker(&format!("{FAST} --until-done")));
    let counts = rig.ok("enqueue seeds.txt --json").json();
    assert_eq!(counts, json!({ "read": 60_000, "enqueued": 20_000, "duplicates": 40_000, "invalid": 0 }));
    for worker in workers {
        worker.wait().because("finished");
    }
    site.saw_each_once(20_000);
    assert_eq!(site.hits().len(), 20_020, "robots.txt is fetched once for the fleet");
    assert_eq!(rig.records().len(), 20_000);
}

#[test]
fn a_worker_that_is_faster_than_enqueue_does_not_finish_early() {
    let (rig, site) = (Rig::shared(), Site::plain(1));
    let (mut worker, mut enqueue) = (rig.worker(&format!("{FAST} --until-done")), rig.spawn("enqueue -"));
    enqueue.write(&format!("{}\n", site.url(0, "/first")));
    site.await_pages(1);
    let idle_reports = || worker.log().matches("idle for").count();
    let before = idle_reports();
    until("the worker has been idle", || idle_reports() > before);
    assert!(worker.is_running() && rig.status()["finished"] == false);
    enqueue.write(&site.url(0, "/second"));
    enqueue.wait().expect(0);
    worker.wait().because("finished");
    assert_eq!(site.paths(), ["/first", "/second"]);
}

#[test]
fn five_killed_workers_and_a_killed_broker_lose_nothing() {
    let rig = Rig::own();
    let site = Site::new(10, |hit| if hit.number() % 50 == 7 { Reply::status(404) } else { Reply::page().after(0.05) });
    let (seeds, options) = (rig.seeds(site.urls(6000)), format!("worker {MORTAL} --concurrency 16 --until-done"));
    rig.ok("enqueue seeds.txt");
    let mut workers = vec![rig.spawn(&options), rig.spawn(&options)];
    for kill in 1..=5 {
        site.await_pages(kill * 700);
        workers.remove(0);
        workers.push(rig.spawn(&options));
        if kill == 3 {
            rig.kill(Program::Broker);
            rig.restart();
        }
    }
    for worker in workers {
        worker.wait().because("finished");
    }
    until("every URL is in the results or in failed_urls", || {
        let mut urls = column(&[rig.ok("export").lines(), rig.ok("failed list --json").lines()].concat(), "url");
        urls.dedup();
        urls == sorted(seeds.clone())
    });
}

#[test]
fn the_url_of_a_worker_killed_in_mid_fetch_is_fetched_by_another() {
    let (rig, never) = (Rig::quiet(), Latch::new());
    let site = Site::new(1, move |hit| if hit.nth == 1 { Reply::page().held_by(&never) } else { Reply::page() });
    rig.ok(&format!("enqueue {}", site.url(0, "/")));
    let first = rig.worker("--allow-private --host-concurrency 1");
    site.await_pages(1);
    drop(first);
    rig.ok("worker --allow-private --host-concurrency 1 --until-done").because("finished");
    assert_eq!(column(&rig.records(), "outcome"), ["fetched"]);
    assert!(site.pages()[1].at - site.pages()[0].at < seconds(15.0), "its lease and its slot end within 15 s");
}

#[test]
fn a_url_that_heals_is_fetched_after_failed_retry_with_all_that_it_had() {
    let (rig, healed) = (Rig::shared(), Arc::new(AtomicBool::new(false)));
    let seen = healed.clone();
    let site = Site::new(1, move |_| if seen.load(Ordering::SeqCst) { Reply::page() } else { Reply::status(503) });
    let task = json!({ "url": site.url(0, "/"), "method": "PUT", "body": "b", "headers": { "X-Key": "k" }, "meta": { "sku": 1 }, "label": "l" });
    rig.seeds([task.to_string()]);
    rig.run(&format!("crawl seeds.txt {FAST} --retries 2")).expect(3);
    let (letter, pages) = (&rig.dead_letters(1)[0], site.pages());
    assert_eq!((&letter["reason"], &letter["attempts"], pages.len()), (&json!("http_503"), &json!(3), 3));
    assert!(pages[1].at - pages[0].at > seconds(0.9) && pages[2].at - pages[1].at > seconds(1.9), "the delay grows");
    assert_eq!(rig.ok(&format!("history '{task}' --json")).json()["attempts"].as_array().unwrap().len(), 3);

    healed.store(true, Ordering::SeqCst);
    rig.ok("failed retry --reason http_5xx");
    rig.ok(&format!("crawl {FAST}"));
    let (record, last) = (&rig.records()[0], &site.pages()[3]);
    assert_eq!(
        [&record["outcome"], &record["attempts"], &record["meta"], &record["label"]],
        [&json!("fetched"), &json!(1), &task["meta"], &task["label"]]
    );
    assert_eq!([&last.method, &last.body, &last.headers["x-key"]], ["PUT", "b", "k"]);
    rig.dead_letters(0);
}

#[test]
fn a_task_that_kills_workers_is_dead_lettered_and_its_neighbours_are_not() {
    let (rig, site) =
        (Rig::shared(), Site::new(1, |hit| Reply::page().after(if hit.path == "/poison" { 0.0 } else { 0.3 })));
    rig.seeds([site.url(0, "/poison")].into_iter().chain(site.urls(12)));
    rig.ok("enqueue seeds.txt");
    let run = || {
        Process::spawn(rig.command(&format!("worker {MORTAL} --until-done")).env("LEVERET_CRASH_AT", "fetched=poison"))
            .wait()
    };
    assert_eq!(std::iter::repeat_with(run).take(10).take_while(|ended| ended.code.is_none()).count(), 5);
    let letter = &rig.dead_letters(1)[0];
    assert_eq!((&letter["reason"], &letter["url"]), (&json!("crashed"), &json!(site.url(0, "/poison"))));
    assert_eq!(rig.ok("export").lines().len(), 12);
}

#[test]
fn an_idle_worker_outlives_a_broker_restart_a_deleted_queue_and_a_long_time_without_redis() {
    let (rig, site) = (Rig::own(), Site::new(1, |_| Reply::page().after(0.05)));
    let mut worker = rig.worker(&format!("{MORTAL} --host-concurrency 2"));
    rig.kill(Program::Broker);
    rig.restart();
    rig.ok(&format!("enqueue {}", site.url(0, "/restarted")));
    until("it has finished", || rig.status()["finished"] == true);
    amqp::with_channel(&rig, async |channel| channel.queue_delete("url_tasks", Default::default()).await).unwrap();

    rig.seeds(site.urls(200));
    rig.ok("enqueue seeds.txt");
    site.await_pages(20);
    rig.kill(Program::Redis);
    // Its pauses have grown to their longest after this many tries, and its leases have run out.
    let port = url::Url::parse(&rig.endpoints.redis_url).unwrap().port().unwrap();
    let (door, mut tries) = (std::net::TcpListener::bind(("127.0.0.1", port)).unwrap(), 0);
    door.set_nonblocking(true).unwrap();
    until("it has tried again and again", || {
        tries += door.incoming().map_while(Result::ok).count();
        tries >= 20
    });
    drop(door);
    // A child that another test is just starting holds the socket for a moment, and Redis would then move to another port.
    until("the port is free", || std::net::TcpStream::connect(("127.0.0.1", port)).is_err());
    assert!(site.page_count() < 200, "it pauses");
    rig.restart();
    worker.await_log("Redis is back");
    until("all are fetched", || rig.records().len() == 201);
    assert_eq!(column(&rig.records(), "attempts"), ["1"; 201]);
}

#[test]
fn enqueue_says_why_the_broker_blocks_it_and_workers_drain_meanwhile() {
    let (rig, site) = (Rig::own(), Site::plain(1));
    let urls = site.urls(160);
    rig.seeds(urls[..150].to_vec());
    rig.ok("enqueue seeds.txt");
    rig.rabbitmqctl(&["set_vm_memory_high_watermark", "0.00001"]);
    let mut enqueue = rig.spawn(&format!("enqueue --json {}", urls[150..].join(" ")));
    enqueue.await_log("RabbitMQ is blocking publishers, because it is low on memory");
    // At this rate most tasks would be parked, which takes publishing.
    let worker = rig.worker("--allow-private --host-rate 20 --until-done");
    until("the backlog has drained", || rig.status()["fetched"].as_u64().unwrap() >= 150);
    rig.rabbitmqctl(&["set_vm_memory_high_watermark", "0.4"]);
    assert_eq!(enqueue.wait().expect(0).json()["enqueued"], 10);
    worker.wait().because("finished");
    site.saw_each_once(160);
}

#[test]
fn slow_parsing_does_not_cost_the_connection_its_heartbeat() {
    let mut rig = Rig::alone();
    rig.endpoints.amqp_url += "?heartbeat=2";
    let page = "<p><b>A line of a very long page.</b>".repeat(200_000);
    let site = Site::new(1, move |_| Reply::html(page.clone()));
    rig.write("leveret.toml", "[[extract]]\nfields = { last = \"p:last-child b::text\" }");
    rig.seeds(site.urls(8));
    let ended = rig.ok(&format!("crawl seeds.txt {FAST} --memory-budget 4GiB"));
    assert!(!ended.log.contains("RabbitMQ"), "{}", ended.log);
    site.saw_each_once(8);
}

#[test]
fn finished_waits_for_a_last_page_that_is_slow_fails_once_and_has_links() {
    let site = Site::new(1, |hit| match (hit.path.as_str(), hit.nth) {
        ("/", 1) => Reply::status(500).after(2.0),
        ("/", _) => Reply::links(["/a", "/b"]).after(2.0),
        _ => Reply::page(),
    });
    let rig = Rig::shared();
    rig.ok(&format!("enqueue {}", site.url(0, "/")));
    for worker in [(); 2].map(|()| rig.spawn(&format!("worker {FAST} --follow --until-done"))) {
        worker.wait().because("finished");
        assert_eq!(sorted(site.paths()), ["/", "/", "/a", "/b"]);
    }
}

#[test]
fn a_retry_after_or_a_pause_beyond_the_consumer_timeout_closes_no_channel() {
    let rig = Rig::unstarted().with_services("consumer_timeout = 8000", "");
    let undisturbed = |worker: Process| {
        let log = worker.wait().because("finished").log;
        assert!(!log.contains("RabbitMQ"), "{log}");
    };
    rig.rabbitmqctl(&["eval", "application:set_env(rabbit, channel_tick_interval, 500)."]);
    let site = Site::new(2, |hit| {
        if (hit.host, hit.nth) == (0, 1) { Reply::status(429).header("Retry-After", 10) } else { Reply::page() }
    });
    rig.ok(&format!("enqueue {}", site.url(0, "/")));
    let mut worker = rig.worker("--allow-private --until-done");
    site.await_pages(2);
    assert!(site.pages()[1].at - site.pages()[0].at >= seconds(9.9));
    undisturbed(worker);

    rig.seeds((0..30).map(|number| site.url(1, format!("/{number}"))));
    rig.ok("enqueue seeds.txt");
    worker = rig.worker("--allow-private --until-done");
    site.await_pages(4);
    rig.ok("pause");
    amqp::await_consumer_timeout(&rig);
    rig.ok("resume");
    undisturbed(worker);
    assert_eq!(site.page_count(), 32);
}

#[test]
fn enqueue_survives_a_cut_connection_and_after_a_kill_adds_only_what_is_missing() {
    let (rig, site) = (Rig::shared(), Site::plain(4));
    let (urls, relay) = (rig.seeds(site.urls(3000)), Relay::to(&rig.endpoints.amqp_url));
    let mut enqueue = rig.spawn(&format!("enqueue - --amqp-url {}", relay.url));
    for (part, total) in [(&urls[..500], 500), (&urls[500..1000], 1000)] {
        relay.harm(Harm::Cut);
        enqueue.write(&(part.join("\n") + "\n"));
        until("they are counted", || {
            rig.ok("queue --json").json()["by_host"]
                .as_array()
                .unwrap()
                .iter()
                .map(|host| host["backlog"].as_u64().unwrap())
                .sum::<u64>()
                == total
        });
    }
    drop(enqueue);
    let counts = rig.ok("enqueue seeds.txt --json").json();
    assert_eq!((&counts["enqueued"], &counts["duplicates"]), (&json!(2000), &json!(1000)));
    rig.ok(&format!("crawl {FAST}"));
    site.saw_each_once(3000);
}

#[test]
fn tasks_from_another_client_are_fetched_and_what_is_no_task_is_dead_lettered() {
    let (rig, site) =
        (Rig::shared(), Site::new(1, |hit| if hit.path == "/gone" { Reply::status(404) } else { Reply::page() }));
    let worker = rig.worker(&format!("{FAST} --until-done"));
    let (bare, gone, forced) =
        (site.url(0, "/bare"), site.url(0, "/gone"), json!({ "url": site.url(0, "/forced"), "force": true }));
    let pretty = format!("{:#}", json!({ "url": site.url(0, "/json"), "meta": { "a": [1, 2] }, "priority": 3 }));
    let mut bodies = [&bare, &bare, &gone, &gone, &pretty, &forced.to_string(), &forced.to_string()]
        .map(|text| text.clone().into_bytes())
        .to_vec();
    bodies.extend([b"\xff\x1b[2Jnonsense".to_vec(), b"{\"url\": 7}".to_vec(), Vec::new()]);
    rig.ok("pause");
    until("it has paused", || {
        let worker = &rig.status()["workers"][0];
        worker["state"] == "paused" && worker["consuming"] == false
    });
    amqp::publish(&rig, "url_tasks", &bodies);
    rig.ok("resume");
    worker.wait().because("finished");
    assert_eq!(sorted(site.paths()), ["/bare", "/forced", "/forced", "/gone", "/json"]);
    assert_eq!(column(&rig.dead_letters(4), "reason"), ["http_404", "invalid_task", "invalid_task", "invalid_task"]);
    assert!(!rig.ok("failed list").says("nonsense").out.contains('\u{1b}'));
}

#[test]
fn a_signal_finishes_what_is_in_flight_and_a_second_exits_now() {
    let (rig, latch, never) = (Rig::shared(), Latch::new(), Latch::new());
    let held = latch.clone();
    let site = Site::new(1, move |hit| Reply::page().held_by(if hit.number() < 2 { &held } else { &never }));
    rig.seeds(site.urls(5));
    rig.ok("enqueue seeds.txt");
    let stop = |requests, signal| {
        let mut worker = rig.worker(&format!("{FAST} --concurrency 2 --ignore-robots"));
        site.await_pages(requests);
        worker.signal(signal);
        worker.await_log("finishing what is in flight");
        until("it is stopping", || rig.status()["workers"][0]["state"] == "stopping");
        worker
    };
    let worker = stop(2, Signal::INT);
    latch.cancel();
    worker.wait().because("signal").says("fetched=2");
    until("the rest is queued", || rig.status()["ready"] == 3);
    stop(4, Signal::TERM).terminate().expect(1).says("exiting now");
    until("the rest is queued again", || rig.status()["ready"] == 3);
}

#[test]
fn a_wiped_redis_loses_no_url_and_the_run_keeps_its_name() {
    let (rig, site) =
        (Rig::own(), Site::new(2, |hit| if hit.number() == 0 { Reply::status(410) } else { Reply::page() }));
    rig.seeds(site.urls(100));
    rig.ok("enqueue seeds.txt");
    rig.ok(&format!("worker {FAST} --max-requests 70"));
    let run = rig.status()["run"].clone();
    rig.dead_letters(1);
    rig.redis::<()>(&["FLUSHALL"]);
    let letter = &rig.dead_letters(1)[0];
    assert_eq!((&letter["url"], &letter["reason"]), (&json!(site.url(0, "/0")), &json!("unknown")));
    rig.ok(&format!("enqueue {}", site.url(0, "/100"))).says("Redis has lost the ledger");
    rig.ok(&format!("worker {FAST} --until-done --settle-time 3s")).says("to be sure").because("finished");
    assert_eq!(column(&rig.records(), "run"), [run.as_str().unwrap(); 101]);
}

#[test]
fn a_purged_queue_does_not_keep_the_crawl_open_for_ever() {
    let rig = Rig::shared();
    rig.ok("enqueue data:,purged");
    assert_eq!(amqp::take_all(&rig, "url_tasks").len(), 1);
    assert_eq!(rig.status()["state"], "settling");
    rig.run("worker --until-done --settle-time 5s").expect(1).says("1 task left RabbitMQ").says("reason=finished");
    assert_eq!(rig.ok("enqueue data:,purged --fresh --json").json()["enqueued"], 1);
}

#[test]
fn a_second_copy_of_a_task_does_not_add_attempts() {
    let (rig, site) = (Rig::shared(), Site::new(1, |_| Reply::status(500).after(0.2)));
    rig.ok("enqueue data:,declare --mark-done");
    amqp::publish(&rig, "url_tasks", &[site.url(0, "/"), site.url(0, "/")]);
    rig.run(&format!("crawl {FAST} --retries 2 --retry-delay 2s")).expect(3);
    assert_eq!((site.page_count(), rig.dead_letters(1).len()), (3, 1));
}
