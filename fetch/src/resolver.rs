//! Resolves host names for the HTTP client, which connects only to the addresses that the guard has passed.

use std::error::Error;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use quick_cache::sync::Cache;
use tokio::sync::Semaphore;

use leveret_common::ByHost;

use crate::guard::Guard;

/// The system's resolver gives no time to live, so answers are kept briefly.
const KEEP: Duration = Duration::from_secs(60);
const MOST_NAMES: usize = 4096;
/// Each look-up takes a thread, which then keeps memory. So only this many are under way that are not yet `SLOW`, and
/// there are many threads only where the name server needs them.
const AT_ONCE: usize = 8;
const SLOW: Duration = Duration::from_millis(4);

#[derive(Debug, thiserror::Error)]
#[error("{host} does not resolve: {source}")]
pub(crate) struct Unresolved {
    host: String,
    source: std::io::Error,
}

type Answers = Cache<String, (Instant, Vec<SocketAddr>)>;

#[derive(Clone)]
pub(crate) struct Resolver {
    guard: Arc<Guard>,
    /// From the hosts' tables.
    given: Arc<ByHost<Vec<IpAddr>>>,
    answers: Arc<Answers>,
    starting: Arc<Semaphore>,
    trusted: Option<Arc<str>>,
}

impl Resolver {
    pub(crate) fn new(guard: Guard, given: ByHost<Vec<IpAddr>>) -> Self {
        Self {
            guard: Arc::new(guard),
            given: Arc::new(given),
            answers: Arc::new(Cache::new(MOST_NAMES)),
            starting: Arc::new(Semaphore::new(AT_ONCE)),
            trusted: None,
        }
    }

    /// The same, apart from one name that may be private: a proxy's.
    pub(crate) fn trusting(&self, name: Option<&str>) -> Self {
        Self { trusted: name.map(Arc::from), ..self.clone() }
    }

    async fn ask_system(&self, host: &str) -> std::io::Result<Vec<SocketAddr>> {
        let place = self.starting.acquire().await;
        let mut asking = std::pin::pin!(tokio::net::lookup_host((host, 0)));
        let quick = tokio::time::timeout(SLOW, &mut asking).await;
        drop(place);
        Ok(if let Ok(found) = quick { found } else { asking.await }?.collect())
    }

    /// The error is an [`Unresolved`] or a [`crate::guard::Refused`].
    pub(crate) async fn lookup(&self, host: &str) -> Result<Vec<SocketAddr>, Box<dyn Error + Send + Sync>> {
        if let Some((_, addresses)) = self.answers.get(host).filter(|(since, _)| since.elapsed() < KEEP) {
            return Ok(addresses);
        }
        let addresses: Vec<SocketAddr> = match self.given.of(host) {
            Some(given) => given.iter().map(|address| (*address, 0).into()).collect(),
            // As in a browser (RFC 6761).
            None if host.ends_with(".localhost") => vec![(Ipv4Addr::LOCALHOST, 0).into()],
            None => self.ask_system(host).await.map_err(|source| Unresolved { host: host.to_owned(), source })?,
        };
        if self.trusted.as_deref() == Some(host) {
            return Ok(addresses);
        }
        // A proxy would pick among them itself, so one private address refuses the name.
        let refused = |address: &SocketAddr| self.guard.check(address.ip()).err();
        // `localhost` is also ::1, which need not be allowed beside 127.0.0.1.
        let has_v4 = addresses.iter().any(SocketAddr::is_ipv4);
        let is_spare = |address: &SocketAddr| {
            has_v4 && address.is_ipv6() && address.ip().is_loopback() && refused(address).is_some()
        };
        let addresses: Vec<SocketAddr> = addresses.into_iter().filter(|address| !is_spare(address)).collect();
        if let Some(refused) = addresses.iter().find_map(refused) {
            return Err(refused.into());
        }
        self.answers.insert(host.to_owned(), (Instant::now(), addresses.clone()));
        Ok(addresses)
    }
}
