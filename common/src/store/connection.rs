//! Connects to Redis, directly or through Sentinel, and connects again after any failure.

use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ConnectionAddr, ErrorKind, RedisError, RedisResult};
use tokio::sync::Mutex;

use super::address::Address;
use super::script::LEDGER_FORMAT;
use crate::net::{ServiceTls, WANTS_CERTIFICATE, find_cause, wants_certificate};
use crate::retry::Service;
use crate::{Error, Result};

const CONNECT_TIME: Duration = Duration::from_secs(3);
const ANSWER_TIME: Duration = Duration::from_secs(5);
/// A master that Sentinel has replaced goes on taking writes for a while, and they are lost.
const ASK_SENTINEL_EVERY: Duration = Duration::from_secs(2);

pub(super) struct Connector {
    /// Hosts and ports, for messages.
    place: String,
    state: Mutex<State>,
}

struct State {
    address: Address,
    open: Option<Open>,
    was_open: bool,
}

struct Open {
    connection: MultiplexedConnection,
    server: ConnectionAddr,
    since: Instant,
    checked: Instant,
}

impl Connector {
    pub(super) fn new(url: &str, tls: ServiceTls) -> anyhow::Result<Self> {
        let (address, place) = Address::parse(url, tls)?;
        Ok(Self { place, state: Mutex::new(State { address, open: None, was_open: false }) })
    }

    /// Makes one attempt. After any error the connection is dropped, since a timeout alone would not replace it.
    pub(super) async fn call<T, F: Future<Output = RedisResult<T>>>(
        &self,
        call: impl FnOnce(MultiplexedConnection) -> F,
    ) -> Result<T> {
        let (connection, since) = self.connection().await.map_err(|error| self.explain(&error))?;
        match call(connection).await {
            Ok(value) => Ok(value),
            Err(error) => {
                self.state.lock().await.open.take_if(|open| open.since == since);
                Err(self.explain(&error))
            }
        }
    }

    async fn connection(&self) -> RedisResult<(MultiplexedConnection, Instant)> {
        let State { address, open: slot, was_open } = &mut *self.state.lock().await;
        if let Some(open) = slot.as_mut().filter(|open| open.checked.elapsed() > ASK_SENTINEL_EVERY) {
            let moved = address.master().await.is_ok_and(|master| *master.get_connection_info().addr() != open.server);
            open.checked = Instant::now();
            slot.take_if(|_| moved);
        }
        let open = match slot {
            Some(open) => open,
            closed => {
                let (master, config) = (address.master().await?, AsyncConnectionConfig::new());
                let config = config.set_connection_timeout(Some(CONNECT_TIME)).set_response_timeout(Some(ANSWER_TIME));
                let connection = master.get_multiplexed_async_connection_with_config(&config).await?;
                if std::mem::replace(was_open, true) {
                    Service::Redis.count_reconnect();
                }
                let (server, now) = (master.get_connection_info().addr().clone(), Instant::now());
                closed.insert(Open { connection, server, since: now, checked: now })
            }
        };
        Ok((open.connection.clone(), open.since))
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
            (ErrorKind::MasterNameNotFoundBySentinel, _) => {
                fatal("has no master of that name; correct it in REDIS_URL")
            }
            (_, Some("NEWERFORMAT")) => fatal(&format!(
                "holds a ledger of format {}, and this Leveret reads formats up to {LEDGER_FORMAT}; it was left \
                 untouched, so upgrade Leveret",
                error.detail().unwrap_or_default()
            )),
            (_, Some("MOVED" | "CROSSSLOT")) => fatal("is a Redis Cluster; use one server, or Sentinel"),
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
