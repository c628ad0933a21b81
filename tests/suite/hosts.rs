//! The fleet is polite, judged from the site's own log.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use serde_json::json;

use crate::support::*;

fn fleet(rig: &Rig, size: usize, options: &str) -> Vec<Process> {
    (0..size).map(|_| rig.worker(&format!("--allow-private {options}"))).collect()
}

/// Enqueues `count` pages of host 0, and waits until the fleet has finished them.
pub(crate) fn crawl_one_host(rig: &Rig, site: &Site, count: usize, workers: usize, options: &str) -> Vec<Hit> {
    rig.seeds((0..count).map(|number| site.url(0, format!("/{number}"))));
    let workers = fleet(rig, workers, &format!("--until-done {options}"));
    rig.ok("enqueue seeds.txt");
    for worker in workers {
        worker.wait().because("finished");
    }
    site.hits()
}

/// The fewest and the most requests in any five seconds between the first request and the last.
pub(crate) fn in_five_seconds(hits: &[Hit]) -> (usize, usize) {
    let last = hits.last().unwrap().at;
    let starts = hits.iter().filter(|hit| hit.at + seconds(5.0) <= last);
    let counts: Vec<usize> = starts
        .map(|start| hits.iter().filter(|hit| hit.at >= start.at && hit.at < start.at + seconds(5.0)).count())
        .collect();
    let range = (*counts.iter().min().unwrap(), *counts.iter().max().unwrap());
    let mut timeline = vec![0; (last - hits[0].at).as_secs() as usize + 1];
    hits.iter().for_each(|hit| timeline[(hit.at.min(last) - hits[0].at).as_secs() as usize] += 1);
    println!("five seconds held {range:?} requests; second by second: {timeline:?}");
    range
}

pub(crate) fn most_at_once(hits: &[Hit]) -> usize {
    hits.iter()
        .map(|one| hits.iter().filter(|hit| hit.at <= one.at && hit.ended.unwrap() > one.at).count())
        .max()
        .unwrap()
}

#[test]
fn four_workers_hold_a_host_to_its_rate_and_keep_it_there() {
    let (rig, site) = (Rig::quiet(), Site::plain(1));
    let (fewest, most) = in_five_seconds(&crawl_one_host(&rig, &site, 400, 4, "--host-rate 20"));
    assert!(fewest >= 85 && most <= 105);
    site.saw_each_once(400);
}

#[test]
fn four_workers_hold_a_host_to_its_concurrency_and_keep_it_there() {
    let (rig, site) = (Rig::quiet(), Site::new(1, |_| Reply::page().after(0.2)));
    let hits = crawl_one_host(&rig, &site, 400, 4, "--host-rate 0 --host-concurrency 4");
    let (fewest, most) = in_five_seconds(&hits);
    assert!(fewest >= 85 && most <= 105);
    assert_eq!(most_at_once(&hits), 4);
}

#[test]
fn a_host_that_slows_down_is_still_kept_at_its_concurrency() {
    // While it is quick, more tasks are told to wait in memory than it can then serve before their patience ends.
    let (rig, requests) = (Rig::quiet(), AtomicUsize::new(0));
    let site = Site::new(1, move |_| Reply::page().after(if requests.fetch_add(1, SeqCst) < 60 { 0.02 } else { 0.2 }));
    let (fewest, _) = in_five_seconds(&crawl_one_host(&rig, &site, 400, 4, "--host-rate 0 --host-concurrency 4"));
    assert!(fewest >= 85);
    site.saw_each_once(400);
}

#[test]
fn eight_workers_hold_the_rate_of_a_hosts_own_table_on_every_redirect() {
    let rig = Rig::quiet();
    let site = Site::new(41, |hit| if hit.host > 0 { Reply::redirect(hit.url(0, &hit.path)) } else { Reply::page() });
    rig.write("leveret.toml", "host_rate = 0\n[hosts.\"127.0.0.1\"]\nrate = 10\nconcurrency = 2");
    let workers = fleet(&rig, 8, "--until-done");
    rig.seeds(site.urls(123));
    rig.ok("enqueue seeds.txt");
    for worker in workers {
        worker.wait().because("finished");
    }
    let hits: Vec<Hit> = site.hits().into_iter().filter(|hit| hit.host == 0).collect();
    assert!(in_five_seconds(&hits).1 <= 53 && most_at_once(&hits) <= 2);
    site.saw_each_once(123 + 120);
}

