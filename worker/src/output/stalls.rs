//! Keeps trying an output that is away, and lets the worker know meanwhile.

use leveret_common::retry::{Outage, Patience, Service};
use leveret_common::{Error, Result};
use tokio::sync::watch;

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
