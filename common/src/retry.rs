//! Waits for a service that is away. This is the only file that uses the `backoff` crate.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use backoff::backoff::Backoff;
use backoff::{ExponentialBackoff, ExponentialBackoffBuilder};
use tracing::{info, warn};

use crate::{Error, Locked, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// Gives up after a moment, because a person is waiting for an answer.
    Brief,
    Forever,
}

#[derive(Clone, Copy, Debug)]
pub enum Service {
    Broker,
    Redis,
    Output,
}

static RECONNECTS: [AtomicU64; 3] = [const { AtomicU64::new(0) }; 3];

impl Service {
    /// How often this process has connected again since the last call.
    pub fn take_reconnects(self) -> u64 {
        RECONNECTS[self as usize].swap(0, Ordering::Relaxed)
    }

    pub fn count_reconnect(self) {
        RECONNECTS[self as usize].fetch_add(1, Ordering::Relaxed);
    }

    fn name(self) -> &'static str {
        ["RabbitMQ", "Redis", "the output"][self as usize]
    }
}

static TROUBLES: Mutex<BTreeMap<u64, String>> = Mutex::new(BTreeMap::new());

/// Something that this process is waiting for. Until it is dropped, a worker reports it, and `status` shows it.
pub struct Trouble(u64);

impl Trouble {
    pub fn new(cause: impl Into<String>) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        TROUBLES.locked().insert(number, cause.into());
        Self(number)
    }

    /// The first few causes, once each.
    pub fn all() -> Vec<String> {
        let causes: std::collections::BTreeSet<String> = TROUBLES.locked().values().cloned().collect();
        causes.into_iter().take(4).collect()
    }
}

impl Drop for Trouble {
    fn drop(&mut self) {
        TROUBLES.locked().remove(&self.0);
    }
}

/// One stretch of failures: the growing pauses between tries, and what the log says of them.
pub struct Outage {
    service: Service,
    patience: Patience,
    pauses: Option<ExponentialBackoff>,
    logged: Option<Instant>,
    trouble: Option<Trouble>,
}

impl Outage {
    pub fn new(service: Service, patience: Patience) -> Self {
        Self { service, patience, pauses: None, logged: None, trouble: None }
    }

    /// Sleeps before the next try, or returns `error` if there is to be none.
    pub async fn wait(&mut self, error: Error) -> Result<()> {
        let pauses = self.pauses.get_or_insert_with(|| {
            ExponentialBackoffBuilder::new()
                .with_initial_interval(Duration::from_millis(50))
                .with_multiplier(2.0)
                .with_max_interval(Duration::from_secs(2))
                .with_max_elapsed_time((self.patience == Patience::Brief).then_some(Duration::from_secs(1)))
                .build()
        });
        let (Error::Away(cause), Some(pause)) = (&error, pauses.next_backoff()) else { return Err(error) };
        if self.patience == Patience::Forever && self.logged.is_none_or(|at| at.elapsed().as_secs() >= 30) {
            warn!("{cause}; trying again until it works");
            self.logged = Some(Instant::now());
        }
        self.trouble = Some(Trouble::new(cause));
        tokio::time::sleep(pause).await;
        Ok(())
    }

    pub fn end(&mut self) {
        (self.pauses, self.trouble) = (None, None);
        if self.logged.take().is_some() {
            info!("{} is back", self.service.name());
        }
    }
}

/// Runs `attempt` until it succeeds, fails for good, or `patience` runs out.
pub async fn patiently<T, F: Future<Output = Result<T>>>(
    service: Service,
    patience: Patience,
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    let mut outage = Outage::new(service, patience);
    loop {
        match attempt().await {
            Ok(value) => {
                outage.end();
                return Ok(value);
            }
            Err(error) => outage.wait(error).await?,
        }
    }
}
