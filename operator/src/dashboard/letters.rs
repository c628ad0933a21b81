//! A copy of the dead letters to search in. Reading the queue takes seconds when it is long; searching must not.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use leveret_common::dead_letters::{self, Action, DeadLetter, Filter};
use leveret_common::{Crawl, Locked};
use tracing::warn;

/// What `failed_urls` holds, and how many tasks have ever failed. If neither has changed, the copy is current.
pub(super) type Version = (u64, u64);

/// A copy that was read this quickly is renewed while the user waits.
const QUICK: Duration = Duration::from_millis(300);

#[derive(Clone)]
struct Copy {
    letters: Arc<Vec<DeadLetter>>,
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
    pub(super) async fn get(self: &Arc<Self>, crawl: &Crawl, version: Version) -> Result<(Arc<Vec<DeadLetter>>, bool)> {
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

    async fn read(&self, crawl: &Crawl, (_, ever): Version) -> Result<Arc<Vec<DeadLetter>>> {
        let start = Instant::now();
        let letters = Arc::new(dead_letters::review(crawl, &Filter::default(), Action::Look).await?);
        let version = (letters.len() as u64, ever);
        *self.copy.locked() =
            Some(Copy { letters: letters.clone(), version, read_at: Instant::now(), took: start.elapsed() });
        Ok(letters)
    }

    /// Acts on the queue itself, so on everything that matches now. Returns how many that was.
    pub(super) async fn change(self: Arc<Self>, crawl: Crawl, filter: Filter, action: Action) -> Result<usize> {
        let _busy = self.busy.lock().await;
        let changed = dead_letters::review(&crawl, &filter, action).await?.len();
        if let Some(copy) = &mut *self.copy.locked() {
            Arc::make_mut(&mut copy.letters).retain(|letter| !filter.matches(letter));
            copy.version.0 = copy.letters.len() as u64;
        }
        Ok(changed)
    }
}
