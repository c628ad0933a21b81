//! Reads a Redis URL, which names one server, some nodes of a cluster, or the sentinels that know the master.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::sentinel::{SentinelClient, SentinelClientBuilder, SentinelServerType};
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo,
    RedisResult, TlsCertificates, TlsMode,
};

use super::cluster;
use crate::tls::ServiceTls;

const CONNECT_TIME: Duration = Duration::from_secs(3);
const ANSWER_TIME: Duration = Duration::from_secs(5);
const FORM: &str = "the Redis URL is not of the form redis://[USER]:PASSWORD@HOST:PORT/DB or \
                    redis+sentinel://[USER]:PASSWORD@HOST:PORT,HOST:PORT/MASTER/DB; percent-encode any of \
                    / ? # @ % in the password";

pub(super) enum Address {
    /// One server, or a cluster's nodes: those of the URL, and then those that it has named.
    Direct(Vec<Client>),
    /// With the name of their master.
    Sentinels(Box<SentinelClient>, String),
}

impl Address {
    /// Also returns the hosts and ports, for messages.
    pub(super) fn parse(url: &str, ServiceTls { ca, identity }: ServiceTls) -> Result<(Self, String)> {
        let (scheme, rest) = url.trim().split_once("://").context(FORM)?;
        let (user, rest) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
        ensure!(!user.contains(['/', '?', '#']), FORM);
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let client_tls =
            identity.map(|own| ClientTlsConfig { client_cert: own.chain.into(), client_key: own.key.into() });
        let is_needed = scheme.starts_with("rediss") && (ca.is_some() || client_tls.is_some());
        let ca = is_needed.then(|| TlsCertificates { client_tls, root_cert: ca.map(Into::into) });
        let address = match scheme.strip_suffix("+sentinel") {
            None => {
                let clients = hosts
                    .split(',')
                    .map(|host| direct(&format!("{scheme}://{user}{host}{}", &rest[hosts.len()..]), ca.clone()));
                clients.collect::<RedisResult<_>>().map(Self::Direct)
            }
            Some(scheme) => {
                let (path, password) = path.split_once("?sentinel_password=").unwrap_or((path, ""));
                let (name, database) = path.split_once('/').unwrap_or((path, "0"));
                ensure!(!name.is_empty(), FORM);
                let port = |host: &str| if host.ends_with(']') || !host.contains(':') { ":26379" } else { "" };
                let url = |host| format!("{scheme}://:{password}@{host}{}", port(host));
                let master = format!("{scheme}://{user}master/{database}");
                sentinels(hosts.split(',').map(url), name, &master, ca)
            }
        };
        // The library's error may quote the URL, with its password.
        Ok((address.ok().context(FORM)?, hosts.to_owned()))
    }

    /// The server that has `key` now, and whether it is one of a cluster.
    pub(super) async fn connect(&mut self, key: &str) -> RedisResult<(MultiplexedConnection, ConnectionAddr, bool)> {
        let clients = match self {
            Self::Direct(clients) => clients,
            Self::Sentinels(sentinels, name) => {
                let master = master_of(sentinels, name).await?;
                return Ok((open(&master).await?, place_of(&master).clone(), false));
            }
        };
        // Each attempt asks another node first, since one may be dead or may not know of a failover.
        let mut failure = None;
        for _ in 0..clients.len() {
            match through_first(clients, key).await {
                Ok(found) => {
                    clients.rotate_left(1);
                    return Ok(found);
                }
                Err(error) => failure = failure.or(Some(error)),
            }
            clients.rotate_left(1);
        }
        Err(failure.unwrap_or((ErrorKind::Io, "the URL names no server").into()))
    }

    /// Whether Sentinel has made another server than `place` the master. A cluster's old master says so itself.
    pub(super) async fn has_left(&mut self, place: &ConnectionAddr) -> bool {
        let Self::Sentinels(sentinels, name) = self else { return false };
        master_of(sentinels, name).await.is_ok_and(|master| place_of(&master) != place)
    }
}

fn place_of(client: &Client) -> &ConnectionAddr {
    client.get_connection_info().addr()
}

