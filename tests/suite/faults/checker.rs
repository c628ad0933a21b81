//! Compares the site's log, the results and `failed_urls` with what the promises say.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use super::harm::{Crawl, Fault, HOSTS, PREFETCH, WORKERS, is_flaky, is_gone, links};
use crate::support::*;

#[derive(Debug, Default)]
pub(super) struct Findings {
    pub urls: usize,
    pub lost: usize,
    /// For each fault, the pages that were fetched again because of it.
    pub repeats: Vec<(Fault, usize)>,
    pub violations: Vec<String>,
}

/// The URLs that should have been fetched, and those that should be dead letters.
fn expected(crawl: &Crawl) -> (BTreeSet<String>, BTreeSet<String>) {
    let end = crawl.extent.lock().unwrap().end;
    let (mut reached, mut next) = (BTreeSet::from([0]), vec![0]);
    while let Some(page) = next.pop() {
        next.extend(links(page, end).filter(|link| !is_gone(page) && reached.insert(*link)));
    }
    let urls = |gone| {
        reached
            .iter()
            .filter(move |page| is_gone(**page) == gone)
            .map(|page| crawl.site.url(page % HOSTS, format!("/page/{page}")))
    };
    (urls(false).chain(crawl.seeds.clone()).collect(), urls(true).collect())
}

pub(super) fn check(crawl: &Crawl) -> Findings {
    let (rig, (good, gone)) = (&crawl.rig, expected(crawl));
    let folders =
        std::fs::read_dir(rig.path("")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let folders: Vec<String> = folders.filter(|name| name == "results" || name.starts_with("moved")).collect();
    let urls = |line: &str| column(&rig.run(line).lines(), "url").into_iter().collect::<BTreeSet<_>>();
    let fetched = urls(&format!("export {}", folders.join(" ")));
    // A dead letter that was between two queues when the broker died arrives up to ten seconds after its start.
    let (start, mut failed) = (Instant::now(), BTreeSet::new());
    until("the dead letters have had time to arrive", || {
        failed = urls("failed list --json");
        failed.is_superset(&gone) || start.elapsed() > seconds(30.0)
    });

    let lost: Vec<&String> = good.difference(&fetched).chain(gone.difference(&failed)).collect();
    let mut findings = Findings { urls: good.len() + gone.len(), lost: lost.len(), ..Findings::default() };
    findings.violations.extend(lost.iter().take(5).map(|url| format!("lost {url}")));
    findings.violations.extend(failed.difference(&gone).map(|url| format!("wrongly dead-lettered {url}")));
    let hits = crawl.site.pages();
    let late = hits.iter().filter(|hit| Some(hit.at) > crawl.finished);
    findings.violations.extend(late.map(|hit| format!("finished before {} was fetched", hit.path)).take(5));
    blame_repeats(crawl, &hits, &mut findings);
    findings
}

/// A page may be fetched again if Redis was wiped since, or if it was in flight when some other fault struck.
fn blame_repeats(crawl: &Crawl, hits: &[Hit], findings: &mut Findings) {
    findings.repeats = crawl.suffered.iter().map(|(fault, ..)| (*fault, 0)).collect();
    let mut earlier = HashMap::new();
    for hit in hits {
        let Some(before) = earlier.insert(&hit.path, hit.at) else { continue };
        if hit.nth == 2 && is_flaky(hit.number()) && hit.path.starts_with("/page/") {
            continue;
        }
        // A task that was claimed before a fault may be sent just after it.
        let spans = |(_, start, end): &(Fault, Instant, Instant)| *start <= hit.at && *end + seconds(3.0) >= before;
        let wipe = crawl.suffered.iter().rposition(|fault| fault.0 == Fault::WipeRedis && spans(fault));
        let nearest = || {
            crawl
                .suffered
                .iter()
                .enumerate()
                .filter(|(_, fault)| spans(fault))
                .min_by_key(|(_, fault)| fault.1.max(before) - fault.1.min(before))
        };
        match wipe.or_else(|| nearest().map(|(index, _)| index)) {
            Some(index) => findings.repeats[index].1 += 1,
            None => findings.violations.push(format!("{} was fetched again with no fault", hit.path)),
        }
    }
    let too_many =
        findings.repeats.iter().filter(|(fault, repeats)| *fault != Fault::WipeRedis && *repeats > WORKERS * PREFETCH);
    findings
        .violations
        .extend(too_many.map(|(fault, repeats)| format!("{fault:?} repeated {repeats} pages")).collect::<Vec<_>>());
}
