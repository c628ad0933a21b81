//! What every part of Leveret shares, and the only code that speaks AMQP or Redis.

pub mod fingerprint;
pub mod net;
pub mod record;
pub mod settings;
pub mod task;
pub mod text;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex even after a panic in another task, so that one bad page cannot stop a whole worker.
pub trait Locked<T> {
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Locked<T> for Mutex<T> {
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
