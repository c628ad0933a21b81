//! Finds where the newest record of each task is, and chooses among those.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail, ensure};
use leveret_common::fingerprint::Fingerprint;
use leveret_common::record::Outcome;
use leveret_common::task::{Run, Runs};
use leveret_common::text::{counted, excerpt};

use super::{Head, Sources, scan};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Outcomes {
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

struct Newest {
    run: Run,
    fetched_at: i64,
    file: u32,
    line: u64,
    outcome: Outcome,
    itemized: bool,
}

#[derive(Default)]
pub(crate) struct Selection {
    /// The file and the line of each chosen record, in order.
    places: Vec<(u32, u64)>,
    /// The table has a row for each item.
    pub itemized: bool,
    /// Empty for the default crawl.
    pub crawl: String,
    pub done_lines: BTreeMap<String, u64>,
    pub damaged: u64,
    /// Set if no record was chosen.
    pub why_empty: Option<String>,
}

/// One crawl's records.
#[derive(Default)]
struct Records {
    newest: HashMap<Fingerprint, Newest>,
    done_lines: BTreeMap<Run, u64>,
}

#[derive(Default)]
struct Index {
    crawls: BTreeMap<String, Records>,
}

impl Index {
    fn add(
        &mut self,
        Head { crawl, id, run, fetched_at, outcome, itemized, place: (file, line), .. }: Head,
        only: Option<Run>,
    ) {
        let records = self.crawls.entry(crawl).or_default();
        *records.done_lines.entry(run).or_default() += u64::from(outcome != Outcome::Failed);
        let wanted = only.is_none_or(|only| only == run);
        if wanted && records.newest.get(&id).is_none_or(|old| (run, fetched_at) >= (old.run, old.fetched_at)) {
            records.newest.insert(id, Newest { run, fetched_at, file, line, outcome, itemized });
        }
    }

    /// Takes out the crawl called `name`. A lone crawl needs no name, and records that have none pass under any.
    fn choose(&mut self, name: &str) -> Result<(String, Records)> {
        let is_lone = self.crawls.len() == 1 && (name.is_empty() || self.crawls.contains_key(""));
        let chosen = if is_lone { self.crawls.pop_first() } else { self.crawls.remove_entry(name) };
        let others: Vec<_> = self.crawls.keys().take(10).map(|other| called(other)).collect();
        if !others.is_empty() {
            let (name, others) = (called(name), others.join(" and "));
            ensure!(chosen.is_some(), "the sources hold no record of {name}, only of {others}; choose with --name");
            tracing::warn!("taking {name}, and leaving out {others}; --name chooses");
        }
        Ok(chosen.unwrap_or_else(|| (name.to_owned(), Records::default())))
    }
}

fn called(crawl: &str) -> String {
    if crawl.is_empty() { "the default crawl".to_owned() } else { format!("the crawl `{}`", excerpt(crawl)) }
}

impl Selection {
    pub(crate) fn build(sources: &Sources, name: &str, runs: Runs, outcomes: Outcomes) -> Result<Self> {
        let mut index = Index::default();
        let only = if let Runs::Named(run) = runs { Some(run) } else { None };
        let damaged = scan(sources, |head| index.add(head, only))?;
        let (crawl, mut records) = index.choose(name)?;
        let mut names = records.done_lines.keys().rev().copied();
        let last_two = [(); 2].map(|()| names.next().unwrap_or_default());
        let chosen = records.done_lines.keys().rev().copied().find(|run| runs.include(*run, last_two));
        // Which run is meant is known only now, and a later run's records have hidden its own.
        if only.is_none() && runs != Runs::All && chosen.is_some_and(|run| run != last_two[0]) {
            let mut index = Index::default();
            scan(sources, |head| index.add(head, chosen))?;
            records = index.crawls.remove(&crawl).unwrap_or_default();
        }
        let mut selection = Self { crawl, damaged, ..Self::default() };
        let mut in_run = 0;
        for record in records.newest.values().filter(|record| runs == Runs::All || Some(record.run) == chosen) {
            in_run += 1;
            if outcomes.include(record.outcome) {
                selection.places.push((record.file, record.line));
                selection.itemized |= record.itemized;
            }
        }
        selection.places.sort_unstable();
        selection.why_empty = selection.places.is_empty().then(|| why_empty(sources, &records, in_run));
        selection.done_lines = records.done_lines.iter().map(|(run, count)| (run.to_string(), *count)).collect();
        Ok(selection)
    }

    /// Reads the chosen records again. Files only grow, so each is still on its line.
    pub(crate) fn each(&self, sources: &Sources, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        for places in self.places.chunk_by(|one, other| one.0 == other.0) {
            let source = &sources.files[places[0].0 as usize];
            let unreadable = || format!("cannot read {} again", source.name);
            let mut lines = source.lines().with_context(unreadable)?;
            for (_, line) in places {
                while lines.number + 1 < *line && lines.read().with_context(unreadable)?.is_some() {}
                match lines.read().with_context(unreadable)? {
                    Some((bytes, _)) if bytes.ends_with(b"}") => visit(bytes)?,
                    _ => bail!("{} shrank while it was read; run it again", source.name),
                }
            }
        }
        Ok(())
    }
}

fn why_empty(sources: &Sources, records: &Records, in_run: u64) -> String {
    if sources.files.is_empty() {
        "the sources hold no .jsonl, .jsonl.gz or .jsonl.zst file; name the place that --output wrote".to_owned()
    } else if records.done_lines.is_empty() {
        "the files hold no records".to_owned()
    } else if in_run == 0 {
        let names: Vec<_> = records.done_lines.keys().rev().take(10).map(Run::to_string).collect();
        format!("no record is from that run; give --run one of {}", names.join(", "))
    } else {
        format!("of {}, none has that outcome; try --outcome all", counted(in_run, "record"))
    }
}
