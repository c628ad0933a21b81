//! The HTTP clients and their idle connections.
//!
//! reqwest limits idle connections for each host, and not altogether. So origins are spread over several clients, and
//! a client that has seen too many is replaced, which closes its idle connections.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use leveret_common::Locked;
use leveret_common::net::{Resolver, TlsConfig, tls_config};
use leveret_common::settings::SiteOptions;
use reqwest::Client;
use url::{Position, Url};

use super::FetchError;
use super::proxies::Proxy;

const SHARDS: usize = 16;
const ORIGINS_A_SHARD: usize = 32;
const IDLE_A_HOST: usize = 64;
const IDLE_TIME: Duration = Duration::from_secs(15);

pub(super) struct Clients {
    tls: TlsConfig,
    resolver: Arc<Resolver>,
    hasher: RandomState,
    shards: [Mutex<Shard>; SHARDS],
}

#[derive(Default)]
struct Shard {
    /// One for each proxy, and one for none.
    clients: HashMap<Option<usize>, Client>,
    origins: HashSet<u64>,
}

impl Clients {
    pub(super) fn new(site: &SiteOptions, resolver: Resolver) -> anyhow::Result<Self> {
        let tls = tls_config(site.ca_file.as_deref())?;
        Ok(Self { tls, resolver: Arc::new(resolver), hasher: RandomState::new(), shards: Default::default() })
    }

    pub(super) fn get(&self, url: &Url, proxy: Option<&Proxy>) -> Result<Client, FetchError> {
        let route = proxy.map(|proxy| proxy.number);
        let origin = self.hasher.hash_one((&url[..Position::BeforePath], route));
        let mut shard = self.shards[origin as usize % SHARDS].locked();
        if shard.origins.len() >= ORIGINS_A_SHARD && !shard.origins.contains(&origin) {
            *shard = Shard::default();
        }
        shard.origins.insert(origin);
        if let Some(client) = shard.clients.get(&route) {
            return Ok(client.clone());
        }
        let builder = Client::builder()
            .tls_backend_preconfigured(self.tls.clone())
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .referer(false)
            .no_proxy()
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http1_allow_spaces_after_header_name_in_responses(true)
            .http1_ignore_invalid_headers_in_responses(true)
            .pool_max_idle_per_host(IDLE_A_HOST)
            .pool_idle_timeout(IDLE_TIME);
        // The user chose the proxy, so its own address is not guarded.
        let builder = match proxy {
            Some(proxy) => builder
                .proxy(proxy.setting.clone())
                .dns_resolver(Arc::new(self.resolver.trusting(proxy.url.host_str()))),
            None => builder.dns_resolver(self.resolver.clone()),
        };
        let client = builder.build().map_err(|error| FetchError::Local(format!("cannot set up HTTP: {error}")))?;
        Ok(shard.clients.entry(route).or_insert(client).clone())
    }
}
