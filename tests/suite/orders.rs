//! An operator's orders outlast Redis, and looking changes nothing.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use rustix::process::Signal;

use crate::support::*;

/// Adds an entry for `ticked.txt` to the settings, whose one tick a `beat` begins and does not live to end.
pub(crate) fn cut_a_tick_short(rig: &Rig) {
    let settings = std::fs::read_to_string(rig.path("leveret.toml")).unwrap_or_default();
    for lead in (2..).map(|power| 1 << power) {
        let at = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + lead;
        let cron = format!("{} {} {} * * *", at % 60, at / 60 % 60, at / 3600 % 24);
        rig.write("leveret.toml", format!("{settings}\n[[schedule]]\ncron = '{cron}'\nenqueue = 'ticked.txt'"));
        let mut beat = Process::spawn(rig.command("beat --max-backlog 50").env("LEVERET_CRASH_AT", "published"));
        beat.await_log("the next tick is at");
        // On a busy machine it may have started after its tick.
        if SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() < at || beat.log().contains("taking up") {
            // An optimised build has no crash points. It is killed where it waits, with a part of its seeds sent.
            until("it is in mid-tick", || !beat.is_running() || beat.log().contains("waiting for workers"));
            if beat.is_running() {
                beat.signal(Signal::KILL);
            }
            assert_eq!(beat.wait().code, None);
            return;
        }
    }
}

#[test]
fn a_tick_that_is_cut_short_keeps_its_run_open_until_another_copy_has_finished_it() {
    let rig = Rig::shared();
    rig.write("ticked.txt", (0..300).map(|number| format!("data:,{number}\n")).collect::<String>());
    cut_a_tick_short(&rig);
    let mut worker = rig.worker("--until-done --settle-time 1s");
    worker.await_log("start `leveret beat` again");
    rig.wipe_redis();
    until("the tick is known again", || rig.ok("status").out.contains("start `leveret beat` again"));
    let mut beat = rig.spawn("beat");
    beat.await_log("taking up a tick");
    worker.wait().because("finished");
    assert_eq!((rig.ok("export").lines().len(), rig.ok("runs --json").lines().len()), (300, 1));
}

#[test]
fn a_drop_and_a_pause_outlast_redis_and_a_delivery_limit() {
    let (rig, site) = (Rig::shared(), Site::plain(1));
    rig.seeds((0..200).map(|number| site.url(0, format!("/{number}?do=delete"))).chain(site.urls(5)));
    rig.ok("enqueue seeds.txt");
    rig.policy(r#"{"delivery-limit": 1}"#);
    for line in ["queue drop --match do=delete", "queue drop --match /4$", "queue drop --match /4$ --undo", "pause"] {
        rig.ok(line);
    }
    rig.wipe_redis();
    let worker = rig.worker(&format!("{FAST} --until-done --settle-time 1s"));
    until("it has paused", || rig.status()["workers"][0]["state"] == "paused");
    rig.wipe_redis();
    until("the pause is back", || rig.status()["paused"] == true);
    assert_eq!(site.hits().len(), 0);
    rig.ok("resume");
    worker.wait().because("finished");
    assert_eq!(sorted(site.paths()), ["/0", "/1", "/2", "/3", "/4"]);

    rig.ok(&format!("crawl seeds.txt --fresh {FAST}"));
    assert_eq!(site.page_count(), 210, "a drop ends with its run");
}

#[test]
fn looking_at_the_queue_never_reaches_a_delivery_limit() {
    let urls = |name: &str| (0..100).map(|number| format!("http://127.0.0.1:9/{name}/{number}")).collect::<Vec<_>>();
    let rig = Rig::shared();
    rig.seeds(urls("ours"));
    rig.ok("enqueue seeds.txt");
    rig.policy(r#"{"delivery-limit": 3}"#);
    let look = |count: u64| {
        for _ in 0..6 {
            let queue = rig.ok("queue --json").json();
            assert_eq!(
                json!([queue["ready"], queue["grouped"], queue["exact"], queue["next"][0]["url"]]),
                json!([count, count, true, urls("ours")[0]])
            );
            until("they are all there", || rig.status()["ready"] == count);
        }
        assert_eq!(rig.status()["failed"], 0);
    };
    look(100);
    amqp::publish(&rig, "url_tasks", &urls("foreign"));
    look(200);
}

#[test]
fn listing_dead_letters_leaves_them_untouched_and_a_change_keeps_the_brokers_headers() {
    let rig = Rig::shared();
    rig.seeds((0..30).map(|number| format!("http://127.0.0.1:9/{number}/")));
    rig.run("crawl seeds.txt").expect(3);
    // Takes each and hands it back: whether it had been taken before, and whether it says why it is there.
    let seen = || {
        let read = amqp::with_channel(&rig, async |channel| {
            let mut seen = Vec::new();
            while let Some(letter) = channel.basic_get(&rig.queue("failed_urls"), Default::default()).await? {
                seen.push((
                    letter.redelivered,
                    letter.properties.headers().as_ref().is_some_and(|all| all.contains_key("x-death")),
                ));
            }
            Ok(seen)
        });
        read.unwrap()
    };
    rig.dead_letters(30);
    for line in ["failed list", "failed retry --all --dry-run", "failed discard --reason timeout", "audit"] {
        rig.ok(line);
    }
    assert_eq!(seen(), [(false, true); 30]);
    rig.dead_letters(30);
    rig.ok("failed discard --url /7/");
    assert_eq!(seen().into_iter().map(|(_, says_why)| says_why).collect::<Vec<_>>(), [true; 29]);
}

#[test]
fn copies_of_a_dead_letter_are_listed_once_and_discarded_together() {
    let rig = Rig::shared();
    rig.seeds((0..2100).map(|number| format!("http://127.0.0.1:9/{number}")));
    rig.run("crawl seeds.txt --log-level error").expect(3);
    rig.dead_letters(2100);
    let letters = amqp::take_all(&rig, "failed_urls");
    amqp::publish(&rig, "failed_urls", &[&letters[..], &letters[..150]].concat());
    assert_eq!(rig.ok("failed discard --reason private_address --json").json()["discarded"], 2100);
    assert_eq!(amqp::take_all(&rig, "failed_urls"), Vec::<String>::new());
}
