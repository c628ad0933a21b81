//! Connects to Redis, directly, through Sentinel or in a cluster, and connects again after any failure.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::{ConnectionAddr, ErrorKind, RedisError, RedisResult};
use tokio::sync::Mutex;

use super::address::Address;
use super::script::LEDGER_FORMAT;
use crate::retry::Service;
use crate::tls::{ServiceTls, WANTS_CERTIFICATE, find_cause, wants_certificate};
use crate::{Error, Result};

/// A master that Sentinel has replaced goes on taking writes for a while, and they are lost.
const ASK_SENTINEL_EVERY: Duration = Duration::from_secs(2);

pub(super) struct Connector {
    /// Hosts and ports, for messages.
    place: String,
    /// A key in the crawl's slot.
    home: String,
    is_cluster: OnceLock<bool>,
    state: Mutex<State>,
}

struct State {
    address: Address,
    /// By the key that each was made for. `None` for one that has failed.
    open: HashMap<String, Option<Open>>,
}

struct Open {
    connection: MultiplexedConnection,
    server: ConnectionAddr,
    since: Instant,
    checked: Instant,
}

impl Connector {
    pub(super) fn new(url: &str, tls: ServiceTls, home: String) -> anyhow::Result<Self> {
        let (address, place) = Address::parse(url, tls)?;
        Ok(Self {
            place,
            home,
            is_cluster: OnceLock::new(),
            state: Mutex::new(State { address, open: HashMap::new() }),
        })
    }

    /// Makes one attempt to connect, the first time.
    pub(super) async fn is_cluster(&self) -> Result<bool> {
        if self.is_cluster.get().is_none() {
            Box::pin(self.connection(&self.home)).await.map_err(|error| self.explain(&error))?;
        }
        Ok(self.is_cluster.get() == Some(&true))
    }

    /// Makes one attempt, on the crawl's server.
    pub(super) async fn call<T, F: Future<Output = RedisResult<T>>>(
        &self,
        call: impl FnOnce(MultiplexedConnection) -> F,
    ) -> Result<T> {
        self.call_beside(&self.home, call).await
    }

    /// The same, on the server that has `key`. After any error the connection is dropped, since a timeout alone would
    /// not replace it, and so a cluster is asked anew where the key is.
    pub(super) async fn call_beside<T, F: Future<Output = RedisResult<T>>>(
        &self,
        key: &str,
        call: impl FnOnce(MultiplexedConnection) -> F,
    ) -> Result<T> {
        let key = if self.is_cluster().await? { key } else { &self.home };
        let (connection, since) = self.connection(key).await.map_err(|error| self.explain(&error))?;
        match call(connection).await {
            Ok(value) => Ok(value),
            Err(error) => {
                self.state.lock().await.open.get_mut(key).map(|slot| slot.take_if(|open| open.since == since));
                Err(self.explain(&error))
            }
        }
    }

    async fn connection(&self, key: &str) -> RedisResult<(MultiplexedConnection, Instant)> {
        let State { address, open: all } = &mut *self.state.lock().await;
        if let Some(Some(open)) = all.get_mut(key) {
            let is_due = open.checked.elapsed() > ASK_SENTINEL_EVERY;
            if !is_due || !Box::pin(address.has_left(&open.server)).await {
                open.checked = if is_due { Instant::now() } else { open.checked };
                return Ok((open.connection.clone(), open.since));
            }
            all.insert(key.to_owned(), None);
        }
        let (connection, server, is_cluster) = Box::pin(address.connect(key)).await?;
        self.is_cluster.get_or_init(|| is_cluster);
        let now = Instant::now();
        let open = Open { connection: connection.clone(), server, since: now, checked: now };
        if all.insert(key.to_owned(), Some(open)).is_some() {
            Service::Redis.count_reconnect();
        }
        Ok((connection, now))
    }

    fn explain(&self, error: &RedisError) -> Error {
        let (place, words) = (&self.place, error.to_string());
        let fatal = |cause: &str| Error::Fatal(format!("Redis at {place} {cause}"));
        let first =
            error.clone().into_server_errors().and_then(|errors| errors.first().map(|(_, one)| one.code().to_owned()));
        if let Some(tls @ rustls::Error::InvalidCertificate(_)) = find_cause(error) {
            return fatal(&format!(
                "has a certificate that is not trusted ({tls}); name its authority with --services-ca"
            ));
        }
        if let Some(tls) = find_cause(error).filter(|tls| wants_certificate(tls)) {
            return fatal(&format!("{WANTS_CERTIFICATE} ({tls})"));
        }
        match (error.kind(), error.code().or(first.as_deref())) {
            (ErrorKind::AuthenticationFailed, _) | (_, Some("NOAUTH" | "WRONGPASS")) => {
                fatal("refused the password, or needs one; correct it in REDIS_URL or --redis-url")
            }
            (ErrorKind::InvalidClientConfig, _) if words.contains("is no cluster") => {
                fatal("is no cluster, so name one server in REDIS_URL, or use redis+sentinel://")
            }
            (ErrorKind::MasterNameNotFoundBySentinel, _) => {
                fatal("has no master of that name; correct it in REDIS_URL")
            }
            (_, Some("NEWERFORMAT")) => fatal(&format!(
                "holds a ledger of format {}, and this Leveret reads formats up to {LEDGER_FORMAT}; it was left \
                 untouched, so upgrade Leveret",
                error.detail().unwrap_or_default()
            )),
            (_, Some("MOVED" | "CROSSSLOT")) if self.is_cluster.get() == Some(&false) => {
                fatal("is a cluster that does not say where its keys are; let its user run CLUSTER KEYSLOT and SLOTS")
            }
            _ if words.contains("SELECT is not allowed in cluster mode") => {
                fatal("is a cluster, which has only database 0; correct the end of REDIS_URL or --redis-url")
            }
            // A script that meets a failover, or a slot that is being moved.
            _ if ["cluster is down", "non local key", "slot not served", "during rehashing", "unstable state"]
                .iter()
                .any(|sign| words.to_lowercase().contains(sign)) =>
            {
                Error::Away(format!("Redis at {place}: {error}"))
            }
            (_, Some("WRONGTYPE")) => {
                fatal(&format!("has a key of another type ({error}); name another key or --name"))
            }
            _ if words.contains("DB index is out of range") => {
                fatal("has no database of that number; correct the end of REDIS_URL or --redis-url")
            }
            // A script's refusal comes as a plain error, and so does that of a server which has no free connection.
            (_, Some("NOPERM" | "ERR")) if !words.contains("max number of clients") => fatal(&format!(
                "refused a command ({words}); its user needs all commands but @dangerous ones, on the keys leveret:*"
            )),
            (_, Some("OOM")) => Error::Away(format!("Redis at {place} is full; raise its maxmemory")),
            _ if error.is_connection_refusal() => {
                Error::Away(format!("Redis at {place}: {error} (start it, set REDIS_URL, or run `leveret up`)"))
            }
            _ => Error::Away(format!("Redis at {place}: {error}")),
        }
    }
}
