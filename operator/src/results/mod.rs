//! Reads what the workers have stored: `source` finds the files, [`scan`] goes through their records, and
//! `selection` picks the newest of each task.

mod selection;
mod source;

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use chrono::DateTime;
use leveret_common::fingerprint::Fingerprint;
use leveret_common::record::{Outcome, RECORD_FORMAT};
use leveret_common::task::Run;
use serde::Deserialize;
use serde::de::IgnoredAny;

pub(crate) use selection::{Outcomes, Selection};
pub(crate) use source::Sources;

const MOST_WARNINGS: u64 = 5;

/// What tells one record from another, and where it is.
pub(crate) struct Head {
    /// Empty for the default crawl.
    pub crawl: String,
    pub id: Fingerprint,
    pub forced_id: Option<Fingerprint>,
    pub run: Run,
    /// In microseconds.
    pub fetched_at: i64,
    pub outcome: Outcome,
    pub itemized: bool,
    pub items: u64,
    /// The index of its file among the sources, and its line.
    pub place: (u32, u64),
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
}

#[derive(Deserialize)]
struct Version {
    v: u32,
}

/// Visits every record. Returns how many lines could not be read, other than the torn end of a file.
pub(crate) fn scan(sources: &Sources, mut visit: impl FnMut(Head)) -> Result<u64> {
    let mut damaged = 0;
    for (file, source) in (0..).zip(&sources.files) {
        let mut damage = |line: u64, what: &str| {
            damaged += 1;
            if damaged <= MOST_WARNINGS {
                tracing::warn!("line {line} of {} {what}", source.name);
            }
        };
        let mut read = || -> Result<()> {
            let mut lines = source.lines()?;
            for line in 1.. {
                let Some((bytes, whole)) = lines.read()? else { break };
                match parse(bytes, (file, line))? {
                    Some(head) => visit(head),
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
fn parse(bytes: &[u8], place @ (_, line): (u32, u64)) -> Result<Option<Head>> {
    let Ok(text) = str::from_utf8(bytes) else { return Ok(None) };
    let stored = serde_json::from_str::<Stored>(text).ok().filter(|_| text.starts_with('{'));
    // A newer record may have another shape altogether.
    let v = stored.as_ref().map_or_else(|| serde_json::from_str(text).map_or(0, |Version { v }| v), |stored| stored.v);
    ensure!(
        v <= RECORD_FORMAT,
        "line {line} has record format {v}, and this Leveret reads formats up to {RECORD_FORMAT}; upgrade Leveret"
    );
    Ok(stored.and_then(|stored| {
        Some(Head {
            run: Run::parse(&stored.run)?,
            fetched_at: DateTime::parse_from_rfc3339(&stored.fetched_at).ok()?.timestamp_micros(),
            itemized: stored.itemized || !stored.items.is_empty(),
            items: stored.items.len() as u64,
            crawl: stored.crawl,
            id: stored.id,
            forced_id: stored.forced_id,
            outcome: stored.outcome,
            place,
        })
    }))
}
