//! Joins the fleet: the rules must be the same, and the host limits become the same.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use leveret_common::store::{Limits, Report};
use leveret_common::text::counted;
use leveret_common::{Crawl, unique_name};
use tracing::{info, warn};

use crate::plan::Plan;

pub(super) struct Member {
    pub id: String,
    /// This worker's rules, as Redis keeps them.
    pub rules: String,
    pub limits: Limits,
    /// The last `leveret stop` before it joined, which is not meant for it.
    pub stop: u64,
}

pub(super) async fn join(plan: &Plan, crawl: &Crawl) -> Result<Member> {
    let (options, rules) = (&plan.options, serde_json::to_string(&plan.rules)?);
    let report = Report { id: unique_name(), state: "connecting".to_owned(), ..Report::default() };
    let beats = || async { crawl.store.survey().await.map(|survey| survey.workers) };
    let (start, mut first) = (Instant::now(), None);
    let joined = loop {
        let joined = crawl.store.join(&report, options.lease_time, &rules, options.change_rules).await?;
        if !joined.refused {
            break joined;
        }
        // A worker that was just killed counts as alive for a few seconds. One that reports again really is.
        let now = beats().await?;
        let first: &Vec<Report> = first.get_or_insert_with(|| now.clone());
        let reported = |worker: &Report| !first.iter().any(|then| then.id == worker.id && then.beat == worker.beat);
        if now.iter().any(reported) || start.elapsed() > Duration::from_secs(20) {
            bail!(
                "this worker differs from the live fleet ({}) in its {}; give it the same settings file and options, \
                 or pass --change-rules if the change is meant",
                counted(joined.fleet, "worker"),
                differences(&plan.rules, joined.rules.as_deref())
            );
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    };
    if joined.rules.as_ref().is_some_and(|old| *old != rules) && (joined.within_run || joined.fleet > 0) {
        let changed = differences(&plan.rules, joined.rules.as_deref());
        warn!(
            "the rules change within this run ({changed}); pages that are done keep the links and items that they gave"
        );
    }
    let fleet = Limits::from_json(joined.limits.as_deref().filter(|_| joined.fleet > 0));
    let limits = plan.limits.limits.over(&fleet);
    if joined.fleet > 0 && limits != fleet {
        warn!("this worker's host limits now hold for the whole fleet");
    } else if limits != plan.limits.limits {
        info!("taking over the live fleet's host limits");
    }
    crawl.store.set_limits(&limits).await?;
    Ok(Member { id: report.id, rules, limits, stop: joined.stop })
}

fn differences(own: &BTreeMap<String, String>, fleet: Option<&str>) -> String {
    let fleet: BTreeMap<String, String> = serde_json::from_str(fleet.unwrap_or_default()).unwrap_or_default();
    let names = own.iter().filter(|(name, digest)| fleet.get(*name) != Some(digest)).map(|(name, _)| name.as_str());
    names.collect::<Vec<_>>().join(", ")
}
