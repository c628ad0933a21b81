//! Chooses a proxy for each request, and rests those that are dead.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::options::ProxyMode;
use anyhow::{Context, Result};
use hyper_util::client::proxy::matcher::Matcher;
use leveret_common::ByHost;
use leveret_common::Locked;
use leveret_common::record::{Failure, Reason};
use leveret_common::task::{host_of, origin_of};
use leveret_common::text::without_password;
use tokio::net::TcpStream;
use tracing::warn;
use url::Url;

use super::refusals::{REST, Refusals, Standing};
use super::{FetchError, Response};

const PROBE_TIME: Duration = Duration::from_secs(3);

pub(crate) struct Proxies {
    shared: Vec<Proxy>,
    by_host: ByHost<Proxy>,
    /// For http and for https, from the environment. They count only where the options name none.
    ambient: [Option<Proxy>; 2],
    /// It lets through the hosts that `no_proxy` names.
    exempting: Matcher,
    mode: ProxyMode,
    next: AtomicUsize,
}

pub(crate) struct Proxy {
    pub number: usize,
    pub url: Url,
    /// Its host and port.
    pub address: String,
    refusals: Mutex<Refusals>,
    resting_until: Mutex<Instant>,
}

impl Proxies {
    pub(crate) fn new(shared: &[String], by_host: ByHost<String>, mode: ProxyMode) -> Result<Self> {
        let own =
            by_host.into_iter().zip(shared.len()..).map(|((host, url), number)| Ok((host, Proxy::new(&url, number)?)));
        let by_host: ByHost<Proxy> = own.collect::<Result<_>>()?;
        let ambient = |name: &str, number: usize| {
            let (name, url) = variable(name).or_else(|| variable("all_proxy")).filter(|_| shared.is_empty())?;
            Some(Proxy::new(&url, shared.len() + by_host.len() + number).with_context(|| format!("cannot use ${name}")))
        };
        let exempt = variable("no_proxy").unwrap_or_default().1;
        let is_off = exempt.split(',').any(|host| host.trim() == "*");
        let ambient = if is_off {
            [None, None]
        } else {
            [ambient("http_proxy", 0).transpose()?, ambient("https_proxy", 1).transpose()?]
        };
        Ok(Self {
            ambient,
            exempting: Matcher::builder().all("http://proxy").no(exempt).build(),
            by_host,
            shared: shared.iter().zip(0..).map(|(url, number)| Proxy::new(url, number)).collect::<Result<_>>()?,
            mode,
            next: AtomicUsize::new(0),
        })
    }

    fn ambient(&self, url: &Url) -> Option<&Proxy> {
        let is_exempt = || origin_of(url).parse().is_ok_and(|origin| self.exempting.intercept(&origin).is_none());
        self.ambient[usize::from(url.scheme() == "https")].as_ref().filter(|_| !is_exempt())
    }

    /// A request never goes out directly because its proxies are resting.
    pub(crate) fn choose(&self, url: &Url) -> Result<Option<&Proxy>, FetchError> {
        let host = host_of(url);
        let all =
            self.by_host.of(host).or_else(|| self.ambient(url)).map_or(self.shared.as_slice(), std::slice::from_ref);
        if all.is_empty() {
            return Ok(None);
        }
        let now = Instant::now();
        let is_open = |proxy: &&Proxy| proxy.refusals.locked().standing(host, now) == Standing::Open;
        let awake: Vec<&Proxy> =
            all.iter().filter(|proxy| *proxy.resting_until.locked() <= now).filter(is_open).collect();
        let chosen = match self.mode {
            ProxyMode::Rotate => awake.get(self.next.fetch_add(1, Ordering::Relaxed) % awake.len().max(1)),
            // Every worker ranks the proxies alike for a host, and a dead one moves only its own hosts.
            ProxyMode::Sticky => {
                let hasher = BuildHasherDefault::<DefaultHasher>::default();
                awake.iter().max_by_key(|proxy| hasher.hash_one((host, &proxy.address, proxy.number)))
            }
        };
        chosen.map(|proxy| Some(*proxy)).ok_or_else(|| self.why_none(all, host, now))
    }

    fn why_none(&self, all: &[Proxy], host: &str, now: Instant) -> FetchError {
        let standings: Vec<Standing> = all.iter().map(|proxy| proxy.refusals.locked().standing(host, now)).collect();
        if standings.contains(&Standing::Open) {
            return FetchError::Local("no proxy is working".to_owned());
        }
        let refuses = format!("the proxy at {} answers 407", all[0].address);
        if self.by_host.of(host).is_some() || standings.contains(&Standing::RefusesHost) {
            let detail = format!("{refuses} for {host}; correct its password, or give the host another proxy");
            return Failure::new(Reason::Proxy, detail).into();
        }
        let is_lasting =
            standings.iter().all(|standing| matches!(standing, Standing::RefusesAll(time) if *time >= REST));
        let cause = format!(
            "{refuses} to every request; correct the user and the password in --proxy, or in the environment's proxy"
        );
        if is_lasting { FetchError::Fatal(cause) } else { FetchError::Local(cause) }
    }
}

/// The name and the value of a variable that is not empty, in lower case or else in upper.
fn variable(name: &str) -> Option<(String, String)> {
    let value =
        |name: String| std::env::var(&name).ok().filter(|value| !value.trim().is_empty()).map(|value| (name, value));
    value(name.to_owned()).or_else(|| value(name.to_uppercase()))
}

impl Proxy {
    fn new(text: &str, number: usize) -> Result<Self> {
        let full = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        let url = Url::parse(&full).ok().filter(|url| ["http", "https", "socks5", "socks5h"].contains(&url.scheme()));
        let proxy = url.and_then(|url| {
            let address = format!("{}:{}", url.host_str()?, url.port_or_known_default().unwrap_or(1080));
            Some(Self { number, url, refusals: Mutex::default(), address, resting_until: Instant::now().into() })
        });
        proxy.with_context(|| {
            format!(
                "`{}` is not a proxy; write http://, https://, socks5:// or socks5h://HOST:PORT",
                without_password(text)
            )
        })
    }

    /// Through a tunnel, every status is the site's own.
    pub(crate) fn answers_for(&self, url: &Url) -> bool {
        url.scheme() == "http" && self.url.scheme().starts_with("http")
    }

    /// Whether the proxy, and not the site, made a request fail. If so it is put to rest.
    pub(crate) async fn is_to_blame(&self, url: &Url, result: &Result<Response, FetchError>) -> bool {
        let now = Instant::now();
        let is_refused = match result {
            // A site can answer 407 too, and must not be able to put every proxy to rest.
            Ok(response) if response.status == 407 && self.answers_for(url) && !self.refusals.locked().has_served() => {
                true
            }
            Ok(_) => {
                self.refusals.locked().note_success(host_of(url));
                return false;
            }
            Err(FetchError::Failed(failure))
                if matches!(failure.reason, Reason::Connect | Reason::Timeout | Reason::Protocol) =>
            {
                failure.reason == Reason::Connect && is_refusal(&failure.detail)
            }
            Err(_) => return false,
        };
        if is_refused {
            if self.refusals.locked().note_refusal(host_of(url), now) {
                warn!("the proxy at {} wants another password for {}", self.address, host_of(url));
            }
        } else if let Ok(Ok(_)) = tokio::time::timeout(PROBE_TIME, TcpStream::connect(&self.address)).await {
            return false;
        } else if std::mem::replace(&mut *self.resting_until.locked(), now + REST) <= now {
            warn!("the proxy at {} cannot be reached, and rests for {} s", self.address, REST.as_secs());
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
