//! `leveret runs`: the runs that the results hold.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use chrono::{DateTime, SecondsFormat};
use leveret_common::fingerprint::Fingerprint;
use leveret_common::record::Outcome;
use leveret_common::task::Run;
use leveret_common::text::{rough_time, thousands};
use leveret_stored::{Head, Sources, scan};
use serde::Serialize;

use crate::show::{Format, json, say, table};

/// Each task counts once, by its newest record.
#[derive(Default, Serialize)]
struct Counts {
    run: String,
    name: String,
    fetched: u64,
    skipped: u64,
    failed: u64,
    items: u64,
    last_record_at: String,
    #[serde(skip)]
    took: u64,
}

/// When each task last ended, how, and with how many items.
type Tasks = HashMap<Fingerprint, (i64, Outcome, u64)>;

/// With a `name`, only that crawl's. Returns whether every line could be read.
pub async fn runs(sources: &[String], name: Option<&str>, format: Format) -> Result<bool> {
    let (sources, mut runs) = (Sources::gather(sources).await?, BTreeMap::<(Run, String), Tasks>::new());
    let note = |head: Head, _: &[u8]| {
        if name.is_none_or(|name| head.crawl == name || head.crawl.is_empty()) {
            let ended = (head.visit.fetched_at, head.visit.ending.outcome(), head.visit.items);
            let newest = runs.entry((head.visit.run, head.crawl)).or_default().entry(head.id).or_insert(ended);
            *newest = std::cmp::max_by_key(*newest, ended, |(at, ..)| *at);
        }
        Ok(())
    };
    let damaged = tokio::task::block_in_place(|| scan(&sources, note))?;
    let runs: Vec<Counts> = runs.into_iter().map(|((run, name), tasks)| Counts::of(run, name, &tasks)).collect();
    if format == Format::Json {
        runs.iter().try_for_each(|run| say(&json(run)?).map(drop))?;
    } else if runs.is_empty() {
        say("These sources hold no records.")?;
    } else {
        let has_names = runs.iter().any(|run| !run.name.is_empty());
        let rows = runs.into_iter().map(|run| {
            let [fetched, skipped, failed, items] = [run.fetched, run.skipped, run.failed, run.items].map(thousands);
            [run.run, fetched, skipped, failed, items, rough_time(run.took), run.name]
        });
        say(&table(
            ["run", ">fetched", ">skipped", ">failed", ">items", ">took", if has_names { "crawl" } else { "" }],
            rows,
        ))?;
    }
    Ok(damaged == 0)
}

impl Counts {
    fn of(run: Run, name: String, tasks: &Tasks) -> Self {
        let count = |wanted| tasks.values().filter(|(_, outcome, _)| *outcome == wanted).count() as u64;
        let last =
            tasks.values().map(|(at, ..)| *at).max().and_then(DateTime::from_timestamp_micros).unwrap_or_default();
        Self {
            run: run.to_string(),
            name,
            fetched: count(Outcome::Fetched),
            skipped: count(Outcome::Skipped),
            failed: count(Outcome::Failed),
            items: tasks.values().map(|(.., items)| items).sum(),
            last_record_at: last.to_rfc3339_opts(SecondsFormat::Secs, true),
            took: (last.timestamp() - run.0).max(0) as u64,
        }
    }
}
