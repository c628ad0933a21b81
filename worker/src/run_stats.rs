//! Gathers a worker's notes on the run between two heartbeats.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use leveret_common::Locked;
use leveret_common::fingerprint::Fingerprint;
use leveret_common::record::Item;
use leveret_common::store::RunNotes;
use leveret_common::text::without_password;
use serde_json::{Value, json};
use url::{Position, Url};

/// Of each kind, in one heartbeat.
const MOST_REDIRECTS: usize = 2000;
const MOST_ITEMS: usize = 3;
/// An item is only shown, so no more of it is kept than fits on a screen.
const ITEM_FIELDS: usize = 30;
const VALUE_CHARS: usize = 200;

#[derive(Default)]
pub(crate) struct RunStats(Mutex<Written>);

#[derive(Default)]
struct Written {
    notes: RunNotes,
    /// How often each was tried, and how often it was empty.
    fields: HashMap<Arc<str>, (u64, u64)>,
}

impl RunStats {
    /// Adds to one of the run's tallies.
    pub(crate) fn tally(&self, name: &str, count: u64) {
        if count > 0 {
            let tallies = &mut self.0.locked().notes.tallies;
            match tallies.get_mut(name) {
                Some(total) => *total += count,
                None => _ = tallies.insert(name.to_owned(), count),
            }
        }
    }

    /// Counts a page that looks like a bad sign.
    pub(crate) fn sign(&self, name: &str, url: &Url) {
        self.tally(name, 1);
        self.0.locked().notes.examples.entry(name.to_owned()).or_insert_with(|| shown(url.as_str()));
    }

    pub(crate) fn count_fields(&self, fields: &[(Arc<str>, u64, u64)]) {
        for (name, tried, empty) in fields {
            let mut written = self.0.locked();
            let counts = written.fields.entry(name.clone()).or_default();
            *counts = (counts.0 + tried, counts.1 + empty);
        }
    }

    /// `id` is that of a task for `to`.
    pub(crate) fn redirect(&self, from: &Url, to: &Url, id: Fingerprint) {
        let notes = &mut self.0.locked().notes;
        if notes.redirects.len() < MOST_REDIRECTS {
            notes.redirects.push((id.into(), shown(from.as_str())));
            // A login page is told in its query where the visitor came from.
            if from.path().trim_end_matches('/') != to.path().trim_end_matches('/') {
                *notes.landings.entry(shown(&to[..Position::AfterPath])).or_default() += 1;
            }
        }
    }

    pub(crate) fn group(&self, host: &str, group: &str) {
        self.0.locked().notes.groups.insert(host.to_owned(), group.to_owned());
    }

    pub(crate) fn sample_items(&self, url: &Url, items: &[Item]) {
        let shorten = |(name, value): (&String, &Value)| {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            match text.char_indices().nth(VALUE_CHARS) {
                Some((end, _)) => (name.clone(), format!("{}…", &text[..end]).into()),
                None => (name.clone(), value.clone()),
            }
        };
        let sample = &mut self.0.locked().notes.items;
        for item in items.iter().take(MOST_ITEMS.saturating_sub(sample.len())) {
            let item: Item = item.iter().take(ITEM_FIELDS).map(shorten).collect();
            sample.push(json!({ "url": shown(url.as_str()), "item": item }).to_string());
        }
    }

    pub(crate) fn take(&self) -> RunNotes {
        let Written { mut notes, fields } = std::mem::take(&mut *self.0.locked());
        let both = |(name, (tried, empty))| [(format!("tried:{name}"), tried), (format!("empty:{name}"), empty)];
        notes.tallies.extend(fields.into_iter().flat_map(both));
        notes
    }
}

fn shown(url: &str) -> String {
    without_password(url).chars().take(500).collect()
}
