//! `--memory-budget`: the memory for pages that are being read, and for their records and links until those are safe.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Clone)]
pub(crate) struct Memory {
    /// Both in KiB.
    free: Arc<Semaphore>,
    size: u32,
}

/// A part of the budget, which goes back when this is dropped.
#[derive(Default)]
pub(crate) struct Share(Option<OwnedSemaphorePermit>);

impl Memory {
    pub(crate) fn new(bytes: u64) -> Self {
        let size = (bytes / 1024).clamp(1, u64::from(u32::MAX >> 3)) as u32;
        Self { free: Arc::new(Semaphore::new(size as usize)), size }
    }

    /// Waits until there is room. What needs more than all of it runs alone.
    pub(crate) async fn reserve(&self, bytes: u64) -> Share {
        Share(self.free.clone().acquire_many_owned((bytes / 1024).min(self.size.into()) as u32).await.ok())
    }
}

impl Share {
    /// Splits off `bytes`, or all that there is.
    pub(crate) fn take(&mut self, bytes: u64) -> Self {
        Self(self.0.as_mut().and_then(|whole| whole.split(((bytes / 1024) as usize).min(whole.num_permits()))))
    }
}
