//! A lock, which a process holds only while it lives.

use std::time::Duration;

use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::Store;
use super::script::script;
use crate::Result;

/// How long a hold outlives its process.
const HOLD_TIME: Duration = Duration::from_secs(6);

/// Renews itself until it is released or dropped. Dropped, it ends within six seconds.
pub struct Hold {
    store: Store,
    lock: String,
    owner: String,
    renewing: AbortOnDropHandle<()>,
}

impl Hold {
    /// Another process has taken the lock, while this one could not renew it.
    pub fn is_lost(&self) -> bool {
        self.renewing.is_finished()
    }

    /// If Redis is away, the hold ends by itself.
    pub async fn release(self) {
        self.renewing.abort();
        let _ = tokio::time::timeout(Duration::from_secs(2), self.store.hold(&self.lock, &self.owner, Duration::ZERO))
            .await;
    }
}

impl Store {
    async fn hold(&self, name: &str, owner: &str, time: Duration) -> Result<bool> {
        let input = json!({ "name": name, "owner": owner, "time": time.as_millis() as u64 });
        self.run(script!("lock"; runs_when_full), input).await
    }

    fn renewed(&self, lock: String, owner: String) -> Hold {
        let (store, held, name) = (self.clone(), lock.clone(), owner.clone());
        let renewing = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(HOLD_TIME / 6).await;
            // The work that this hold is for meets any error too, and reports it.
            while store.hold(&held, &name, HOLD_TIME).await.unwrap_or(true) {
                tokio::time::sleep(HOLD_TIME / 6).await;
            }
        }));
        Hold { store: self.clone(), lock, owner, renewing }
    }

    /// Waits until no other process holds the lock `name`. `on_wait` is called once if that takes a while.
    pub async fn lock(&self, name: &str, on_wait: impl FnOnce()) -> Result<Hold> {
        let (lock, owner, mut on_wait) = (name.to_owned(), crate::unique_name(), Some(on_wait));
        let start = std::time::Instant::now();
        while !self.hold(&lock, &owner, HOLD_TIME).await? {
            if let Some(on_wait) = on_wait.take_if(|_| start.elapsed().as_secs() >= 1) {
                on_wait();
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(self.renewed(lock, owner))
    }

    /// `None` if another holds the lock `name`.
    pub async fn try_lock(&self, name: &str) -> Result<Option<Hold>> {
        let owner = crate::unique_name();
        Ok(self.hold(name, &owner, HOLD_TIME).await?.then(|| self.renewed(name.to_owned(), owner)))
    }

    pub(crate) async fn is_locked(&self, name: &str) -> Result<bool> {
        self.query(redis::cmd("EXISTS").arg(self.key(&format!("lock:{name}")).await?)).await
    }
}
