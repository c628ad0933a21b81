//! Compares the site's log, the results and `failed_urls` with what the promises say.

use serde_json::Value;
use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use super::harm::{Crawl, Fault, PREFETCH, WORKERS};
use super::reader::Reader;
use super::site::{HOSTS, detours, has_news, is_flaky, is_gone, links, links_to_healing};
use crate::support::*;

/// The task that gives a spider's start requests, and is skipped.
const START: &str = "data:,start";

#[derive(Debug, Default)]
pub(super) struct Findings {
    pub urls: usize,
    pub lost: usize,
    /// For each fault, the pages that were fetched again because of it.
    pub repeats: Vec<(Fault, usize)>,
    pub violations: Vec<String>,
}

/// The URLs that should have been fetched, those that should be dead letters, and those that may be either.
fn expected(crawl: &Crawl) -> [BTreeSet<String>; 3] {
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
    let foreign = |first| crawl.foreign.iter().skip(first).step_by(2).cloned();
    let healing = reached.iter().filter(|page| links_to_healing(**page) && !is_gone(**page));
    let linking = reached.iter().filter(|page| !is_gone(**page));
    // Under a spider, each hop of a redirect is a task of its own.
    let hops = |page: usize| {
        let targets = detours(page).filter(|_| crawl.reader == Reader::Spider).map(move |_| format!("/target/{page}"));
        let news = ["latest", "post"].into_iter().filter(move |_| has_news(page) && crawl.reader != Reader::Spider);
        detours(page)
            .chain(targets)
            .chain(news.map(move |name| format!("/{name}/{page}")))
            .map(move |path| crawl.site.url(page % HOSTS, path))
    };
    let start = (crawl.reader == Reader::Spider).then(|| START.to_owned());
    let detours = linking.copied().flat_map(hops);
    [
        urls(false).chain(detours).chain(crawl.seeds.clone()).chain(foreign(0)).chain(start).collect(),
        urls(true).chain(foreign(1)).collect(),
        healing.map(|page| crawl.site.url(page % HOSTS, format!("/healing/{page}"))).collect(),
    ]
}

