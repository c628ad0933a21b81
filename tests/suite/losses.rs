//! Ways in which a URL could vanish, or a crawl end too soon: each is closed, or else said.

use std::time::Instant;

use crate::support::relay::{Harm, Relay};
use crate::support::*;

fn half_gone() -> Site {
    Site::new(2, |hit| if hit.host == 1 { Reply::status(404) } else { Reply::page() })
}

#[test]
fn retried_urls_are_fetched_although_redis_goes_back_to_when_they_had_failed() {
    let (rig, site) = (Rig::own(), Site::new(1, |hit| if hit.nth == 1 { Reply::status(404) } else { Reply::page() }));
    rig.seeds(site.urls(20));
    rig.run(&format!("crawl seeds.txt {FAST}")).expect(3);
    rig.dead_letters(20);
    rig.save_redis();
    rig.ok("failed retry --all");
    rig.restore_redis();
    rig.ok(&format!("worker {FAST} --until-done --settle-time 2s")).because("finished");
    assert_eq!((rig.ok("export").lines().len(), rig.audit("")), (20, [20, 20, 0, 0, 0]));

    // While a queue has no leader, the broker counts its messages as none.
    amqp::publish(&rig, "url_tasks.p3", &[site.url(0, "/0?again")]);
    let call = |function: &str| {
        rig.rabbitmqctl(&["eval", &format!("ra:{function}(quorum_queues, {{'%2F_url_tasks.p3', node()}}).")])
    };
    call("stop_server");
    let status = rig.run("status --json").expect(1).says("url_tasks.p3").json();
    assert_eq!((&status["finished"], status["state"].as_str()), (&false.into(), Some("unknown")));
    call("restart_server");
    until("the queue is back", || rig.run("status --json").json()["ready"] == 1);
}

#[test]
fn another_clients_urls_that_fail_while_the_connection_is_cut_are_dead_letters() {
    let (rig, latch) = (Rig::shared(), Latch::new());
    let held = latch.clone();
    let (site, relay) = (Site::new(1, move |_| Reply::status(404).held_by(&held)), Relay::to(&rig.endpoints.amqp_url));
    let worker = rig.worker(&format!("{FAST} --until-done --amqp-url {}", relay.url));
    amqp::publish(&rig, "url_tasks", &site.urls(10));
    site.await_pages(10);
    relay.harm(Harm::Cut);
    until("they have come again, and met their own leases", || {
        rig.status()["workers"][0]["received"].as_u64() > Some(20)
    });
    latch.cancel();
    worker.wait().expect(3).says("reason=finished");
    assert_eq!(column(&rig.dead_letters(10), "url"), sorted(site.urls(10)));
    site.saw_each_once(10);
}

#[test]
fn dead_letters_that_a_length_policy_deletes_are_counted() {
    let (rig, site) = (Rig::shared(), half_gone());
    rig.policy(r#"{"max-length": 100}"#);
    rig.seeds(site.urls(600));
    let ended = rig.run(&format!("crawl seeds.txt {FAST}")).expect(1);
    ended.says("200 dead letters left RabbitMQ").says("max-length");
    assert_eq!(rig.audit(""), [600, 300, 100, 0, 200]);
    rig.run("doctor").expect(1).says("max-length deletes messages");
}

#[test]
fn tasks_that_a_ttl_policy_deletes_are_counted() {
    let (rig, site) = (Rig::shared(), Site::plain(1));
    rig.policy(r#"{"message-ttl": 4000}"#);
    rig.seeds(site.urls(30));
    rig.ok("enqueue seeds.txt");
    // An expired task is dead-lettered, and then expires there too.
    let start = Instant::now();
    until("all have vanished", || {
        start.elapsed() > seconds(12.0) && ["ready", "failed"].iter().all(|key| rig.status()[key] == 0)
    });
    assert_eq!(rig.audit(""), [30, 0, 0, 0, 30]);
    rig.run(&format!("crawl {FAST} --settle-time 2s")).expect(1).says("30 tasks left RabbitMQ").says("message-ttl");
    assert_eq!((rig.audit(""), &rig.status()["missing"]), ([30, 0, 0, 0, 30], &30.into()));
    rig.ok(&format!("history {}", site.url(0, "/0"))).says("without being done");

    rig.rabbitmqctl(&["clear_policy", &rig.name]);
    rig.ok(&format!("crawl seeds.txt {FAST}"));
    assert_eq!(rig.audit(""), [30, 30, 0, 0, 0]);
}

#[test]
fn looking_at_dead_letters_never_reaches_a_delivery_limit() {
    let (rig, site) = (Rig::shared(), half_gone());
    rig.policy(r#"{"delivery-limit": 3}"#);
    rig.seeds(site.urls(200));
    rig.ok(&format!("crawl seeds.txt {FAST}"));
    for _ in 0..6 {
        rig.dead_letters(100);
    }
}

#[test]
fn audit_counts_what_a_purge_or_a_lost_file_took() {
    let (rig, site) = (Rig::shared(), half_gone());
    let forced = format!(r#"{{"url": "{}", "force": true}}"#, site.url(0, "/0"));
    rig.seeds([forced.clone(), forced].into_iter().chain(site.urls(40).into_iter().skip(1)));
    rig.ok("enqueue seeds.txt");
    assert_eq!(rig.audit(""), [41, 0, 0, 41, 0]);
    rig.ok(&format!("crawl {FAST}"));
    rig.dead_letters(20);
    rig.ok(&format!("failed discard --url {}", site.url(1, "/39")));
    assert_eq!(rig.audit(""), [41, 21, 19, 0, 0]);
    rig.ok("audit").says("discarded").says("Every task is accounted for");

    assert_eq!(amqp::take_all(&rig, "failed_urls").len(), 19);
    assert_eq!(rig.audit(""), [41, 21, 0, 0, 19]);
    rig.ok("enqueue data:,1 data:,2 data:,3 --priority 4");
    rig.ok("enqueue data:,4 data:,5");
    amqp::take_all(&rig, "url_tasks.p4");
    assert_eq!(rig.audit(""), [46, 21, 0, 2, 22]);
    std::fs::create_dir(rig.path("empty")).unwrap();
    rig.run("audit empty").expect(1).says("lack 21 records").says("3 tasks left RabbitMQ").says("19 dead letters");
}

#[test]
fn a_producer_that_alone_loses_redis_keeps_the_crawl_open() {
    let (rig, site) = (Rig::shared(), Site::plain(1));
    let (urls, relay) = (site.urls(20), Relay::to(&rig.endpoints.redis_url));
    let (mut worker, mut enqueue) =
        (rig.worker(&format!("{FAST} --until-done")), rig.spawn(&format!("enqueue - --redis-url {}", relay.url)));
    enqueue.write(&(urls[..10].join("\n") + "\n"));
    until("the first half is done", || rig.status()["fetched"] == 10);
    relay.shut(true);
    let start = Instant::now();
    until("its word in Redis has long run out", || {
        assert!(worker.is_running() && rig.status()["finished"] == false);
        start.elapsed() > seconds(9.0)
    });
    relay.shut(false);
    enqueue.write(&urls[10..].join("\n"));
    enqueue.wait().expect(0);
    worker.wait().because("finished");
    site.saw_each_once(20);
}
