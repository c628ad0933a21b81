//! The tasks that make a Scrapy spider give its first requests. As tasks they are done once for the fleet, and outlast
//! any crash.

use std::convert::Infallible;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use leveret_common::store::{Feed, Store};
use leveret_common::task::{FEED_LABEL, MAX_TASK_BYTES, START_LABEL, Task};
use leveret_common::tls::ServiceTls;
use leveret_common::{Crawl, unique_name};
use serde::Deserialize;
use serde_json::json;

use crate::drain::{Converted, Drain, POLL};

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
        let mut drain = Drain::new(crawl, self.store()?, &self.key);
        while drain.move_some(|batch| self.convert(batch)).await.context("cannot read the spider's Redis key")? {}
        Ok(())
    }

    /// Outlasts any outage, since the entries stay in the key meanwhile.
    pub async fn keep_draining(&self, crawl: &Crawl) -> Result<Infallible> {
        let crawl = &crawl.patient();
        let mut drain = Drain::new(crawl, self.store()?.patient(), &self.key);
        tracing::info!("feeding from `{}`", self.key);
        loop {
            if !drain.move_some(|batch| self.convert(batch)).await? {
                tokio::time::sleep(POLL).await;
            }
        }
    }

    /// As many entries as fit go into one task, for the spider to read.
    fn convert(&self, batch: &mut Feed) -> Result<Vec<Converted>> {
        batch.entries.truncate(ENTRIES);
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
        let url = task.check()?;
        Ok(vec![Ok((task, url))])
    }
}
