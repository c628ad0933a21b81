//! Connects to Redis, directly or through Sentinel, and connects again after any failure.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, ErrorKind, RedisError, RedisResult, TlsCertificates};
use tokio::sync::Mutex;

use super::script::LEDGER_FORMAT;
use crate::net::find_cause;
use crate::retry::Service;
use crate::{Error, Result};

const CONNECT_TIME: Duration = Duration::from_secs(3);
const ANSWER_TIME: Duration = Duration::from_secs(5);
/// A master that Sentinel has replaced goes on taking writes for a while, and they are lost.
const ASK_SENTINEL_EVERY: Duration = Duration::from_secs(2);
const FORM: &str = "the Redis URL is not of the form redis://[USER]:PASSWORD@HOST:PORT/DB or \
                    redis+sentinel://[USER]:PASSWORD@HOST:PORT,HOST:PORT/MASTER/DB; percent-encode any of \
                    / ? # @ % in the password";

pub(super) struct Connector {
    target: Target,
    ca: Option<String>,
    /// Hosts and ports, for messages.
    place: String,
    open: Mutex<Option<Open>>,
    was_open: AtomicBool,
}

enum Target {
    Direct(String),
    /// The master's URL is its address between `before` and `after`.
    Sentinels {
        urls: Vec<String>,
        master: String,
        before: String,
        after: String,
    },
}

struct Open {
    connection: MultiplexedConnection,
    url: String,
    since: Instant,
    checked: Instant,
}

impl Connector {
    pub fn new(url: &str, ca: Option<String>) -> anyhow::Result<Self> {
        let (scheme, rest) = url.trim().split_once("://").context(FORM)?;
        let (user, rest) =
            rest.rsplit_once('@').map_or((String::new(), rest), |(user, rest)| (format!("{user}@"), rest));
        ensure!(!user.contains(['/', '?', '#']), FORM);
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let target = match scheme.strip_suffix("+sentinel") {
            None => Target::Direct(url.trim().to_owned()),
            Some(scheme) => {
                let (path, password) = path.split_once("?sentinel_password=").unwrap_or((path, ""));
                let (master, database) = path.split_once('/').unwrap_or((path, "0"));
                ensure!(!master.is_empty(), FORM);
                let login = if password.is_empty() { String::new() } else { format!(":{password}@") };
                let port = |host: &str| if host.ends_with(']') || !host.contains(':') { ":26379" } else { "" };
                Target::Sentinels {
                    urls: hosts.split(',').map(|host| format!("{scheme}://{login}{host}{}", port(host))).collect(),
                    master: master.to_owned(),
                    before: format!("{scheme}://{user}"),
                    after: format!("/{database}"),
                }
            }
        };
        let urls = match &target {
            Target::Direct(url) => std::slice::from_ref(url),
            Target::Sentinels { urls, .. } => urls,
        };
        ensure!(urls.iter().all(|url| Client::open(url.as_str()).is_ok()), FORM);
        Ok(Self { target, ca, place: hosts.to_owned(), open: Mutex::default(), was_open: AtomicBool::new(false) })
    }

    /// Makes one attempt. After any error the connection is dropped, since a timeout alone would not replace it.
    pub async fn call<T, F: Future<Output = RedisResult<T>>>(
        &self,
        call: impl FnOnce(MultiplexedConnection) -> F,
    ) -> Result<T> {
        let (connection, since) = self.connection().await.map_err(|error| self.explain(&error))?;
        match call(connection).await {
            Ok(value) => Ok(value),
            Err(error) => {
                self.open.lock().await.take_if(|open| open.since == since);
                Err(self.explain(&error))
            }
        }
    }

    async fn connection(&self) -> RedisResult<(MultiplexedConnection, Instant)> {
        let mut slot = self.open.lock().await;
        if let (Some(open), Target::Sentinels { .. }) = (&mut *slot, &self.target)
            && open.checked.elapsed() > ASK_SENTINEL_EVERY
        {
            let moved = self.master_url().await.is_ok_and(|url| url != open.url);
            open.checked = Instant::now();
            slot.take_if(|_| moved);
        }
        let open = match &mut *slot {
            Some(open) => open,
            closed => {
                let url = self.master_url().await?;
                let connection = self.connect(&url, CONNECT_TIME).await?;
                if self.was_open.swap(true, Ordering::Relaxed) {
                    Service::Redis.count_reconnect();
                }
                closed.insert(Open { connection, url, since: Instant::now(), checked: Instant::now() })
            }
        };
        Ok((open.connection.clone(), open.since))
    }

    async fn master_url(&self) -> RedisResult<String> {
        let (urls, master, before, after) = match &self.target {
            Target::Direct(url) => return Ok(url.clone()),
            Target::Sentinels { urls, master, before, after } => (urls, master, before, after),
        };
        let ask = |url| async move {
            let mut sentinel = self.connect(url, Duration::from_secs(1)).await?;
            let mut command = redis::cmd("SENTINEL");
            let found = command.arg("GET-MASTER-ADDR-BY-NAME").arg(master).query_async(&mut sentinel).await?;
            Option::<(String, u16)>::ok_or(found, (ErrorKind::MasterNameNotFoundBySentinel, "no such master").into())
        };
        let asks = urls.iter().map(|url| Box::pin(ask(url.as_str())));
        let ((host, port), _): (_, Vec<_>) =
            futures_util::future::select_ok(asks).await.map_err(|error: RedisError| error)?;
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        Ok(format!("{before}{host}:{port}{after}"))
    }

    async fn connect(&self, url: &str, time: Duration) -> RedisResult<MultiplexedConnection> {
        let info = Client::open(url)?.get_connection_info().clone();
        let info = info.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let client = match self.ca.clone().filter(|_| url.starts_with("rediss")) {
            Some(ca) => Client::build_with_tls(info, TlsCertificates { client_tls: None, root_cert: Some(ca.into()) })?,
            None => Client::open(info)?,
        };
        let config = AsyncConnectionConfig::new().set_connection_timeout(Some(time));
        client.get_multiplexed_async_connection_with_config(&config.set_response_timeout(Some(ANSWER_TIME))).await
    }

    fn explain(&self, error: &RedisError) -> Error {
        let place = &self.place;
        let fatal = |cause: &str| Error::Fatal(format!("Redis at {place} {cause}"));
        let first =
            error.clone().into_server_errors().and_then(|errors| errors.first().map(|(_, one)| one.code().to_owned()));
        if let Some(tls @ rustls::Error::InvalidCertificate(_)) = find_cause(error) {
            return fatal(&format!(
                "has a certificate that is not trusted ({tls}); name its authority with --services-ca"
            ));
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
            (_, Some("NOPERM" | "WRONGTYPE")) => fatal(&format!("refused a command: {error}")),
            (_, Some("OOM")) => Error::Away(format!("Redis at {place} is full; raise its maxmemory")),
            _ if error.is_connection_refusal() => {
                Error::Away(format!("Redis at {place}: {error} (start it, set REDIS_URL, or run `leveret up`)"))
            }
            _ => Error::Away(format!("Redis at {place}: {error}")),
        }
    }
}
