//! Resolves host names for the HTTP client, which connects only to the addresses that the guard has passed.

use std::collections::HashMap;
use std::error::Error;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use reqwest::dns::{Addrs, Name, Resolve, Resolving};

use super::Guard;
use crate::Locked;

/// The system's resolver gives no time to live, so answers are kept briefly.
const KEEP: Duration = Duration::from_secs(60);
const MOST_NAMES: usize = 4096;

#[derive(Debug, thiserror::Error)]
#[error("{host} does not resolve: {source}")]
pub struct Unresolved {
    host: String,
    source: std::io::Error,
}

type Answers = HashMap<String, (Instant, Vec<SocketAddr>)>;

#[derive(Clone)]
pub struct Resolver {
    guard: Arc<Guard>,
    answers: Arc<Mutex<Answers>>,
}

impl Resolver {
    pub fn new(guard: Guard) -> Self {
        Self { guard: Arc::new(guard), answers: Arc::default() }
    }

    /// The error is an [`Unresolved`] or a [`super::Refused`].
    pub async fn lookup(&self, host: &str) -> Result<Vec<SocketAddr>, Box<dyn Error + Send + Sync>> {
        if let Some((_, addresses)) = self.answers.locked().get(host).filter(|(since, _)| since.elapsed() < KEEP) {
            return Ok(addresses.clone());
        }
        let found = tokio::net::lookup_host((host, 0)).await;
        let found = found.map_err(|source| Unresolved { host: host.to_owned(), source })?;
        let (mut addresses, mut refusal) = (Vec::new(), None);
        for address in found {
            match self.guard.check(address.ip()) {
                Ok(()) => addresses.push(address),
                Err(refused) => refusal = Some(refused),
            }
        }
        if let Some(refused) = refusal.filter(|_| addresses.is_empty()) {
            return Err(refused.into());
        }
        let mut answers = self.answers.locked();
        if answers.len() >= MOST_NAMES {
            answers.clear();
        }
        answers.insert(host.to_owned(), (Instant::now(), addresses.clone()));
        Ok(addresses)
    }
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let resolver = self.clone();
        Box::pin(async move { Ok(Box::new(resolver.lookup(name.as_str()).await?.into_iter()) as Addrs) })
    }
}
