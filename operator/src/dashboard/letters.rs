//! A copy of the dead letters to search in. Reading a long list takes a second; searching must not.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use chrono::Utc;
use leveret_common::dead_letters::{self, Action, DeadLetter, Filter, Identity};
use leveret_common::task::Run;
use leveret_common::{Crawl, Locked};
use tracing::warn;

/// What `failed_urls` holds, and how many tasks have ever failed. If neither has changed, the copy is current.
pub(super) type Version = (u64, u64);

/// A copy that was read this quickly is renewed while the user waits.
const QUICK: Duration = Duration::from_millis(300);

/// One reading of `failed_urls`.
#[derive(Clone, Default)]
pub(super) struct Reading {
    /// Names it, and grows from one to the next. As it is a time, it does so across a restart too.
    pub as_of: i64,
    /// In the order of [`place`].
    pub letters: Vec<DeadLetter>,
    /// The reading that each letter was first in.
    first_seen: HashMap<Identity, i64>,
}

/// A letter's place in the list, oldest first. It stays the same while others come and go.
pub(super) fn place(letter: &DeadLetter) -> String {
    let (token, failed_at) = letter.identity();
    format!("{:014}-{token}", failed_at.map_or(0, |at| at.timestamp_millis()))
}

#[derive(Clone)]
struct Copy {
    letters: Arc<Reading>,
    version: Version,
    read_at: Instant,
    took: Duration,
}

#[derive(Default)]
pub(super) struct Letters {
    copy: Mutex<Option<Copy>>,
    /// Held while the queue is being read or changed.
    busy: Arc<tokio::sync::Mutex<()>>,
}

impl Letters {
    /// The dead letters, and whether a newer copy is on its way.
    pub(super) async fn get(self: &Arc<Self>, crawl: &Crawl, version: Version) -> Result<(Arc<Reading>, bool)> {
        let copy = self.copy.locked().clone();
        match copy {
            Some(copy) if copy.version == version => Ok((copy.letters, false)),
            Some(copy) if copy.took > QUICK => {
                // While tasks keep failing, the broker spends no more than a tenth of its time on this.
                if let Some(busy) =
                    self.busy.clone().try_lock_owned().ok().filter(|_| copy.read_at.elapsed() > copy.took * 9)
                {
                    let (letters, crawl) = (self.clone(), crawl.clone());
                    tokio::spawn(async move {
                        let _busy = busy;
                        letters
                            .read(&crawl, version)
                            .await
                            .inspect_err(|error| warn!("cannot read the dead letters: {error}"))
                    });
                }
                Ok((copy.letters, true))
            }
            _ => {
                // On a task of its own, so that a browser that gives up does not cut the review short.
                let (letters, crawl) = (self.clone(), crawl.clone());
                tokio::spawn(async move {
                    let _busy = letters.busy.lock().await;
                    let current = letters.copy.locked().clone().filter(|copy| copy.version == version);
                    match current {
                        Some(copy) => Ok((copy.letters, false)),
                        None => Ok((letters.read(&crawl, version).await?, false)),
                    }
                })
                .await?
            }
        }
    }

    async fn read(&self, crawl: &Crawl, version: Version) -> Result<Arc<Reading>> {
        let (start, last) = (Instant::now(), self.last());
        let mut letters = dead_letters::review(crawl, &Filter::default(), Action::Look).await?;
        letters.sort_by_cached_key(place);
        let as_of = Utc::now().timestamp_millis().max(last.as_of + 1);
        let first_seen = letters.iter().map(DeadLetter::identity);
        let first_seen =
            first_seen.map(|letter| (letter, last.first_seen.get(&letter).copied().unwrap_or(as_of))).collect();
        let letters = Arc::new(Reading { as_of, letters, first_seen });
        *self.copy.locked() =
            Some(Copy { letters: letters.clone(), version, read_at: Instant::now(), took: start.elapsed() });
        Ok(letters)
    }

    fn last(&self) -> Arc<Reading> {
        self.copy.locked().as_ref().map(|copy| copy.letters.clone()).unwrap_or_default()
    }

    /// Acts on what matches: with `as_of` only on letters of that reading, and else on all that the queue holds now.
    /// Returns how many that was.
    pub(super) async fn change(
        self: Arc<Self>,
        crawl: Crawl,
        (mut filter, runs): (Filter, [Run; 2]),
        as_of: Option<i64>,
        action: Action,
    ) -> Result<usize> {
        let _busy = self.busy.lock().await;
        filter.among = as_of.map(|as_of| {
            self.last().first_seen.iter().filter(|(_, seen)| **seen <= as_of).map(|(letter, _)| *letter).collect()
        });
        let changed = dead_letters::review(&crawl, &filter, action).await?.len();
        if let Some(copy) = &mut *self.copy.locked() {
            Arc::make_mut(&mut copy.letters).letters.retain(|letter| !filter.matches(letter, runs));
            copy.version.0 = copy.letters.letters.len() as u64;
        }
        Ok(changed)
    }
}
