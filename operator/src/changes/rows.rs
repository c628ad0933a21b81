//! Brings together the old and the new rows that are the same row, and lists how they differ.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, Write};

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use leveret_common::fingerprint::Fingerprint;
use leveret_common::record::{Item, RULE_KEY};
use leveret_common::revisit::{Digest, Revisit};
use leveret_common::text::{excerpt, nearest};
use leveret_stored::{Grouping, differences, fields_that_differ};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// So much of the list is sorted by URL at a time.
const SORTED_BYTES: usize = 64 * 1024 * 1024;
/// So many rows of one key are parsed at a time.
const ROWS_AT_ONCE: usize = 20_000;
const NO_ROOM: &str = "cannot keep the changes in a temporary file; set TMPDIR to a folder with room";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Side {
    Old,
    New,
    /// Its page has not changed, or could not be compared.
    Both,
}

#[derive(Deserialize)]
struct Stored {
    id: Fingerprint,
    url: String,
    #[serde(default)]
    items: Vec<Item>,
    #[serde(default)]
    itemized: bool,
    #[serde(default)]
    final_url: String,
    title: Option<String>,
    #[serde(default)]
    bytes: u64,
    #[serde(default)]
    revisit: Revisit,
    #[serde(alias = "body_base64", alias = "sha256")]
    body: Option<String>,
}

pub(super) struct Rows<'k> {
    keys: &'k [String],
    buckets: Grouping,
    /// For the error if no row has the key.
    fields: BTreeSet<String>,
}

pub(super) struct Found {
    /// Added, changed and removed.
    pub counts: [u64; 3],
    file: File,
}

/// The first byte of an entry is its side, and the second one of these.
const OF_PAGE: u8 = 0;
const OF_KEY: u8 = 1;
const WHOLE_PAGE: u8 = 2;

impl<'k> Rows<'k> {
    pub(super) fn new(keys: &'k [String]) -> Self {
        Self { keys, buckets: Grouping::default(), fields: BTreeSet::new() }
    }

    pub(super) fn add(&mut self, line: &[u8], side: Side) -> Result<()> {
        let mut record: Stored =
            serde_json::from_slice(line).context("a record is damaged, or a source has changed; run it again")?;
        let is_page = !record.itemized && record.items.is_empty();
        if is_page {
            // Records of version 1 may have a body and no hash.
            let hash =
                record.body.as_ref().map(|body| Digest::of(&[body.as_bytes()])).or(record.revisit.validators.hash);
            let page = [
                ("title", json!(record.title)),
                ("final_url", json!(record.final_url)),
                ("bytes", json!(record.bytes)),
                ("hash", json!(hash)),
            ];
            record.items.push(page.into_iter().map(|(name, value)| (name.to_owned(), value)).collect());
        }
        for item in &record.items {
            for name in item.keys() {
                if self.fields.len() < 10_000 && !self.fields.contains(name) {
                    self.fields.insert(name.clone());
                }
            }
            let url = json!(record.url);
            let values = self
                .keys
                .iter()
                .map(|key| item.get(key).or((key == "url").then_some(&url)).filter(|value| !value.is_null()));
            let (key, kind) = match values.collect::<Option<Vec<&Value>>>().filter(|values| !values.is_empty()) {
                Some(values) if !is_page => {
                    (Fingerprint::digest(&[&serde_json::to_vec(&(item.get(RULE_KEY), values))?]), OF_KEY)
                }
                _ if side == Side::Both => continue,
                _ => (record.id, if is_page { WHOLE_PAGE } else { OF_PAGE }),
            };
            self.buckets.add(key, &[&[side as u8, kind], &serde_json::to_vec(&(&record.url, item))?])?;
        }
        Ok(())
    }

