//! Moves the entries of a Redis key into the crawl. An entry leaves the key only after the broker has confirmed it.

use std::time::Duration;

use anyhow::Result;
use leveret_common::broker::Publisher;
use leveret_common::intake::{self, Intake, Offer};
use leveret_common::record::Failure;
use leveret_common::store::{Feed, Known, Store};
use leveret_common::task::{Stamp, Task, Token};
use leveret_common::{Crawl, crash};
use serde::Serialize;
use url::Url;

/// Redis cannot wait for an entry without also removing it, so the key is polled.
pub(crate) const POLL: Duration = Duration::from_millis(100);
const BATCH: usize = 1000;

/// A task, or an entry that is to be a dead letter.
pub(crate) type Converted = Result<(Task, Url), (Vec<u8>, Failure)>;

#[derive(Debug, Default, Serialize)]
pub struct Fed {
    pub reason: &'static str,
    pub read: u64,
    pub enqueued: u64,
    pub duplicates: u64,
    pub invalid: u64,
}

pub(crate) struct Drain<'a> {
    crawl: &'a Crawl,
    source: Store,
    key: &'a str,
    intake: Intake,
    pub fed: Fed,
}

impl<'a> Drain<'a> {
    pub(crate) fn new(crawl: &'a Crawl, source: Store, key: &'a str) -> Self {
        Self {
            crawl,
            source,
            key,
            intake: Intake::new(crawl, Publisher::start(&crawl.broker), false),
            fed: Fed::default(),
        }
    }

    /// Moves one batch, while no other process does. `convert` may shorten the batch. Returns false if the key is empty.
    pub(crate) async fn move_some(&mut self, convert: impl Fn(&mut Feed) -> Result<Vec<Converted>>) -> Result<bool> {
        if self.source.peek_feed(self.key, 1).await?.is_none() {
            return Ok(false);
        }
        let lock = self.crawl.store.lock(&format!("feed:{}", self.key), || ()).await?;
        let mut moved = Ok(());
        if let Some(mut batch) = self.source.peek_feed(self.key, BATCH).await? {
            moved = async { self.land(convert(&mut batch)?, &batch).await }.await;
        }
        lock.release().await;
        moved.map(|()| true)
    }

    async fn land(&mut self, converted: Vec<Converted>, batch: &Feed) -> Result<()> {
        let ((run, producing), mut offers, mut rejects) = (intake::join(self.crawl).await?, Vec::new(), Vec::new());
        for one in converted {
            match one {
                Ok((task, url)) => {
                    let (stamp, level) =
                        (Stamp::new(self.crawl.fingerprint(&task, &url), run, Token::random()), task.priority);
                    offers.push(Offer::new(task, &url, stamp, level.unwrap_or(0)));
                }
                Err(reject) => rejects.push(reject),
            }
        }
        let (valid, invalid) = (offers.len() as u64, rejects.len() as u64);
        let keys: Vec<_> = offers.iter().map(|offer| (offer.entry().0, 0)).collect();
        let mut known = self.intake.ask(run, &keys).await?.into_iter();
        offers.retain(|_| known.next() == Some(Known::No));
        let enqueued = self.intake.send(run, offers).land().await?;
        self.intake.reject(rejects).await?;
        crash::point("fed", "");
        self.source.remove_fed(self.key, batch).await?;
        producing.release().await;
        let fed = &mut self.fed;
        (fed.read, fed.invalid) = (fed.read + valid + invalid, fed.invalid + invalid);
        (fed.enqueued, fed.duplicates) = (fed.enqueued + enqueued, fed.duplicates + valid - enqueued);
        Ok(())
    }
}
