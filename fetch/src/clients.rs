//! The HTTP clients and their idle connections.
//!
//! reqwest limits idle connections for each host, and not altogether. So origins are spread over several clients, and
//! a client that has seen too many is replaced, which closes its idle connections.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use leveret_common::ByHost;
use leveret_common::Locked;
use leveret_common::net::{Identity, Resolver, TlsConfig, Trust};
use leveret_common::settings::SiteOptions;
use leveret_common::task::host_of;
use reqwest::Client;
use url::{Position, Url};

use crate::errors::FetchError;
use crate::proxies::Proxy;

const SHARDS: usize = 16;
const ORIGINS_A_SHARD: usize = 32;
const IDLE_A_HOST: usize = 64;
const IDLE_TIME: Duration = Duration::from_secs(15);
/// It is shared among a name's addresses, so that one which never answers leaves time for the next.
const CONNECT_TIME: Duration = Duration::from_secs(10);
/// Chromium's limit for the head of a response.
const HEAD_BYTES: u32 = 256 * 1024;
const MOST_HEADERS: usize = 500;

pub(crate) struct Clients {
    /// The first is for hosts that have no certificate of their own.
    tls: Vec<TlsConfig>,
    tls_by_host: ByHost<usize>,
    resolver: Arc<Resolver>,
    connect_time: Duration,
    hasher: RandomState,
    shards: [Mutex<Shard>; SHARDS],
}

/// The numbers of a proxy and of the TLS settings.
type Route = (Option<usize>, usize);

#[derive(Default)]
struct Shard {
    clients: HashMap<Route, Client>,
    /// Each with whether it has answered, so that an idle connection may be left.
    origins: HashMap<u64, bool>,
}

impl Clients {
    pub(crate) fn new(site: &SiteOptions, identities: &ByHost<Identity>, resolver: Resolver) -> anyhow::Result<Self> {
        let trust = Trust::new(site.ca_file.as_deref())?;
        let shared =
            site.client_cert.as_deref().map(|cert| Identity::read(cert, site.client_key.as_deref())).transpose()?;
        let tls =
            [shared.as_ref()].into_iter().chain(identities.values().map(Some)).map(|identity| trust.config(identity));
        Ok(Self {
            tls: tls.collect::<anyhow::Result<_>>()?,
            tls_by_host: identities.keys().cloned().zip(1..).collect(),
            resolver: Arc::new(resolver),
            connect_time: site.timeout.min(CONNECT_TIME).max(site.timeout / 3),
            hasher: RandomState::new(),
            shards: Default::default(),
        })
    }

    fn route(&self, url: &Url, proxy: Option<&Proxy>) -> Route {
        (proxy.map(|proxy| proxy.number), self.tls_by_host.of(host_of(url)).copied().unwrap_or(0))
    }

    fn origin(&self, url: &Url, proxy: Option<&Proxy>) -> (u64, &Mutex<Shard>) {
        let origin = self.hasher.hash_one((&url[..Position::BeforePath], proxy.map(|proxy| proxy.number)));
        (origin, &self.shards[origin as usize % SHARDS])
    }

    /// Also returns whether the request may go over a connection that has been used before.
    pub(crate) fn get(&self, url: &Url, proxy: Option<&Proxy>) -> Result<(Client, bool), FetchError> {
        let ((origin, shard), route) = (self.origin(url, proxy), self.route(url, proxy));
        let mut shard = shard.locked();
        if shard.origins.len() >= ORIGINS_A_SHARD && !shard.origins.contains_key(&origin) {
            *shard = Shard::default();
        }
        let has_answered = *shard.origins.entry(origin).or_default();
        let client = match shard.clients.get(&route) {
            Some(client) => client,
            None => shard.clients.entry(route).or_insert(self.build(route, proxy, IDLE_A_HOST)?),
        };
        Ok((client.clone(), has_answered))
    }

    pub(crate) fn note_answer(&self, url: &Url, proxy: Option<&Proxy>) {
        let (origin, shard) = self.origin(url, proxy);
        shard.locked().origins.entry(origin).and_modify(|has_answered| *has_answered = true);
    }

    /// A client whose every request has a new connection.
    pub(crate) fn unpooled(&self, url: &Url, proxy: Option<&Proxy>) -> Result<Client, FetchError> {
        self.build(self.route(url, proxy), proxy, 0)
    }

    fn build(&self, (_, tls): Route, proxy: Option<&Proxy>, idle: usize) -> Result<Client, FetchError> {
        let builder = Client::builder()
            .tls_backend_preconfigured(self.tls[tls].clone())
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .referer(false)
            .no_proxy()
            .http1_title_case_headers()
            .http1_max_headers(MOST_HEADERS)
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http1_allow_spaces_after_header_name_in_responses(true)
            .http1_ignore_invalid_headers_in_responses(true)
            .http2_max_header_list_size(HEAD_BYTES)
            .pool_max_idle_per_host(idle)
            .pool_idle_timeout(IDLE_TIME);
        // The user chose the proxy, so its own address is not guarded.
        let builder = match proxy {
            Some(proxy) => builder
                .proxy(proxy.setting.clone())
                .dns_resolver(Arc::new(self.resolver.trusting(proxy.url.host_str()))),
            None => builder.dns_resolver(self.resolver.clone()).connect_timeout(self.connect_time),
        };
        builder.build().map_err(|error| FetchError::Local(format!("cannot set up HTTP: {error}")))
    }
}
