//! What every part of Leveret shares, and the only code that speaks AMQP or Redis.
//!
//! - [`task`], [`fingerprint`], [`pack`] and [`record`]: what travels through a crawl. [`drops`]: what is taken out.
//!   [`revisit`]: what one run leaves for the next.
//! - [`broker`]: RabbitMQ, which holds every task. [`store`]: Redis, which holds the ledger, leases and gates.
//! - [`Crawl`] joins the two; [`intake`], [`producing`], [`dead_letters`], [`orders`], [`waiting`], [`progress`] and
//!   [`losses`] need both. [`clock`] is Redis's time.
//! - [`settings`]: options and the settings file; [`ByHost`]
//!   holds what its hosts' tables set.
//! - [`checkup`]: what `doctor` finds. [`retry`]: waiting for a service that is away. [`tls`]: certificates.

#[cfg(feature = "services")]
pub mod broker;
mod by_host;
pub mod checkup;
#[cfg(feature = "services")]
pub mod clock;
pub mod crash;
#[cfg(feature = "services")]
mod crawl;
#[cfg(feature = "services")]
pub mod dead_letters;
pub mod drops;
pub mod fingerprint;
#[cfg(feature = "services")]
pub mod intake;
#[cfg(feature = "services")]
pub mod losses;
#[cfg(feature = "services")]
pub mod orders;
pub mod pack;
#[cfg(feature = "services")]
pub mod producing;
#[cfg(feature = "services")]
pub mod progress;
pub mod record;
mod render;
mod request_options;
#[cfg(feature = "services")]
pub mod retry;
pub mod revisit;
pub mod settings;
#[cfg(feature = "services")]
pub mod store;
pub mod task;
pub mod text;
#[cfg(feature = "services")]
pub mod tls;
#[cfg(feature = "services")]
pub mod waiting;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use by_host::ByHost;
#[cfg(feature = "services")]
pub use crawl::{Crawl, Endpoints};

/// What went wrong with RabbitMQ or Redis. No message holds a password.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Trying again may help.
    #[error("{0}")]
    Away(String),
    /// Only a person can help: a wrong password, a newer format, a queue that is not ours.
    #[error("{0}")]
    Fatal(String),
    /// The broker will never take this message, and still takes others.
    #[error("{0}")]
    TooLarge(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Locks a mutex even after a panic in another task, so that one bad page cannot stop a whole worker.
pub trait Locked<T> {
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Locked<T> for Mutex<T> {
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A name that no other process on any machine has: host, process id and a random part.
pub fn unique_name() -> String {
    let system = rustix::system::uname();
    let host = system.nodename().to_string_lossy();
    let host: String = host.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(32).collect();
    format!("{host}-{}-{:08x}", std::process::id(), getrandom::u32().unwrap_or_else(|_| fastrand::u32(..)))
}

/// Gives this thread's random numbers a seed from the system. The default seed is made of the thread's number and
/// the time since boot, which two processes can share.
pub fn seed_random() {
    if let Ok(seed) = getrandom::u64() {
        fastrand::seed(seed);
    }
}
