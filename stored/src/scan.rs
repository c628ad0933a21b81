//! Goes through the records, and reads of each what tells it from others.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use chrono::DateTime;
use leveret_common::fingerprint::Fingerprint;
use leveret_common::record::{Outcome, RECORD_FORMAT};
use leveret_common::revisit::{Again, Digest};
use leveret_common::task::Run;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::source::{Place, Sources};

const MOST_WARNINGS: u64 = 5;

pub struct Head {
    /// Empty for the default crawl.
    pub crawl: String,
    pub id: Fingerprint,
    pub forced_id: Option<Fingerprint>,
    pub visit: Visit,
}

#[derive(Serialize, Deserialize)]
pub struct Visit {
    pub run: Run,
    /// In microseconds.
    pub fetched_at: i64,
    pub ending: Ending,
    pub itemized: bool,
    pub items: u64,
    pub again: Option<Again>,
    /// No record can repeat its request, and it was no seed.
    pub needs_its_link: bool,
    /// Those of its validators. A record that has none gets its size as its hash.
    pub hash: u64,
    pub rules: u64,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Full,
    Unchanged,
    /// The site has answered 404 or 410.
    Gone,
    Failed,
    /// It was dropped, or leads to another task's page.
    NotWanted,
    Skipped,
}

impl Ending {
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Full | Self::Unchanged => Outcome::Fetched,
            Self::Gone | Self::Failed => Outcome::Failed,
            Self::NotWanted | Self::Skipped => Outcome::Skipped,
        }
    }

    pub fn is_fetched(self) -> bool {
        self.outcome() == Outcome::Fetched
    }

    pub fn is_failure(self) -> bool {
        self.outcome() == Outcome::Failed
    }
}

#[derive(Deserialize)]
struct Stored<'a> {
    id: Fingerprint,
    forced_id: Option<Fingerprint>,
    outcome: Outcome,
    #[serde(borrow)]
    run: Cow<'a, str>,
    #[serde(borrow)]
    fetched_at: Cow<'a, str>,
    #[serde(default)]
    crawl: String,
    #[serde(default)]
    itemized: bool,
    #[serde(default)]
    items: Vec<IgnoredAny>,
    #[serde(default)]
    v: u32,
    #[serde(default, borrow)]
    reason: Option<Cow<'a, str>>,
    #[serde(default)]
    unchanged: bool,
    #[serde(default)]
    bytes: u64,
    #[serde(default)]
    depth: u32,
    #[serde(default)]
    revisit: Revisited,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Revisited {
    hash: Option<Digest>,
    rules: Option<Digest>,
    again: Option<Again>,
    items: Option<u64>,
    unrepeatable: bool,
}

#[derive(Deserialize)]
struct Version {
    v: u32,
}

/// Visits every record. Returns how many lines could not be read, other than the torn end of a file.
pub fn scan(sources: &Sources, mut visit: impl FnMut(Head, &[u8]) -> Result<()>) -> Result<u64> {
    let mut damaged = 0;
    for (file, source) in (0..).zip(&sources.files) {
        let mut damage = |line: u32, what: &str| {
            damaged += 1;
            if damaged <= MOST_WARNINGS {
                tracing::warn!("line {line} of {} {what}", source.name);
            }
        };
        let mut read = || -> Result<()> {
            let mut lines = source.lines()?;
            for line in 1.. {
                let Some((bytes, whole)) = lines.read()? else { break };
                match parse(bytes, Place(file, line))? {
                    Some(head) => visit(head, bytes)?,
                    None if whole && !bytes.is_empty() => damage(line, "is not a record, and is left out"),
                    None => {}
                }
            }
            if lines.corrupt {
                damage(lines.number, "is in damaged compressed data, so the rest of the file is left out");
            }
            Ok(())
        };
        read().with_context(|| format!("cannot read {}", source.name))?;
    }
    Ok(damaged)
}

/// `None` is a line that is no record.
fn parse(bytes: &[u8], place @ Place(_, line): Place) -> Result<Option<Head>> {
    let Ok(text) = str::from_utf8(bytes) else { return Ok(None) };
    let stored = serde_json::from_str::<Stored>(text).ok().filter(|_| text.starts_with('{'));
    // A newer record may have another shape altogether.
    let v = stored.as_ref().map_or_else(|| serde_json::from_str(text).map_or(0, |Version { v }| v), |stored| stored.v);
    ensure!(
        v <= RECORD_FORMAT,
        "line {line} has record format {v}, and this Leveret reads formats up to {RECORD_FORMAT}; upgrade Leveret"
    );
    Ok(stored.and_then(|stored| {
        let ending = match (stored.outcome, stored.reason.as_deref()) {
            (Outcome::Fetched, _) if stored.unchanged => Ending::Unchanged,
            (Outcome::Fetched, _) => Ending::Full,
            (Outcome::Failed, Some("http_404" | "http_410")) => Ending::Gone,
            (Outcome::Failed, _) => Ending::Failed,
            (Outcome::Skipped, Some("dropped" | "duplicate")) => Ending::NotWanted,
            (Outcome::Skipped, _) => Ending::Skipped,
        };
        let Revisited { hash, rules, again, items, unrepeatable } = stored.revisit;
        let visit = Visit {
            run: Run::parse(&stored.run)?,
            fetched_at: DateTime::parse_from_rfc3339(&stored.fetched_at).ok()?.timestamp_micros(),
            itemized: stored.itemized || !stored.items.is_empty(),
            items: items.unwrap_or(stored.items.len() as u64),
            needs_its_link: unrepeatable && stored.depth > 0,
            hash: hash.map_or(stored.bytes, |hash| hash.0),
            rules: rules.map_or(0, |rules| rules.0),
            ending,
            again,
            place,
        };
        Some(Head { crawl: stored.crawl, id: stored.id, forced_id: stored.forced_id, visit })
    }))
}