async fn open(client: &Client) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new().set_connection_timeout(Some(CONNECT_TIME));
    client.get_multiplexed_async_connection_with_config(&config.set_response_timeout(Some(ANSWER_TIME))).await
}

/// Adds the nodes that it hears of to `clients`.
async fn through_first(
    clients: &mut Vec<Client>,
    key: &str,
) -> RedisResult<(MultiplexedConnection, ConnectionAddr, bool)> {
    let asked = clients[0].clone();
    let mut connection = open(&asked).await?;
    let Some(layout) = cluster::locate(&mut connection, key).await? else {
        if clients.len() > 1 {
            return Err((ErrorKind::InvalidClientConfig, "is no cluster").into());
        }
        return Ok((connection, place_of(&asked).clone(), false));
    };
    for node in layout.nodes {
        let client = like(&asked, node)?;
        if clients.iter().all(|known| place_of(known) != place_of(&client)) {
            clients.push(client);
        }
    }
    let master = like(&asked, layout.master)?;
    Ok((open(&master).await?, place_of(&master).clone(), true))
}

/// A client for another node, with the same login and TLS.
fn like(model: &Client, (new_host, new_port): cluster::Node) -> RedisResult<Client> {
    let mut place = place_of(model).clone();
    if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } = &mut place {
        *port = new_port;
        if !new_host.is_empty() {
            *host = new_host;
        }
    }
    Client::open(model.get_connection_info().clone().set_addr(place))
}

async fn master_of(sentinels: &mut SentinelClient, name: &str) -> RedisResult<Client> {
    match sentinels.async_get_client().await {
        // The library says the same of a wrong name and of a master that is being replaced.
        Err(error) if error.kind() == ErrorKind::MasterNameNotFoundBySentinel => {
            let sentinel = sentinels.async_get_sentinel_client().await?;
            let mut connection = sentinel.get_multiplexed_async_connection().await?;
            let mut ask = redis::cmd("SENTINEL");
            let known: Option<(String, u16)> =
                ask.arg("GET-MASTER-ADDR-BY-NAME").arg(name).query_async(&mut connection).await?;
            Err(known.map_or(error, |_| (ErrorKind::Io, "the master is down, or being replaced").into()))
        }
        found => found,
    }
}

fn no_delay() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

fn direct(url: &str, ca: Option<TlsCertificates>) -> RedisResult<Client> {
    let info = url.into_connection_info()?.set_tcp_settings(no_delay());
    match ca {
        Some(ca) => Client::build_with_tls(info, ca),
        None => Client::open(info),
    }
}

/// `master` is a URL with the master's scheme, login and database.
fn sentinels(
    urls: impl Iterator<Item = String>,
    name: &str,
    master: &str,
    ca: Option<TlsCertificates>,
) -> RedisResult<Address> {
    let nodes: Vec<ConnectionInfo> = urls.map(String::into_connection_info).collect::<RedisResult<_>>()?;
    let (is_tls, master) = (master.starts_with("rediss"), master.into_connection_info()?);
    let mut builder =
        SentinelClientBuilder::new(nodes.iter().map(|node| node.addr().clone()), name, SentinelServerType::Master)?
            .set_client_to_redis_db(master.redis_settings().db())
            .set_client_to_redis_tcp_settings(no_delay());
    if let Some(username) = master.redis_settings().username() {
        builder = builder.set_client_to_redis_username(username);
    }
    if let Some(password) = master.redis_settings().password() {
        builder = builder.set_client_to_redis_password(password);
    }
    if let Some(password) = nodes.first().and_then(|node| node.redis_settings().password()) {
        builder = builder.set_client_to_sentinel_password(password);
    }
    if is_tls {
        builder = builder.set_client_to_redis_tls_mode(TlsMode::Secure);
    }
    if let Some(ca) = ca {
        builder = builder.set_client_to_sentinel_certificates(ca.clone()).set_client_to_redis_certificates(ca);
    }
    Ok(Address::Sentinels(Box::new(builder.build()?), name.to_owned()))
}
