//! Slots that pass from task to task in a worker keep the fleet's limits.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use crate::hosts::{crawl_one_host, in_five_seconds, most_at_once};
use crate::support::*;

#[test]
fn the_concurrency_holds_under_a_grant_and_when_a_second_worker_joins() {
    let (rig, site) = (Rig::quiet(), Site::new(1, |_| Reply::page().after(0.01)));
    rig.seeds((0..3000).map(|number| site.url(0, format!("/{number}"))));
    rig.ok("enqueue seeds.txt");
    let start = || rig.worker("--allow-private --host-rate 0 --prefetch 64 --until-done");
    let first = start();
    site.await_pages(300);
    let shares = [start(), first].map(|worker| {
        let log = worker.wait().because("finished").log;
        log.rsplit(" fetched=").next().unwrap().split(' ').next().unwrap().parse::<usize>().unwrap()
    });
    assert!(shares.iter().all(|share| *share >= 750), "each gets a fair share: {shares:?}");
    assert_eq!(most_at_once(&site.pages()), 4);
    site.saw_each_once(3000);
}

#[test]
fn a_pause_that_the_host_asks_for_ends_a_grant_at_once() {
    let (rig, requests) = (Rig::quiet(), AtomicUsize::new(0));
    let site = Site::new(1, move |_| match requests.fetch_add(1, SeqCst) {
        300 => Reply::status(429).header("Retry-After", 3),
        _ => Reply::page().after(0.005),
    });
    crawl_one_host(&rig, &site, 600, 1, "--host-rate 0 --retry-delay 1s");
    let hits = site.pages();
    let in_pause = hits[301..].iter().filter(|hit| hit.at < hits[300].at + seconds(2.9)).count();
    assert!(in_pause <= 8 && hits.len() == 601, "{in_pause} of {}", hits.len());
}

#[test]
fn twenty_workers_use_a_hosts_allowance_and_no_more() {
    let (rig, site) = (Rig::alone(), Site::plain(1));
    let hits = crawl_one_host(&rig, &site, 1000, 20, "--host-rate 40 --threads 1");
    // The first requests share the cores with the workers that are still starting.
    let (fewest, most) = in_five_seconds(&hits[200..]);
    let rate = 800.0 / (hits[1000].at - hits[200].at).as_secs_f64();
    println!("{rate:.2} a second");
    assert!((38.0..=40.2).contains(&rate) && most <= 205, "{rate} a second, {fewest} to {most} in five");
}
