//! `leveret audit`: sets the ledger beside the results and `failed_urls`, task by task.

use std::collections::HashMap;

use anyhow::Result;
use leveret_common::store::{LedgerEntry, LedgerKey, TaskState};
use leveret_common::task::Run;
use leveret_common::text::{counted, thousands};
use leveret_common::{Crawl, losses};
use leveret_stored::{Head, Sources, scan};
use serde::Serialize;

use crate::show::{Format, labelled};

#[derive(Serialize)]
struct Audit {
    run: Option<String>,
    /// The sum of the next five.
    tasks: u64,
    in_results: u64,
    in_failed_urls: u64,
    /// Dead letters that an operator has removed.
    discarded: u64,
    unfinished: u64,
    /// The sum of the next three.
    missing: u64,
    missing_records: u64,
    missing_dead_letters: u64,
    missing_from_queues: u64,
    /// Redis has lost data in this run, so the ledger may lack tasks.
    ledger_is_partial: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    /// The ledger says this, and nothing bears it out so far.
    Claimed(TaskState),
    InResults,
    InFailedUrls,
    Discarded,
}

/// Returns whether nothing is missing.
pub async fn audit(crawl: &Crawl, sources: &[String], format: Format) -> Result<bool> {
    let audit = Audit::take(crawl, sources).await?;
    format.show(&audit, || audit.text())?;
    Ok(audit.missing == 0)
}

impl Audit {
    /// The ledger is read first. What it has as done was stored before, so workers may go on meanwhile.
    async fn take(crawl: &Crawl, sources: &[String]) -> Result<Self> {
        let survey = crawl.store.survey().await?;
        let (mut fates, mut failed) = (HashMap::<LedgerKey, Fate>::new(), Vec::new());
        let note = |entry: LedgerEntry| {
            fates.insert(entry.key, Fate::Claimed(entry.state));
            failed.extend(entry.token.map(|token| (entry.key, token)));
        };
        crawl.store.each_entry(survey.run, note).await?;

        let letters = losses::find_letters(crawl, &survey, &failed).await?;
        fates.extend(letters.discarded.into_iter().map(|key| (key, Fate::Discarded)));
        for (key, is_of_this_run) in letters.present {
            if is_of_this_run || fates.get(&key) == Some(&Fate::Claimed(TaskState::Failed)) {
                fates.insert(key, Fate::InFailedUrls);
            }
        }
        // Before the first worker there is no folder of results.
        if survey.fetched + survey.skipped > 0 || survey.forgot {
            let sources = Sources::gather(sources).await?;
            let note = |head: Head, _: &[u8]| {
                let is_ours = head.visit.run == survey.run && (head.crawl.is_empty() || head.crawl == *crawl.name);
                if is_ours && !head.visit.ending.is_failure() {
                    fates.insert(head.forced_id.unwrap_or(head.id).into(), Fate::InResults);
                }
                Ok(())
            };
            tokio::task::block_in_place(|| scan(&sources, note))?;
        }

        let count = |fate: Fate| fates.values().filter(|other| **other == fate).count() as u64;
        let queued = count(Fate::Claimed(TaskState::Queued));
        let unfinished =
            if queued == 0 { 0 } else { losses::count_in_sight(crawl, &survey).await?.unwrap_or(queued).min(queued) };
        let mut audit = Self {
            run: (survey.run != Run::default()).then(|| survey.run.to_string()),
            tasks: fates.len() as u64,
            in_results: count(Fate::InResults),
            in_failed_urls: count(Fate::InFailedUrls),
            discarded: count(Fate::Discarded),
            unfinished,
            missing: 0,
            missing_records: count(Fate::Claimed(TaskState::Done)),
            missing_dead_letters: count(Fate::Claimed(TaskState::Failed)),
            missing_from_queues: count(Fate::Claimed(TaskState::Missing)) + queued - unfinished,
            ledger_is_partial: survey.forgot,
        };
        audit.missing = audit.missing_records + audit.missing_dead_letters + audit.missing_from_queues;
        Ok(audit)
    }

    fn text(&self) -> String {
        let Some(run) = &self.run else { return "The ledger has no run, so there is nothing to audit.".to_owned() };
        let mut counts = vec![("in results", self.in_results), ("in failed_urls", self.in_failed_urls)];
        counts.extend((self.discarded > 0).then_some(("discarded", self.discarded)));
        counts.extend([("unfinished", self.unfinished), ("missing", self.missing)]);
        let lines = counts.into_iter().map(|(label, count)| (label, format!("{:>11}", thousands(count)))).collect();
        let mut text = format!("The run of {run} has {}.\n{}", counted(self.tasks, "task"), labelled(lines));
        if self.missing_records > 0 {
            text += &format!(
                "\nThese sources lack {} that workers have stored. Name every place that --output wrote, on every machine; \
                 records sent to stdout, amqp or Redis cannot be audited.\n",
                counted(self.missing_records, "record")
            );
        }
        if let Some(explanation) = losses::explain(self.missing_from_queues, self.missing_dead_letters) {
            text += &format!("\n{explanation}\n");
        }
        if self.ledger_is_partial {
            text += "\nRedis lost data in this run. Tasks that it forgot are counted once they have ended.\n";
        }
        text + if self.missing == 0 { "\nEvery task is accounted for." } else { "" }
    }
}
