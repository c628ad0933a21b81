//! Sets up a reqwest client for one way to one origin.

use std::sync::Arc;
use std::time::Duration;

use crate::options::SiteOptions;
use crate::resolver::Resolver;
use crate::trust::Trust;
use leveret_common::ByHost;
use leveret_common::tls::Identity;
use reqwest::Client;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use rustls::ClientConfig as TlsConfig;

use crate::proxies::Proxy;

/// It is shared among a name's addresses, so that one which never answers leaves time for the next.
const CONNECT_TIME: Duration = Duration::from_secs(10);
const IDLE_TIME: Duration = Duration::from_secs(15);
/// Chromium's limit for the head of a response.
const HEAD_BYTES: u32 = 256 * 1024;
const MOST_HEADERS: usize = 500;

/// Requests that may share a connection have the same route.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Route {
    pub origin: String,
    /// The proxy's number.
    pub proxy: Option<usize>,
    /// The user has named the origin, so it may be shown `--client-cert`.
    pub is_named: bool,
    pub is_http1: bool,
}

pub(super) struct Clients {
    tls: TlsConfig,
    tls_with_certificate: Option<TlsConfig>,
    tls_by_host: ByHost<TlsConfig>,
    resolver: Resolver,
    connect_time: Duration,
}

impl Clients {
    pub(super) fn new(site: &SiteOptions, identities: ByHost<Identity>, resolver: Resolver) -> anyhow::Result<Self> {
        let trust = Trust::new(site.ca_file.as_deref())?;
        let given = site
            .client_cert
            .as_deref()
            .map(|cert| trust.config(Some(&Identity::read(cert, site.client_key.as_deref())?)));
        let own = identities.into_iter().map(|(host, identity)| Ok((host, trust.config(Some(&identity))?)));
        Ok(Self {
            tls: trust.config(None)?,
            tls_with_certificate: given.transpose()?,
            tls_by_host: own.collect::<anyhow::Result<_>>()?,
            resolver,
            connect_time: site.timeout.min(CONNECT_TIME).max(site.timeout / 3),
        })
    }

    pub(super) fn has_certificate(&self) -> bool {
        self.tls_with_certificate.is_some()
    }

    pub(super) fn build(&self, route: &Route, host: &str, proxy: Option<&Proxy>) -> reqwest::Result<Client> {
        let given = self.tls_with_certificate.as_ref().filter(|_| route.is_named);
        let mut tls = self.tls_by_host.of(host).or(given).unwrap_or(&self.tls).clone();
        tls.alpn_protocols.retain(|protocol| !route.is_http1 || protocol != b"h2");
        // The user chose the proxy, so its own address is not guarded.
        let names = Names(self.resolver.trusting(proxy.and_then(|proxy| proxy.url.host_str())));
        let builder = Client::builder()
            .tls_backend_preconfigured(tls)
            .dns_resolver(Arc::new(names))
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .pool_idle_timeout(IDLE_TIME)
            .http2_max_header_list_size(HEAD_BYTES)
            // What browsers send, and forgive.
            .http1_title_case_headers()
            .http1_max_headers(MOST_HEADERS)
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http1_allow_spaces_after_header_name_in_responses(true)
            .http1_ignore_invalid_headers_in_responses(true);
        match proxy {
            Some(proxy) => builder.proxy(reqwest::Proxy::all(proxy.url.clone())?),
            None => builder.no_proxy().connect_timeout(self.connect_time),
        }
        .build()
    }
}

/// TLS cannot name a host such as `a-.blog.example`, although DNS and browsers can. With an underscore beside each such
/// hyphen it still fits the site's wildcard certificate. `None` for a name that needs no such spelling.
pub(super) fn name_for_tls(host: &str) -> Option<String> {
    let is_odd = host.starts_with('-') || host.contains("-.") || host.contains(".-");
    is_odd.then(|| format!(".{host}").replace("-.", "-_.").replace(".-", "._-")[1..].to_owned())
}

struct Names(Resolver);

impl Resolve for Names {
    fn resolve(&self, name: Name) -> Resolving {
        let (resolver, name) =
            (self.0.clone(), format!(".{}", name.as_str()).replace("-_.", "-.").replace("._-", ".-"));
        Box::pin(async move { Ok(Box::new(resolver.lookup(&name[1..]).await?.into_iter()) as Addrs) })
    }
}
