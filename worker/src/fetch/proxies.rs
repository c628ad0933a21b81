//! Chooses a proxy for each request, and rests those that are dead.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use leveret_common::Locked;
use leveret_common::record::Reason;
use leveret_common::text::without_password;
use tokio::net::TcpStream;
use tracing::warn;
use url::Url;

use super::{FetchError, Response};
use crate::options::ProxyMode;

const REST: Duration = Duration::from_secs(10);
const PROBE_TIME: Duration = Duration::from_secs(3);

pub(super) struct Proxies {
    shared: Vec<Proxy>,
    by_host: HashMap<String, Proxy>,
    mode: ProxyMode,
    next: AtomicUsize,
}

pub(super) struct Proxy {
    pub number: usize,
    pub setting: reqwest::Proxy,
    pub url: Url,
    address: String,
    has_worked: AtomicBool,
    resting_until: Mutex<Instant>,
}

impl Proxies {
    pub(super) fn new(shared: &[String], by_host: HashMap<String, String>, mode: ProxyMode) -> Result<Self> {
        let own =
            by_host.into_iter().zip(shared.len()..).map(|((host, url), number)| Ok((host, Proxy::new(&url, number)?)));
        Ok(Self {
            by_host: own.collect::<Result<_>>()?,
            shared: shared.iter().zip(0..).map(|(url, number)| Proxy::new(url, number)).collect::<Result<_>>()?,
            mode,
            next: AtomicUsize::new(0),
        })
    }

    /// A request never goes out directly because its proxies are resting.
    pub(super) fn choose(&self, host: &str) -> Result<Option<&Proxy>, FetchError> {
        let all = self.by_host.get(host).map_or(self.shared.as_slice(), std::slice::from_ref);
        if all.is_empty() {
            return Ok(None);
        }
        let now = Instant::now();
        let awake: Vec<&Proxy> = all.iter().filter(|proxy| *proxy.resting_until.locked() <= now).collect();
        let chosen = match self.mode {
            ProxyMode::Rotate => awake.get(self.next.fetch_add(1, Ordering::Relaxed) % awake.len().max(1)),
            // Every worker ranks the proxies alike for a host, and a dead one moves only its own hosts.
            ProxyMode::Sticky => {
                let hasher = BuildHasherDefault::<DefaultHasher>::default();
                awake.iter().max_by_key(|proxy| hasher.hash_one((host, &proxy.address, proxy.number)))
            }
        };
        chosen.map(|proxy| Some(*proxy)).ok_or_else(|| FetchError::Local("no proxy is working".to_owned()))
    }
}

impl Proxy {
    fn new(text: &str, number: usize) -> Result<Self> {
        let full = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        let url = Url::parse(&full).ok().filter(|url| ["http", "https", "socks5", "socks5h"].contains(&url.scheme()));
        let proxy = url.and_then(|url| {
            let address = format!("{}:{}", url.host_str()?, url.port_or_known_default().unwrap_or(1080));
            Some(Self {
                number,
                setting: reqwest::Proxy::all(url.clone()).ok()?,
                url,
                has_worked: AtomicBool::new(false),
                address,
                resting_until: Instant::now().into(),
            })
        });
        proxy.with_context(|| {
            format!(
                "`{}` is not a proxy; write http://, https://, socks5:// or socks5h://HOST:PORT",
                without_password(text)
            )
        })
    }

    /// Through a tunnel, every status is the site's own.
    pub(super) fn answers_for(&self, url: &Url) -> bool {
        url.scheme() == "http" && self.url.scheme().starts_with("http")
    }

    /// Whether the proxy, and not the site, made a request fail. If so it is put to rest.
    pub(super) async fn is_to_blame(&self, url: &Url, result: &Result<Response, FetchError>) -> bool {
        let cause = match result {
            // A site can answer 407 too, and must not be able to put every proxy to rest.
            Ok(response)
                if response.status == 407 && self.answers_for(url) && !self.has_worked.load(Ordering::Relaxed) =>
            {
                "wants another password"
            }
            Ok(_) => {
                self.has_worked.store(true, Ordering::Relaxed);
                return false;
            }
            Err(FetchError::Failed(failure)) if failure.reason == Reason::Connect && is_refusal(&failure.detail) => {
                "wants another password"
            }
            Err(FetchError::Failed(failure))
                if matches!(failure.reason, Reason::Connect | Reason::Timeout | Reason::Protocol) =>
            {
                match tokio::time::timeout(PROBE_TIME, TcpStream::connect(&self.address)).await {
                    Ok(Ok(_)) => return false,
                    _ => "cannot be reached",
                }
            }
            _ => return false,
        };
        let now = Instant::now();
        if std::mem::replace(&mut *self.resting_until.locked(), now + REST) <= now {
            warn!("the proxy at {} {cause}, and rests for {} s", self.address, REST.as_secs());
        }
        true
    }
}

/// The types of a tunnel's and of SOCKS's errors are private to hyper-util, which leaves only their words.
fn is_refusal(detail: &str) -> bool {
    ["proxy authorization required", "credentials not accepted", "user/pass authentication", "authenticat"]
        .iter()
        .any(|words| detail.contains(words))
}
