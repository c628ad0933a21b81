//! Every record of each page of one crawl, from the oldest to the newest.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use leveret_common::fingerprint::Fingerprint;
use leveret_common::revisit::Again;
use leveret_common::task::{Run, Runs};
use leveret_common::text::excerpt;

use crate::grouping::Grouping;
use crate::scan::{Ending, Visit, scan};
use crate::source::Sources;

/// In the place of a crawl's number.
const ATTACHED: u32 = u32::MAX;

pub struct History {
    /// Empty for the default crawl.
    pub crawl: String,
    pub damaged: u64,
    pub(crate) runs: BTreeMap<Run, RunFacts>,
    number: Option<u32>,
    buckets: Grouping,
}

#[derive(Default)]
pub(crate) struct RunFacts {
    /// Its lines that are not failures, repeats included.
    pub done_lines: u64,
    pub again: Option<Again>,
}

pub struct PageHistory<'a> {
    pub id: Fingerprint,
    /// Each with what was kept of its line.
    pub visits: Vec<(Visit, &'a [u8])>,
    pub attached: Vec<&'a [u8]>,
}

fn called(crawl: &str) -> String {
    if crawl.is_empty() { "the default crawl".to_owned() } else { format!("the crawl `{}`", excerpt(crawl)) }
}

impl History {
    /// `keep` says what else is wanted of each line. A lone crawl needs no `name`, and records that have none pass
    /// under any.
    pub fn gather(sources: &Sources, name: &str, mut keep: impl FnMut(&[u8]) -> Vec<u8>) -> Result<Self> {
        let (mut buckets, mut crawls) =
            (Grouping::default(), BTreeMap::<String, (u32, BTreeMap<Run, RunFacts>)>::new());
        let mut packed = Vec::new();
        let damaged = scan(sources, |head, line| {
            let next = crawls.len() as u32;
            let (number, runs) = crawls.entry(head.crawl).or_insert((next, BTreeMap::new()));
            let facts = runs.entry(head.visit.run).or_default();
            facts.done_lines += u64::from(!head.visit.ending.is_failure());
            facts.again = facts.again.or(head.visit.again);
            packed.clear();
            rmp_serde::encode::write(&mut packed, &head.visit)?;
            buckets.add(head.id, &[&number.to_ne_bytes(), &packed, &keep(line)])
        })?;
        let is_lone = crawls.len() == 1 && (name.is_empty() || crawls.contains_key(""));
        let chosen = if is_lone { crawls.pop_first() } else { crawls.remove_entry(name) };
        let others: Vec<_> = crawls.keys().take(10).map(|other| called(other)).collect();
        if !others.is_empty() {
            let (name, others) = (called(name), others.join(" and "));
            ensure!(chosen.is_some(), "the sources hold no record of {name}, only of {others}; choose with --name");
            tracing::warn!("taking {name}, and leaving out {others}; --name chooses");
        }
        Ok(match chosen {
            Some((crawl, (number, runs))) => Self { crawl, damaged, runs, number: Some(number), buckets },
            None => Self { crawl: name.to_owned(), damaged, runs: BTreeMap::new(), number: None, buckets },
        })
    }

    /// The page of this `id` gets these bytes, whether or not it has records.
    pub fn attach(&mut self, id: Fingerprint, bytes: &[u8]) -> Result<()> {
        self.buckets.add(id, &[&ATTACHED.to_ne_bytes(), bytes])
    }

    /// The latest first.
    pub fn runs(&self) -> impl Iterator<Item = Run> {
        self.runs.keys().rev().copied()
    }

    /// The latest of those that are meant.
    pub fn find(&self, wanted: Runs) -> Option<Run> {
        let mut runs = self.runs();
        let last_two = [(); 2].map(|()| runs.next().unwrap_or_default());
        self.runs().find(|run| wanted.include(*run, last_two))
    }

    /// A recrawl goes on from the run before it. This is the run that those up to `run` began with.
    pub fn start_of(&self, run: Run) -> Run {
        self.runs.range(..=run).rev().find(|(_, facts)| facts.again.is_none()).map_or(Run::default(), |(run, _)| *run)
    }

    pub fn each(&self, mut visit: impl FnMut(&PageHistory) -> Result<()>) -> Result<()> {
        self.buckets.each(|id, entries| {
            let mut page = PageHistory { id, visits: Vec::with_capacity(entries.len()), attached: Vec::new() };
            for (number, mut rest) in entries.iter().filter_map(|entry| entry.split_first_chunk()) {
                match u32::from_ne_bytes(*number) {
                    ATTACHED => page.attached.push(rest),
                    number if Some(number) == self.number => page.visits.push((rmp_serde::from_read(&mut rest)?, rest)),
                    _ => {}
                }
            }
            // A page that a recrawl has fetched twice was sent again by a link, with newer meta.
            page.visits.sort_by_key(|(visit, _)| (visit.run, visit.again.is_none(), visit.fetched_at));
            if page.visits.is_empty() && page.attached.is_empty() { Ok(()) } else { visit(&page) }
        })
    }
}

impl PageHistory<'_> {
    /// The newest first.
    pub fn between(&self, first: Run, last: Run) -> impl Iterator<Item = &Visit> {
        self.visits.iter().rev().map(|(visit, _)| visit).filter(move |visit| (first..=last).contains(&visit.run))
    }

    /// The record that has the items of a fetched page. `None` if that of an unchanged one has been deleted.
    pub fn full<'v>(&'v self, visit: &'v Visit) -> Option<&'v Visit> {
        let is_it =
            |other: &&Visit| other.ending == Ending::Full && (other.hash, other.rules) == (visit.hash, visit.rules);
        if visit.ending == Ending::Full { Some(visit) } else { self.between(Run::default(), visit.run).find(is_it) }
    }
}
