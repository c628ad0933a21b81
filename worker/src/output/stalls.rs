//! Keeps trying an output that is away, and lets the worker know meanwhile.

use std::time::Duration;

use leveret_common::retry::{Outage, Patience, Service, Trouble};
use leveret_common::{Error, Result};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

const SLOW: Duration = Duration::from_secs(10);

/// Runs a write. If that takes long, `status` says so, even while it blocks its thread.
pub(super) async fn said_if_slow<T>(write: impl Future<Output = T>) -> T {
    let _voice = AbortOnDropHandle::new(tokio::spawn(async {
        tokio::time::sleep(SLOW).await;
        let _trouble = Trouble::new("a write to the output is taking long; check its disk, its network or its reader");
        std::future::pending::<()>().await
    }));
    write.await
}

/// Counts the writes that are failing. While there is one, the worker takes no tasks.
#[derive(Clone, Default)]
pub(crate) struct Stalls(watch::Sender<usize>);

impl Stalls {
    pub(crate) fn watch(&self) -> watch::Receiver<usize> {
        self.0.subscribe()
    }

    /// Tries `write` until it works, or fails for good.
    pub(super) async fn insist<T, F: Future<Output = Result<T>>>(&self, mut write: impl FnMut() -> F) -> Result<T> {
        let (mut outage, mut stalled) = (Outage::new(Service::Output, Patience::Forever), false);
        let result = loop {
            match write().await {
                Err(error @ Error::Away(_)) => {
                    if !std::mem::replace(&mut stalled, true) {
                        self.0.send_modify(|stalls| *stalls += 1);
                    }
                    outage.wait(error).await?;
                }
                result => break result,
            }
        };
        if stalled {
            outage.end();
            self.0.send_modify(|stalls| *stalls -= 1);
        }
        result
    }
}
