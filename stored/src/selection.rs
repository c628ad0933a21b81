//! Chooses one record of each task, and reads those again.

use std::collections::BTreeMap;

use anyhow::Result;
use chrono::{DateTime, SecondsFormat};
use indexmap::IndexMap;
use leveret_common::record::Outcome;
use leveret_common::revisit::Again;
use leveret_common::task::{Run, Runs};
use leveret_common::text::counted;
use serde_json::value::{RawValue, to_raw_value};

use crate::history::{History, PageHistory};
use crate::scan::{Ending, Visit};
use crate::source::{Place, Sources};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Outcomes {
    Fetched,
    Skipped,
    Failed,
    All,
}

impl Outcomes {
    fn include(self, outcome: Outcome) -> bool {
        match self {
            Self::Fetched => outcome == Outcome::Fetched,
            Self::Skipped => outcome == Outcome::Skipped,
            Self::Failed => outcome == Outcome::Failed,
            Self::All => true,
        }
    }
}

#[derive(Default)]
pub struct Selection {
    /// In order. One that stands for an unchanged record comes with that one's run and time.
    places: Vec<(Place, (Run, i64))>,
    pub run: Run,
    /// The table has a row for each item.
    pub itemized: bool,
    /// Empty for the default crawl.
    pub crawl: String,
    pub done_lines: BTreeMap<String, u64>,
    pub damaged: u64,
    /// Unchanged pages whose full record is in none of the sources.
    pub orphans: u64,
    /// Set if no record was chosen.
    pub why_empty: Option<String>,
}

/// A page that a recrawl has left out, or could not get for the moment, is as it last was.
fn carried<'p>(page: &'p PageHistory, start: Run, run: Run, again: Again) -> Option<&'p Visit> {
    let newest = page.between(start, run).next()?;
    // Only its parent's link brings such a page back, and so that link has gone.
    let is_unlinked = newest.needs_its_link && newest.run < run && again == Again::All;
    page.between(start, run)
        .find(|visit| visit.ending != Ending::Failed)
        .filter(|visit| visit.ending.is_fetched() && !is_unlinked)
}

impl Selection {
    pub fn build(sources: &Sources, name: &str, runs: Runs, outcomes: Outcomes) -> Result<Self> {
        let history = History::gather(sources, name, |_| Vec::new())?;
        let run = history.find(runs).unwrap_or(Run(-1));
        let again = history.runs.get(&run).and_then(|facts| facts.again).filter(|_| runs != Runs::All);
        let (first, start) = (if runs == Runs::All { Run::default() } else { run }, history.start_of(run));
        let (mut selection, mut in_run) = (Self { run, damaged: history.damaged, ..Self::default() }, 0);
        history.each(|page| {
            let own = page.between(first, run).next();
            in_run += u64::from(own.is_some());
            let carried =
                again.filter(|_| outcomes.include(Outcome::Fetched)).and_then(|again| carried(page, start, run, again));
            if let Some(visit) = own.filter(|visit| outcomes.include(visit.ending.outcome())).or(carried) {
                let full = (visit.ending == Ending::Unchanged).then(|| page.full(visit));
                selection.orphans += u64::from(matches!(full, Some(None)));
                selection.itemized |= visit.itemized;
                selection.places.push(match full.flatten() {
                    Some(full) => (full.place, (visit.run, visit.fetched_at)),
                    None => (visit.place, Default::default()),
                });
            }
            Ok(())
        })?;
        selection.places.sort_unstable();
        selection.why_empty = selection.places.is_empty().then(|| why_empty(sources, &history, in_run));
        selection.done_lines = history.runs.iter().map(|(run, facts)| (run.to_string(), facts.done_lines)).collect();
        selection.crawl = history.crawl;
        Ok(selection)
    }

    /// What to tell the user if there are orphans.
    pub fn lack(&self) -> Option<String> {
        (self.orphans > 0).then(|| {
            format!(
                "the items of {} are missing, since the earlier records that held them are not in these sources; add \
                 those, or run `leveret recrawl`, which fetches such pages in full",
                counted(self.orphans, "unchanged page")
            )
        })
    }

    /// An unchanged page comes as its last full record, with its own `run` and `fetched_at`.
    pub fn each(&self, sources: &Sources, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        sources.each_at(&self.places, |line, (run, time)| {
            if *time == 0 {
                return visit(line);
            }
            let time =
                DateTime::from_timestamp_micros(*time).unwrap_or_default().to_rfc3339_opts(SecondsFormat::Millis, true);
            let own = [("run", to_raw_value(&run.to_string())?), ("fetched_at", to_raw_value(&time)?)];
            let mut record: IndexMap<String, &RawValue> = serde_json::from_slice(line)?;
            record.extend(own.iter().map(|(key, value)| (key.to_string(), &**value)));
            record.insert("unchanged".to_owned(), RawValue::TRUE);
            visit(&serde_json::to_vec(&record)?)
        })
    }
}

fn why_empty(sources: &Sources, history: &History, in_run: u64) -> String {
    if sources.files.is_empty() {
        "the sources hold no .jsonl, .jsonl.gz or .jsonl.zst file; name the place that --output wrote".to_owned()
    } else if history.runs.is_empty() {
        "the files hold no records".to_owned()
    } else if in_run == 0 {
        let names: Vec<_> = history.runs().take(10).map(|run| run.to_string()).collect();
        format!("no record is from that run; give --run one of {}", names.join(", "))
    } else {
        format!("of {}, none has that outcome; try --outcome all", counted(in_run, "record"))
    }
}
