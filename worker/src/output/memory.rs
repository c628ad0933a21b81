//! `--memory-budget`: the memory for pages that are being read and stored.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Clone)]
pub(crate) struct Memory {
    /// Both in KiB.
    free: Arc<Semaphore>,
    size: u32,
}

impl Memory {
    pub(crate) fn new(bytes: u64) -> Self {
        let size = (bytes / 1024).clamp(1, u64::from(u32::MAX >> 3)) as u32;
        Self { free: Arc::new(Semaphore::new(size as usize)), size }
    }

    /// Waits until there is room. What needs more than all of it runs alone.
    pub(crate) async fn reserve(&self, bytes: u64) -> Option<OwnedSemaphorePermit> {
        self.free.clone().acquire_many_owned((bytes / 1024).min(self.size.into()) as u32).await.ok()
    }
}
