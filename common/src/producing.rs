//! A producer's word that more tasks may come, which keeps the crawl from finishing.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::broker::Presence;
use crate::store::Store;
use crate::{Crawl, Result};

/// How long the word outlives its process.
const LIFE: Duration = Duration::from_secs(6);
const RENEW_EVERY: Duration = Duration::from_secs(1);

/// Renews itself until it is released or dropped. While Redis cannot be reached, it stands in the broker instead.
pub struct Producing {
    store: Store,
    id: String,
    renewing: AbortOnDropHandle<()>,
}

impl Producing {
    pub(crate) async fn start(crawl: &Crawl) -> Result<Self> {
        let (store, id) = (crawl.store.clone(), crate::unique_name());
        store.say_producing(&id, LIFE).await?;
        let renewing = AbortOnDropHandle::new(tokio::spawn(renew(crawl.patient(), id.clone())));
        Ok(Self { store, id, renewing })
    }

    /// If Redis is away, the word runs out by itself.
    pub async fn release(self) {
        self.renewing.abort();
        let _ = timeout(Duration::from_secs(2), self.store.say_producing(&self.id, Duration::ZERO)).await;
    }
}

async fn renew(crawl: Crawl, id: String) {
    let mut presence: Option<Presence> = None;
    loop {
        sleep(RENEW_EVERY).await;
        // The producer's own work meets any error too, and reports it.
        let mut renewed = std::pin::pin!(crawl.store.say_producing(&id, LIFE));
        while timeout(RENEW_EVERY, &mut renewed).await.is_err() {
            if !presence.as_ref().is_some_and(Presence::is_shown) {
                presence = Presence::show(&crawl.broker).await.ok();
            }
        }
    }
}
