//! Leveret as a service: idling, steering, feeding and the schedule.

use std::time::Instant;

use serde_json::json;

use crate::support::*;

#[test]
fn the_idle_clock_runs_only_while_the_whole_crawl_is_idle_and_a_task_resets_it() {
    let rig = Rig::shared();
    let site = Site::new(1, |hit| {
        if (hit.number(), hit.nth) == (1, 1) { Reply::status(429).header("Retry-After", 14) } else { Reply::page() }
    });
    let mut worker = rig.worker(&format!("{FAST} --idle-timeout 12s"));
    worker.await_log("idle for");
    rig.ok(&format!("enqueue {}", site.url(0, "/1")));
    worker.wait().because("idle_timeout").says("fetched=1");
    assert!(site.pages()[1].at.elapsed() >= seconds(12.0));
}

#[test]
fn max_requests_is_exact_and_leaves_the_rest_queued() {
    let (rig, site) = (Rig::shared(), Site::plain(5));
    rig.seeds(site.urls(300));
    rig.ok("enqueue seeds.txt");
    rig.ok(&format!("worker {FAST} --max-requests 37")).because("max_requests").says("fetched=37");
    site.saw_each_once(37);
    assert_eq!(json!([rig.status()["remaining"], rig.status()["finished"]]), json!([263, false]));
    rig.ok(&format!("crawl {FAST}"));
    site.saw_each_once(300);
}

#[test]
fn pause_resume_and_stop_reach_every_worker_within_two_seconds() {
    let (rig, site) = (Rig::quiet(), Site::plain(4));
    rig.seeds(site.urls(2000));
    rig.ok("enqueue seeds.txt");
    let mut workers: Vec<Process> = (0..2).map(|_| rig.worker("--allow-private --host-rate 10")).collect();
    site.await_pages(20);
    let order = |command, workers: &mut [Process], heard| {
        let given = (rig.ok(command), Instant::now()).1;
        workers.iter_mut().for_each(|worker| worker.await_log(heard));
        assert!(given.elapsed() < seconds(2.0), "{command}");
    };
    order("pause", &mut workers, "paused");
    until("they have handed their tasks back", || {
        rig.status()["workers"].as_array().unwrap().iter().all(|worker| worker["held"] == 0)
    });
    let before = site.page_count();
    workers.push(rig.worker("--allow-private"));
    until("the newcomer has paused", || column(rig.status()["workers"].as_array().unwrap(), "state") == ["paused"; 3]);
    assert_eq!(site.page_count(), before);
    order("resume", &mut workers, "resumed");
    site.await_pages(before + 20);
    order("stop", &mut workers, "reason=stopped");
    for worker in workers {
        worker.wait().because("stopped");
    }
    site.saw_each_once(site.page_count());
    rig.ok("worker --allow-private --max-requests 1").because("max_requests");
}

#[test]
fn feed_takes_lists_sets_and_sorted_sets_as_scrapy_redis_does() {
    let (rig, site) = (Rig::shared(), Site::plain(1));
    let url = |path: &str| site.url(0, path);
    let (get, post) = (
        json!({ "url": url("/get"), "q": "a b", "meta": { "k": 1 } }),
        json!({ "url": url("/post"), "method": "post", "q": "é" }),
    );
    rig.redis::<()>(&[
        "RPUSH",
        "as-list",
        &url("/twice"),
        "no url",
        &url("/twice"),
        &get.to_string(),
        &post.to_string(),
        "data:text/html,<title>Fixture</title>",
    ]);
    rig.redis::<()>(&["SADD", "as-set", &url("/twice"), &url("/member")]);
    rig.redis::<()>(&["ZADD", "as-zset", "1", &url("/low"), "9", &url("/high")]);
    rig.ok("feed as-list --idle-timeout 0").because("idle_timeout").says("enqueued=5");
    rig.ok("feed as-set --idle-timeout 0 --dedupe").says("duplicates=1");
    let feed = rig.spawn("feed as-zset");
    until("the keys are empty", || rig.redis::<u32>(&["EXISTS", "as-list", "as-set", "as-zset"]) == 0);
    feed.terminate().because("signal");
    rig.ok(&format!("crawl {FAST} --concurrency 1"));
    assert_eq!(site.paths(), ["/twice", "/twice", "/get?q=a+b", "/post", "/member", "/high", "/low"]);
    assert_eq!([&site.pages()[3].method, &site.pages()[3].body], ["POST", "q=%C3%A9"]);
    assert!(
        column(&rig.records(), "title").contains(&"Fixture".to_owned())
            && column(&rig.records(), "meta").contains(&"{\"k\":1}".to_owned())
    );
    assert_eq!(rig.dead_letters(1)[0]["url"], "no url");

    rig.redis::<()>(&["EVAL", "redis.call('ZADD', 'spider:requests', 0, '\\128\\4}\\148.')", "0"]);
    rig.run("feed spider:requests").expect(1).says("pickles");
    assert_eq!(rig.redis::<u32>(&["ZCARD", "spider:requests"]), 1);
}

#[test]
fn a_killed_feed_loses_no_entry() {
    let (rig, site) = (Rig::shared(), Site::plain(4));
    let urls = site.urls(5000);
    rig.redis::<()>(&["RPUSH", "killed"].into_iter().chain(urls.iter().map(String::as_str)).collect::<Vec<_>>());
    assert_eq!(Process::spawn(rig.command("feed killed").env("LEVERET_CRASH_AT", "fed")).wait().code, None);
    assert_eq!(rig.redis::<u32>(&["LLEN", "killed"]), 5000);
    let feed = rig.spawn("feed killed");
    until("it is under way", || rig.redis::<u32>(&["LLEN", "killed"]) < 5000);
    drop(feed);
    rig.ok("feed killed --idle-timeout 0");
    rig.ok(&format!("crawl {FAST}"));
    assert_eq!(column(&rig.records(), "url"), sorted(urls));
    assert!(site.page_count() <= 7000, "each kill repeats one batch at most");
}

#[test]
fn each_tick_fires_once_and_one_that_meets_an_unfinished_run_is_skipped() {
    let (rig, site) =
        (Rig::shared(), Site::new(1, |hit| if hit.nth == 1 { Reply::status(404) } else { Reply::page() }));
    rig.seeds(site.urls(1));
    rig.write(
        "runs.toml",
        "[[schedule]]\ncron = \"*/4 * * * * *\"\ntimezone = \"Asia/Shanghai\"\nenqueue = [\"seeds.txt\"]",
    );
    let beats = [(); 2].map(|()| rig.spawn("beat --config runs.toml"));
    let count = |text: &str| beats.iter().map(|beat| beat.log().matches(text).count()).sum::<usize>();
    until("a tick has fired, and a later one was skipped", || {
        count("fired") > 0 && count("skipped") > 0 && count("another copy") > 0
    });
    assert_eq!((count("fired"), &rig.status()["ready"]), (1, &json!(1)));
    drop(beats);

    rig.write("retries.toml", "[[schedule]]\ncron = \"* * * * * *\"\nretry_failed = { reason = \"http_404\" }");
    let (_worker, _beat) = (rig.worker(FAST), rig.spawn("beat --config retries.toml"));
    until("the dead letter was retried", || rig.status()["fetched"] == 1);
}
