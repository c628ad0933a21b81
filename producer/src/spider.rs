//! The tasks that make a Scrapy spider give its first requests. As tasks they are done once for the fleet, and outlast
//! any crash.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use leveret_common::broker::Publisher;
use leveret_common::intake::{self, Intake, Offer};
use leveret_common::net::ServiceTls;
use leveret_common::store::Store;
use leveret_common::task::{FEED_LABEL, MAX_TASK_BYTES, START_LABEL, Stamp, Task, Token};
use leveret_common::{Crawl, crash, unique_name};
use serde::Deserialize;
use serde_json::json;

use crate::feed::POLL;

/// In one task.
const ENTRIES: usize = 500;

/// The seed that stands for the spider's `start`.
pub fn start_of_spider() -> String {
    json!({ "url": "data:,start", "label": START_LABEL }).to_string()
}

/// The key that a scrapy-redis spider takes its start URLs from, in the spider's own Redis.
#[derive(Deserialize)]
pub struct SpiderFeed {
    url: String,
    key: String,
}

impl SpiderFeed {
    fn store(&self) -> Result<Store> {
        Store::new(&self.url, "", ServiceTls::default())
    }

    /// Ends when the key is empty.
    pub async fn drain(&self, crawl: &Crawl) -> Result<()> {
        let (source, intake) = (self.store()?, Intake::new(crawl, Publisher::start(&crawl.broker), false));
        while self.move_some(&source, crawl, &intake).await.context("cannot read the spider's Redis key")? {}
        Ok(())
    }

    /// Outlasts any outage, since the entries stay in the key meanwhile.
    pub async fn keep_draining(&self, crawl: &Crawl) -> Result<Infallible> {
        let crawl = &crawl.patient();
        let (source, intake) = (self.store()?.patient(), Intake::new(crawl, Publisher::start(&crawl.broker), false));
        tracing::info!("feeding from `{}`", self.key);
        loop {
            if !self.move_some(&source, crawl, &intake).await? {
                tokio::time::sleep(POLL).await;
            }
        }
    }

    /// Entries leave the key only after the broker has confirmed their task. Returns whether there were any.
    async fn move_some(&self, source: &Store, crawl: &Crawl, intake: &Intake) -> Result<bool> {
        if source.peek_feed(&self.key, 1).await?.is_none() {
            return Ok(false);
        }
        let Some(lock) = crawl.store.try_lock(&format!("feed:{}", self.key)).await? else {
            tokio::time::sleep(Duration::from_millis(20)).await;
            return Ok(true);
        };
        if let Some(mut batch) = source.peek_feed(&self.key, ENTRIES).await? {
            let mut room = MAX_TASK_BYTES / 2;
            let fitting = batch
                .entries
                .iter()
                .take_while(|entry| room.checked_sub(entry.len() + 4).map(|left| room = left).is_some())
                .count();
            ensure!(fitting > 0, "the next entry of `{}` has over {} KiB; remove it", self.key, MAX_TASK_BYTES / 2048);
            batch.entries.truncate(fitting);
            let body =
                json!(batch.entries.iter().map(|entry| BASE64_STANDARD.encode(entry)).collect::<Vec<_>>()).to_string();
            let task = Task { label: FEED_LABEL.to_owned(), body, ..Task::new(format!("data:,{}", unique_name())) };
            let (url, (run, producing)) = (task.check()?, intake::join(crawl).await?);
            let stamp = Stamp::new(crawl.fingerprint(&task, &url), run, Token::random());
            intake.send(run, vec![Offer::new(task, &url, stamp, 0)]).land().await?;
            crash::point("fed", "");
            source.remove_fed(&self.key, &batch).await?;
            producing.release().await;
        }
        lock.release().await;
        Ok(true)
    }
}
