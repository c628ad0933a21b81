//! Reads a Redis URL, which names one server or the sentinels that know the master.

use anyhow::{Context, Result, ensure};
use redis::io::tcp::TcpSettings;
use redis::sentinel::{SentinelClient, SentinelClientBuilder, SentinelServerType};
use redis::{
    Client, ClientTlsConfig, ConnectionInfo, ErrorKind, IntoConnectionInfo, RedisResult, TlsCertificates, TlsMode,
};

use crate::net::ServiceTls;

const FORM: &str = "the Redis URL is not of the form redis://[USER]:PASSWORD@HOST:PORT/DB or \
                    redis+sentinel://[USER]:PASSWORD@HOST:PORT,HOST:PORT/MASTER/DB; percent-encode any of \
                    / ? # @ % in the password";

pub(super) enum Address {
    Direct(Box<Client>),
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
            None => direct(url.trim(), ca),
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

    /// The server to talk to now.
    pub(super) async fn master(&mut self) -> RedisResult<Client> {
        match self {
            Self::Direct(client) => Ok(Client::clone(client)),
            Self::Sentinels(sentinels, name) => match sentinels.async_get_client().await {
                // The library says the same of a wrong name and of a master that is being replaced.
                Err(error) if error.kind() == ErrorKind::MasterNameNotFoundBySentinel => {
                    let sentinel = sentinels.async_get_sentinel_client().await?;
                    let mut connection = sentinel.get_multiplexed_async_connection().await?;
                    let mut ask = redis::cmd("SENTINEL");
                    let known: Option<(String, u16)> =
                        ask.arg("GET-MASTER-ADDR-BY-NAME").arg(&*name).query_async(&mut connection).await?;
                    Err(known.map_or(error, |_| (ErrorKind::Io, "the master is down, or being replaced").into()))
                }
                found => found,
            },
        }
    }
}

fn no_delay() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

fn direct(url: &str, ca: Option<TlsCertificates>) -> RedisResult<Address> {
    let info = url.into_connection_info()?.set_tcp_settings(no_delay());
    match ca {
        Some(ca) => Client::build_with_tls(info, ca),
        None => Client::open(info),
    }
    .map(|client| Address::Direct(Box::new(client)))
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