    /// For a table, each field that differs also gets columns of its own.
    pub(super) fn compare(self, is_table: bool) -> Result<Found> {
        for key in self.keys.iter().filter(|key| !self.fields.contains(*key) && *key != "url") {
            if let Some(meant) = nearest(key, self.fields.iter().map(String::as_str)) {
                bail!("--key: no row has a field `{}`; did you mean `{}`?", excerpt(key), excerpt(meant));
            }
        }
        let mut found = Found { counts: [0; 3], file: tempfile::tempfile().context(NO_ROOM)? };
        let (mut lines, mut bytes) = (Vec::<(String, Vec<u8>)>::new(), 0);
        let mut compare = |entries: &[&[u8]]| {
            let [old, new] = sides(entries)?;
            let [old_items, new_items] = [&old, &new].map(|rows| rows.iter().map(|(_, item)| item).collect::<Vec<_>>());
            for (before, after) in differences(&old_items, &new_items, entries[0][1] == OF_KEY) {
                let (before, after) = (before.map(|at| &old[at]), after.map(|at| &new[at]));
                let (kind, url) = (
                    if before.is_none() { 0 } else { 1 + usize::from(after.is_none()) },
                    after.or(before).map(|(url, _)| url),
                );
                let (before, after) = (before.map(|(_, item)| item), after.map(|(_, item)| item));
                let fields = before.zip(after).map(|(before, after)| fields_that_differ(before, after));
                let change = ["added", "changed", "removed"][kind];
                let mut row = json!({ "change": change, "url": url, "fields": fields, "old": before, "new": after });
                for field in fields.into_iter().flatten().filter(|_| is_table) {
                    (row[format!("old.{field}")], row[format!("new.{field}")]) =
                        (row["old"][field].clone(), row["new"][field].clone());
                }
                let line = (row.to_string() + "\n").into_bytes();
                (found.counts[kind], bytes) = (found.counts[kind] + 1, bytes + line.len());
                lines.push((url.cloned().unwrap_or_default(), line));
            }
            if bytes > SORTED_BYTES {
                bytes = 0;
                found.append(&mut lines)?;
            }
            Ok(())
        };
        self.buckets.each(|_, entries| match entries[0][1] == OF_KEY && entries.len() > ROWS_AT_ONCE {
            true => in_parts(entries)?.iter().filter(|part| !part.is_empty()).try_for_each(|part| compare(part)),
            false => compare(entries),
        })?;
        found.append(&mut lines).map(|()| found)
    }
}

/// Very many rows of one key: those that are on one side only, once each, in parts that keep a page's rows together.
fn in_parts<'e>(entries: &[&'e [u8]]) -> Result<Vec<Vec<&'e [u8]>>> {
    let mut rows = IndexMap::<&str, ([bool; 2], &[u8], u64)>::new();
    for entry in entries {
        let (url, item): (&RawValue, &RawValue) = serde_json::from_slice(&entry[2..])?;
        let (sides, ..) = rows.entry(item.get()).or_insert(([false; 2], entry, Digest::of(&[url.get().as_bytes()]).0));
        *sides = [sides[0] || entry[0] != Side::New as u8, sides[1] || entry[0] != Side::Old as u8];
    }
    rows.retain(|_, (sides, ..)| *sides != [true; 2]);
    let count = rows.len() / ROWS_AT_ONCE + 1;
    let mut parts = vec![Vec::new(); count];
    rows.into_values().for_each(|(_, entry, page)| parts[page as usize % count].push(entry));
    Ok(parts)
}

/// The old rows and the new, each with its page's URL.
fn sides(entries: &[&[u8]]) -> Result<[Vec<(String, Item)>; 2]> {
    let (mut sides, mut seen) = ([Vec::new(), Vec::new()], HashSet::new());
    if entries.iter().all(|entry| entry[0] == Side::Both as u8) {
        return Ok(sides);
    }
    for entry in entries {
        let (url, item): (String, Item) = serde_json::from_slice(&entry[2..])?;
        for side in (0..2).filter(|side| entry[0] == *side as u8 || entry[0] == Side::Both as u8) {
            // The same row on two pages is one row.
            if entry[1] != OF_KEY || seen.insert((side, serde_json::to_string(&item)?)) {
                sides[side].push((url.clone(), item.clone()));
            }
        }
    }
    if entries[0][1] == WHOLE_PAGE && sides.iter().flatten().any(|(_, page)| page["hash"].is_null()) {
        sides.iter_mut().flatten().for_each(|(_, page)| page["hash"] = Value::Null);
    }
    Ok(sides)
}

impl Found {
    fn append(&mut self, lines: &mut Vec<(String, Vec<u8>)>) -> Result<()> {
        lines.sort_by(|one, other| one.0.cmp(&other.0));
        let mut file = std::io::BufWriter::new(&self.file);
        lines.drain(..).try_for_each(|(_, line)| file.write_all(&line)).and_then(|()| file.flush()).context(NO_ROOM)
    }

    pub(super) fn each(&self, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        (&self.file).rewind()?;
        BufReader::new(&self.file).split(b'\n').try_for_each(|line| visit(&line?))
    }
}
