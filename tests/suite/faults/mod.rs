//! Seeded faults during a link-following crawl. `harm` does them, and `checker` judges what is left.

mod checker;
mod harm;
mod reader;
mod site;

use std::collections::BTreeMap;

use checker::Findings;
use harm::{Crawl, FAULTS, Fault};
use reader::Reader;

use crate::support::python;

/// Runs one crawl with `faults` in it, and judges it.
fn crawl_through(faults: &[Fault], seed: u64, on_cluster: bool, reader: Reader) -> Findings {
    let mut crawl = Crawl::start(seed, on_cluster, reader, faults.contains(&Fault::KillBeat));
    faults.iter().for_each(|fault| crawl.suffer(*fault));
    crawl.finish();
    checker::check(&crawl)
}

#[test]
fn short_run_with_every_fault_once() {
    let mut faults = FAULTS;
    fastrand::Rng::with_seed(1).shuffle(&mut faults);
    assert_eq!(crawl_through(&faults, 1, false, Reader::Rules).violations, Vec::<String>::new());
}

#[test]
fn short_run_on_a_redis_cluster() {
    let faults = [Fault::FailOver, Fault::KillWorker, Fault::WipeRedis, Fault::RetryFailed, Fault::FailOver];
    assert_eq!(crawl_through(&faults, 3, true, Reader::Rules).violations, Vec::<String>::new());
}

fn short_run_in_python(reader: Reader) {
    use Fault::*;
    let Some(_) = python() else { return };
    let faults = [KillChildren, KillWorker, ForeignTasks, WipeRedis, KillBroker, EndSessions, RetryFailed];
    assert_eq!(crawl_through(&faults, 4, false, reader).violations, Vec::<String>::new());
}

#[test]
fn short_run_with_a_python_parser() {
    short_run_in_python(Reader::Python);
}

#[test]
fn short_run_with_a_scrapy_spider() {
    short_run_in_python(Reader::Spider);
}

#[test]
fn the_checker_reports_a_loss_when_the_ack_comes_before_the_sync() {
    let mut crawl = Crawl::start(2, false, Reader::Rules, false);
    crawl.suffer(Fault::KillWorker);
    crawl.finish();
    // That mistake leaves tasks that were acked, and a file that lacks their records.
    let files = std::fs::read_dir(crawl.rig.path("results")).unwrap().map(|file| file.unwrap().path());
    std::fs::write(files.max_by_key(|file| file.metadata().unwrap().len()).unwrap(), "").unwrap();
    let findings = checker::check(&crawl);
    assert!(findings.lost > 0 && findings.violations.iter().any(|one| one.starts_with("lost")), "{findings:?}");
    assert!(!findings.violations.iter().any(|one| one.starts_with("audit")), "audit must find the same: {findings:?}");
}

#[test]
#[ignore = "takes minutes; scripts/test --faults runs it"]
fn long_run() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (count, seed) = (number("FAULTS", 200), number("FAULT_SEED", 1));
    println!("{count} faults, seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let faults: Vec<Fault> = (0..count).map(|_| FAULTS[random.usize(..FAULTS.len())]).collect();
    let (mut urls, mut by_fault) = (0, BTreeMap::<Fault, (usize, usize, usize)>::new());
    // Most of a fault is waiting, so several crawls share them at a time, each with services of its own.
    let crawls: Vec<Findings> = std::thread::scope(|scope| {
        let start = |(number, faults): (usize, _)| {
            let (on_cluster, reader) = (number % 2 == 1, [Reader::Rules, Reader::Python, Reader::Spider][number % 3]);
            let seed = random.u64(..);
            scope.spawn(move || {
                let findings = crawl_through(faults, seed, on_cluster, reader);
                println!(
                    "{} faults, {} URLs, {} lost, {reader:?}, on a Redis Cluster: {on_cluster} {:?}",
                    faults.len(),
                    findings.urls,
                    findings.lost,
                    findings.violations
                );
                findings
            })
        };
        let crawls: Vec<_> = faults.chunks(faults.len().div_ceil(4).min(50)).enumerate().map(start).collect();
        crawls.into_iter().map(|crawl| crawl.join().unwrap()).collect()
    });
    for findings in crawls {
        assert_eq!(findings.violations, Vec::<String>::new());
        urls += findings.urls;
        for (fault, repeats) in findings.repeats {
            let (times, total, most) = by_fault.entry(fault).or_default();
            (*times, *total, *most) = (*times + 1, *total + repeats, repeats.max(*most));
        }
    }
    println!("{urls} URLs, none lost\nfault: times, repeats in all, most repeats of one");
    by_fault.iter().for_each(|(fault, figures)| println!("{fault:?}: {figures:?}"));
}
