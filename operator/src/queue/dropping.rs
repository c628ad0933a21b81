//! `leveret queue drop`: takes tasks out of the run, and keeps their links from coming back.
//!
//! It only leaves a rule in Redis. Workers end each such task as it reaches them, with a record like any other.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use leveret_common::Crawl;
use leveret_common::drops::Choice;
use leveret_common::progress::Snapshot;
use leveret_common::task::{Run, host_of};
use leveret_common::text::{counted, thousands};
use serde_json::json;

use super::sample::{Sample, total};
use super::{pattern_table, patterns};
use crate::show::Format;

const SAMPLE: u64 = 20_000;

#[derive(Clone, Debug, clap::Args)]
pub struct DropOptions {
    #[command(flatten)]
    choice: Choice,
    /// Only show what would be dropped
    #[arg(long)]
    dry_run: bool,
    /// Take back the drop with these very options; `redo` then fetches what it has skipped
    #[arg(long, conflicts_with = "dry_run")]
    undo: bool,
}

impl DropOptions {
    pub fn lacks_filter(&self) -> bool {
        self.choice == Choice::default()
    }
}

pub async fn drop_tasks(
    crawl: &Crawl,
    DropOptions { choice, dry_run, undo }: &DropOptions,
    format: Format,
) -> Result<()> {
    let snapshot = Snapshot::take(crawl).await?;
    ensure!(snapshot.survey.run != Run::default(), "the crawl has no run yet, so there is nothing to drop");
    if *undo {
        let had = crawl.store.set_drop(choice, &BTreeSet::new(), true).await?;
        ensure!(had, "this run has no drop {choice}; `leveret queue` lists those that it has");
        let text = || format!("Such tasks are taken again. `leveret redo {choice}` fetches those that were skipped.");
        return format.show(&json!({ "undone": true }), text);
    }
    let (sample, chooser) = (Sample::take(crawl, &snapshot, SAMPLE).await?, choice.compile()?);
    let hits: Vec<_> = sample.tasks.iter().filter(|task| chooser.takes(&task.url, &task.label)).collect();
    if !dry_run {
        crawl.store.set_drop(choice, &hits.iter().map(|task| host_of(&task.url)).collect(), false).await?;
    }
    let (matched, all, patterns) = (total(hits.iter().copied()), total(&sample.tasks), patterns::find(hits));
    let dropped = if *dry_run { 0 } else { matched };
    let answer = json!({ "matched": matched, "dropped": dropped, "exact": sample.is_whole, "dry_run": dry_run });
    format.show(&answer, || {
        let about = if sample.is_whole { "" } else { "about " };
        let what = format!("{about}{} of {} in the queues", thousands(matched), counted(all, "task"));
        let table = if patterns.is_empty() { String::new() } else { format!("\n{}", pattern_table(&patterns, all)) };
        let when =
            if snapshot.survey.workers.is_empty() { "Once a worker runs, they end" } else { "Within seconds they end" };
        match dry_run {
            true => format!("Would drop {what}.\n{table}"),
            false => format!(
                "Dropping {what}, and any such link for the rest of this run.\n{table}\n{when} as skipped, with no \
                 request; --undo takes this back. For later runs, put it in a [[follow]] rule's `deny`."
            ),
        }
    })
}
