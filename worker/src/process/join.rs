//! Joins the fleet: the rules must be the same, and the host limits become the same.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use leveret_common::Crawl;
use leveret_common::progress::REPORT_TIME;
use leveret_common::retry::Trouble;
use leveret_common::store::{Join, Limits, Report};
use leveret_common::text::counted;
use tracing::{info, warn};

use crate::plan::Plan;
use crate::spec::{Parts, RULES};

pub(super) struct Member {
    pub id: String,
    /// In milliseconds.
    pub lease_time: u64,
    /// This worker's `Spec`, as Redis keeps them.
    pub rules: String,
    pub limits: Limits,
    /// The last `leveret stop` before it joined, which is not meant for it.
    pub stop: u64,
}

fn newcomer(id: String) -> Report {
    Report { id, state: "connecting".to_owned(), waiting_for: Trouble::all(), ..Report::default() }
}

/// Lets `status` show what keeps a worker from joining.
pub(super) async fn announce(crawl: &Crawl, id: &str) -> Infallible {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let report = newcomer(id.to_owned());
        if !report.waiting_for.is_empty() {
            // The checks that it runs beside meet any error too.
            let _ = crawl.store.announce(&report, Duration::from_secs(3)).await;
        }
    }
}

pub(super) async fn join(plan: &Plan, crawl: &Crawl, id: String) -> Result<Member> {
    let (options, rules) = (&plan.options, plan.spec.to_json());
    let differences = |fleet: &Option<String>| {
        fleet.as_deref().map(|fleet| plan.spec.differences(&Parts::from_json(fleet)).join(", ")).unwrap_or_default()
    };
    if plan.resumes_blindly && !options.change_rules {
        refuse_to_forget(plan, crawl).await?;
    }
    let report = newcomer(id);
    let (lease_time, has_max_depth) = (options.lease_time.as_millis() as u64, options.page.spec.max_depth.is_some());
    let mut join = Join { report: &report, lease_time, rules: &rules, change: options.change_rules, has_max_depth };
    let mut joined = crawl.store.join(&join).await?;
    let own = &plan.limits.limits;
    let differs = joined.refused || joined.rules.as_ref() != Some(&rules) || joined.limits != Some(own.to_json());
    let fleet = if joined.fleet > 0 && differs { live_fleet(crawl, &report.id).await? } else { None };
    if joined.refused && fleet.is_some() {
        bail!(
            "this worker differs from the live fleet ({}) in its {}; give it the same settings file and options, or \
             pass --change-rules if the change is meant",
            counted(joined.fleet, "worker"),
            differences(&joined.rules)
        );
    } else if joined.refused {
        join.change = true;
        joined = crawl.store.join(&join).await?;
    }
    let changed = differences(&joined.rules);
    if !changed.is_empty() && (joined.within_run || fleet.is_some()) {
        warn!(
            "the rules change within this run ({changed}); pages that are done keep the links and items that they gave"
        );
    }
    let limits = fleet.as_ref().map_or_else(|| own.clone(), |fleet| own.over(fleet));
    if fleet.as_ref().is_some_and(|fleet| *fleet != limits) {
        warn!("this worker's host limits now hold for the whole fleet");
    } else if limits != *own {
        info!("taking over the live fleet's host limits");
    }
    if differs {
        crawl.store.set_limits(&limits).await?;
    }
    Ok(Member { id: report.id, lease_time, rules, limits, stop: joined.stop })
}

/// A run that went on without a rule which it began with would end early, and look finished.
async fn refuse_to_forget(plan: &Plan, crawl: &Crawl) -> Result<()> {
    let survey = crawl.store.survey().await?;
    let is_under_way = survey.total_open() > 0 && survey.fetched + survey.skipped + survey.failed > 0;
    let Some(rules) = survey.rules.filter(|_| is_under_way) else { return Ok(()) };
    let fleet = Parts::from_json(&rules);
    let mut forgotten = plan.spec.differences(&fleet);
    forgotten.retain(|name| if *name == RULES { !plan.scraper.rules.follows() } else { !plan.spec.has(name) });
    ensure!(
        forgotten.is_empty(),
        "the run of {} has other {} than this command, and its settings are not kept in this folder; resume where it \
         began, or give the same settings file and options, or pass --change-rules if the change is meant",
        survey.run,
        forgotten.join(", ")
    );
    Ok(())
}

/// The fleet's limits, if another worker reports while this one waits. One that was just killed is still listed.
async fn live_fleet(crawl: &Crawl, own: &str) -> Result<Option<Limits>> {
    let (start, first) = (Instant::now(), crawl.store.survey().await?.workers);
    while start.elapsed() < REPORT_TIME {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let survey = crawl.store.survey().await?;
        let is_news = |now: &Report| !first.iter().any(|then| then.id == now.id && then.beat == now.beat);
        if survey.workers.iter().any(|worker| worker.id != own && worker.beat > 0 && is_news(worker)) {
            return Ok(Some(Limits::from_json(survey.limits.as_deref())));
        }
    }
    Ok(None)
}