#[test]
fn a_slow_hosts_backlog_delays_no_other_yields_to_priority_and_follows_a_raised_rate() {
    let (rig, site) = (Rig::alone(), Site::plain(101));
    rig.write("leveret.toml", "[hosts.\"127.0.0.1\"]\nrate = 1");
    let slow = (0..20_000).map(|number| site.url(0, format!("/{number}")));
    rig.seeds(slow.chain((0..500).map(|number| site.url(1 + number % 100, format!("/{number}")))));
    rig.ok("enqueue seeds.txt");
    let (start, _workers) = (Instant::now(), fleet(&rig, 2, ""));
    until("the 500 are done", || site.pages().iter().filter(|hit| hit.host > 0).count() == 500);
    println!("the 500 took {:?}", start.elapsed());
    assert!(start.elapsed() < seconds(15.0));

    rig.ok(&format!("enqueue {} --priority 10", site.url(0, "/urgent")));
    let queued = Instant::now();
    until("the urgent one is fetched", || site.paths().contains(&"/urgent".to_owned()));
    println!("the urgent one took {:?}", queued.elapsed());
    assert!(queued.elapsed() < seconds(5.0));

    until("the rate of late is the host's", || rig.status()["bottleneck"]["host"] == "127.0.0.1");
    rig.ok("status").says("127.0.0.1 sets the time left").says("the rate in [hosts.\"127.0.0.1\"]");
    until("the urgent one has left the queue", || rig.ok("queue --json").json()["by_priority"][0]["priority"] == 0);
    let queue = rig.ok("queue --json").json();
    assert!(queue["by_host"][0]["backlog"].as_u64().unwrap() > 19_900, "{queue}");

    rig.write("leveret.toml", "[hosts.\"127.0.0.1\"]\nrate = 400");
    let raised = Instant::now();
    // At the old rate these would stay parked for half an hour.
    site.await_pages(500 + 3000);
    println!("3,000 more took {:?}", raised.elapsed());
    assert!(raised.elapsed() < seconds(60.0));
}

#[test]
fn a_host_that_answers_slowly_delays_no_other() {
    let (rig, site) =
        (Rig::alone(), Site::with_robots(2, |hit| Reply::page().after(if hit.host == 0 { 20.0 } else { 0.0 })));
    rig.seeds((0..10_010).map(|number| site.url(number / 10_000, format!("/{number}"))));
    rig.ok("enqueue seeds.txt");
    let (start, _worker) = (Instant::now(), rig.worker("--allow-private --host-rate 0"));
    site.await_pages(10);
    assert!(start.elapsed() < seconds(12.0) && site.pages().iter().all(|hit| hit.host == 1), "{:?}", start.elapsed());
}

#[test]
fn the_whole_fleet_honours_retry_after_up_to_its_cap() {
    let rig = Rig::quiet();
    let site = Site::new(1, |hit| match (hit.number(), hit.nth) {
        (3, 1) => Reply::status(429).header("Retry-After", 3),
        (12, 1) => Reply::status(503).header("Retry-After", "Fri, 01 Jan 2100 00:00:00 GMT"),
        _ => Reply::page(),
    });
    let hits = crawl_one_host(&rig, &site, 20, 3, "--host-rate 10 --host-concurrency 1 --max-retry-after 5s");
    for (path, pause) in [("/3", 3.0), ("/12", 5.0)] {
        let refused = hits.iter().position(|hit| hit.path == path).unwrap();
        assert!(hits[refused + 1].at - hits[refused].at >= seconds(pause - 0.05), "{path}");
    }
    assert_eq!(
        column(&rig.records(), "attempts").iter().filter(|attempts| *attempts == "1").count(),
        18,
        "waiting costs no attempt"
    );
}

#[test]
fn a_ban_slows_the_host_down_and_it_recovers() {
    let rig = Rig::quiet();
    let requests = AtomicUsize::new(1);
    let site = Site::new(1, move |_| match requests.fetch_add(1, SeqCst) {
        21 | 22 => Reply::status(403),
        _ => Reply::page(),
    });
    let hits = crawl_one_host(&rig, &site, 120, 1, "--host-rate 20 --host-concurrency 1 --retry-status 403");
    // At the full rate these six requests would take 0.3 s.
    assert!(hits[27].at - hits[21].at > seconds(0.5));
    let mut gaps: Vec<_> = hits[60..].windows(2).map(|pair| pair[1].at - pair[0].at).collect();
    gaps.sort();
    assert!(gaps[gaps.len() / 2] < seconds(0.08), "{gaps:?}");
    assert_eq!(rig.ok("export").lines().len(), 120);
}