pub(super) fn check(crawl: &Crawl) -> Findings {
    let (rig, [good, gone, healing]) = (&crawl.rig, expected(crawl));
    let folders =
        std::fs::read_dir(rig.path("")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let folders: Vec<String> = folders.filter(|name| name == "results" || name.starts_with("moved")).collect();
    let urls = |line: &str| column(&rig.run(line).lines(), "url").into_iter().collect::<BTreeSet<_>>();
    let mut records = rig.run(&format!("export --outcome all {}", folders.join(" "))).lines();
    records.retain(|record| record["outcome"] != "failed");
    let fetched: BTreeSet<String> = column(&records, "url").into_iter().collect();
    let (pages, duplicates): (Vec<_>, Vec<_>) = records.into_iter().partition(|record| record["outcome"] == "fetched");
    let targets: BTreeSet<String> = column(&pages, "final_url").into_iter().collect();
    // A dead letter that was between two queues when the broker died arrives up to ten seconds after its start.
    let (start, mut failed) = (Instant::now(), BTreeSet::new());
    until("the dead letters have had time to arrive", || {
        failed = urls("failed list --json");
        failed.is_superset(&gone) && healing.difference(&fetched).all(|url| failed.contains(url))
            || start.elapsed() > seconds(30.0)
    });

    let why = |url: &String| {
        let letters = rig.run("failed list --json").lines();
        letters.iter().filter(|letter| letter["url"] == *url).map(Value::to_string).collect::<String>()
    };
    let ended: BTreeSet<String> = fetched.union(&failed).cloned().collect();
    let lost: Vec<&String> =
        good.difference(&fetched).chain(gone.difference(&failed)).chain(healing.difference(&ended)).collect();
    let mut findings =
        Findings { urls: good.len() + gone.len() + healing.len(), lost: lost.len(), ..Findings::default() };
    findings.violations.extend(lost.iter().take(5).map(|url| format!("lost {url}")));
    findings.violations.extend(
        failed
            .difference(&gone)
            .filter(|url| !healing.contains(*url))
            .map(|url| format!("wrongly dead-lettered {url}: {}", why(url))),
    );
    let is_right = |page: &&Value| {
        let (url, item) = (page["url"].as_str().unwrap(), &page["items"][0]);
        let leads_here = |href: &str| {
            url.ends_with(&href.replace("/via/a/", "/target/").replace("/via/b/", "/target/")) || url.ends_with(href)
        };
        let has_item = (item["is_page"] == true || page["bytes"] == 0)
            && (page["depth"] == 0 || item["led_by"].as_str().is_some_and(leads_here));
        has_item || page["status"] == 302 && crawl.reader == Reader::Spider
    };
    findings
        .violations
        .extend(pages.iter().filter(|page| !is_right(page)).take(5).map(|page| format!("a wrong item in {page}")));
    let orphans =
        column(&duplicates, "final_url").into_iter().filter(|target| !targets.contains(target) && target != START);
    findings.violations.extend(orphans.map(|target| format!("skipped for {target}, which no task has fetched")));
    let counted =
        [findings.urls, fetched.len(), ended.len() - fetched.len(), 0, findings.lost].map(|count| count as u64);
    let audited = rig.audit(&folders.join(" "));
    findings
        .violations
        .extend((audited != counted).then(|| format!("audit says {audited:?}, and the checker {counted:?}")));
    let (mut hits, door) = (crawl.site.pages(), crawl.door.lock().unwrap());
    hits.retain(|hit| !["/login", "/home"].contains(&hit.path.as_str()) && !door.turned_away.contains(&hit.at));
    let late = hits.iter().filter(|hit| Some(hit.at) > crawl.finished);
    findings.violations.extend(late.map(|hit| format!("finished before {} was fetched", hit.path)).take(5));
    blame_repeats(crawl, &hits, &mut findings);
    findings
}

/// A page may be fetched again if Redis went back in time since, if it had failed and was retried, or if it
/// was in flight when some other fault struck.
fn blame_repeats(crawl: &Crawl, hits: &[Hit], findings: &mut Findings) {
    findings.repeats = crawl.suffered.iter().map(|(fault, ..)| (*fault, 0)).collect();
    let mut earlier = HashMap::new();
    for hit in hits {
        let Some(mut before) = earlier.insert(&hit.path, hit.at) else { continue };
        if hit.path.starts_with("/target/") {
            // It was claimed when a redirect first led to it, and Redis may have lost that claim since.
            let ways = hits.iter().filter(|way| way.path.starts_with("/via/") && way.number() == hit.number());
            before = ways.map(|way| way.at).fold(before, Instant::min);
        }
        let is_news = hit.path.starts_with("/latest/") || hit.path.starts_with("/post/");
        if hit.nth == 2 && (is_news || is_flaky(hit.number()) && hit.path.starts_with("/page/")) {
            continue;
        }
        // A task that was claimed before a fault may be sent just after it.
        let spans = |(_, start, end): &(Fault, Instant, Instant)| *start <= hit.at && *end + seconds(3.0) >= before;
        let had_failed = !hit.path.starts_with("/page/") || is_gone(hit.number());
        let explains = |fault: Fault| is_unbounded(fault) && (fault != Fault::RetryFailed || had_failed);
        let wipe = crawl.suffered.iter().rposition(|fault| explains(fault.0) && spans(fault));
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
        findings.repeats.iter().filter(|(fault, repeats)| !is_unbounded(*fault) && *repeats > WORKERS * PREFETCH);
    findings
        .violations
        .extend(too_many.map(|(fault, repeats)| format!("{fault:?} repeated {repeats} pages")).collect::<Vec<_>>());
}

fn is_unbounded(fault: Fault) -> bool {
    matches!(fault, Fault::WipeRedis | Fault::RestoreRedis | Fault::FailOver | Fault::RetryFailed)
}
