//! `leveret queue drop`: takes tasks out of the run, and keeps their links from coming back.
//!
//! It only gives a standing order. Workers end each such task as it reaches them, with a record like any other.

use anyhow::{Result, ensure};
use leveret_common::drops::Choice;
use leveret_common::orders::{self, Order};
use leveret_common::progress::Snapshot;
use leveret_common::task::{Run, host_of};
use leveret_common::text::{counted, thousands};
use leveret_common::{Crawl, waiting};
use serde_json::json;

use super::sample::{parsed, total};
use super::{pattern_table, patterns};
use crate::show::Format;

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
        orders::restore(crawl).await?;
        let standing = Order::drop(snapshot.survey.run, choice, false);
        let had = orders::all(crawl)
            .await?
            .iter()
            .any(|order| (&order.name, &order.value) == (&standing.name, &standing.value));
        ensure!(had, "this run has no drop {choice}; `leveret queue` lists those that it has");
        orders::give(crawl, Order::drop(snapshot.survey.run, choice, true)).await?;
        let text = || format!("Such tasks are taken again. `leveret redo {choice}` fetches those that were skipped.");
        return format.show(&json!({ "undone": true }), text);
    }
    let (sample, chooser) = (waiting::sample(crawl, &snapshot).await?, choice.compile()?);
    let tasks = parsed(&sample);
    let hits: Vec<_> = tasks.iter().filter(|task| chooser.takes(&task.url, &task.label)).collect();
    if !dry_run {
        orders::give(crawl, Order::drop(snapshot.survey.run, choice, false)).await?;
        crawl.store.line_up_afresh(&hits.iter().map(|task| host_of(&task.url)).collect()).await?;
    }
    let (matched, all, patterns) = (total(hits.iter().copied()), total(&tasks), patterns::find(hits));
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