#[test]
fn a_dead_hosts_tasks_are_dead_lettered_soon_after_the_give_up_time() {
    let (rig, port) = (Rig::alone(), free_port());
    rig.seeds((0..10_000).map(|number| format!("http://127.0.0.1:{port}/{number}")));
    rig.ok("enqueue seeds.txt");
    let start = Instant::now();
    rig.run("worker --allow-private --until-done --host-give-up 8s").expect(3).says("reason=finished");
    println!("it finished after {:?}", start.elapsed());
    assert!(start.elapsed() > seconds(8.0) && start.elapsed() < seconds(40.0));
    let letters = rig.dead_letters(10_000);
    assert!(letters.iter().all(|letter| letter["reason"] == "connect"));
    assert!(
        letters.iter().map(|letter| letter["attempts"].as_u64().unwrap()).sum::<u64>() < 20,
        "only real requests count"
    );
}

#[test]
fn robots_txt_is_obeyed_as_the_rfc_says() {
    let rig = Rig::shared();
    let text = |rules: &str| Reply::of("text/plain", rules);
    let site = Site::with_robots(7, move |hit| match (hit.host, hit.path.as_str()) {
        (0, "/robots.txt") => text("\u{feff}User-agent: *\nDisallow: /"),
        (1, "/robots.txt") => Reply::redirect(hit.url(2, "/rules-of-1.txt")),
        (2, "/rules-of-1.txt") => text("User-agent: Leveret\nDisallow: /\n\nUser-agent: *\nAllow: /"),
        (3, "/robots.txt") => Reply::status(503),
        (4, "/robots.txt") if hit.nth == 1 => Reply::status(503),
        (5, "/robots.txt") => text("User-agent: *\nCrawl-delay: 3"),
        (_, "/robots.txt") => Reply::status(404),
        (6, _) => Reply::redirect(hit.url(0, "/behind-a-redirect")),
        _ => Reply::page(),
    });
    rig.seeds(site.urls(7).into_iter().chain([site.url(5, "/again")]));
    rig.ok(&format!("crawl seeds.txt {FAST} --retries 1"));
    let mut records = rig.records();
    records.sort_by_key(|record| record["url"].to_string());
    let ends: Vec<_> =
        records.iter().map(|record| json!([record["outcome"], record["reason"], record["attempts"]])).collect();
    let (skipped, fetched) =
        (|attempts| json!(["skipped", "robots", attempts]), |attempts| json!(["fetched", null, attempts]));
    assert_eq!(
        ends,
        [
            skipped(0),
            skipped(0),
            fetched(1),
            json!(["failed", "http_503", 2]),
            fetched(2),
            fetched(1),
            fetched(1),
            skipped(1)
        ]
    );
    assert_eq!(sorted(site.paths()), ["/2", "/4", "/5", "/6", "/again", "/rules-of-1.txt"]);
    let delayed: Vec<Hit> = site.pages().into_iter().filter(|hit| hit.host == 5).collect();
    assert!(delayed[1].at - delayed[0].at > seconds(1.5));
}

#[test]
fn disallowed_urls_take_none_of_a_hosts_turns() {
    let rig = Rig::quiet();
    let site = Site::with_robots(1, |hit| match hit.path.as_str() {
        "/robots.txt" => Reply::of("text/plain", "User-agent: *\nDisallow: /no").after(0.3),
        _ => Reply::page(),
    });
    rig.seeds((0..250).map(|number| site.url(0, format!("/{}/{number}", if number % 10 == 9 { "yes" } else { "no" }))));
    rig.ok("enqueue seeds.txt");
    rig.ok("crawl --allow-private --host-rate 5");
    site.saw_each_once(25);
    // The allowed ones need 5 s, and all of them would need 50.
    let took = site.pages()[24].at - site.pages()[0].at;
    assert!(took < seconds(12.0), "{took:?}");
}

#[test]
fn private_addresses_are_refused_however_they_are_spelled_and_after_a_redirect() {
    let (rig, site) = (Rig::shared(), Site::new(2, |hit| Reply::redirect(hit.url(0, "/inside"))));
    let spellings = ["127.0.0.1", "127.1", "2130706433", "localhost", "[::ffff:127.0.0.1]"];
    rig.seeds(spellings.iter().zip(0..).map(|(host, number)| format!("http://{host}:{}/{number}", site.port)));
    rig.run("crawl seeds.txt").expect(3);
    for letter in rig.dead_letters(5) {
        assert!(
            letter["reason"] == "private_address" && letter["detail"].as_str().unwrap().contains("--allow-private"),
            "{letter}"
        );
    }
    assert!(site.hits().is_empty());
    rig.run(&format!("crawl {} --allow-private=127.0.0.2/32", site.url(1, "/outside"))).expect(3);
    assert_eq!(column(&rig.dead_letters(6), "reason"), ["private_address"; 6]);
    assert!(site.hits().iter().all(|hit| hit.host == 1) && site.paths() == ["/outside"]);
}
