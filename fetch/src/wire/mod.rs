//! Sends one request and reads its answer, within a deadline and a size cap.

mod body;
mod client;
mod message;
mod origins;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::guard::Guard;
use crate::guard::Refused;
use crate::options::SiteOptions;
use crate::resolver::Resolver;
use anyhow::Context;
use futures_util::FutureExt;
use http::header::HeaderMap;
use leveret_browser::Browser;
use leveret_common::ByHost;
use leveret_common::record::{Failure, Reason};
use leveret_common::task::{Task, host_of, origin_of};
use leveret_common::tls::Identity;
use quick_cache::sync::Cache;
use url::Url;

use self::client::{Clients, Route};
pub(crate) use self::message::basic;
use self::origins::Origins;
use crate::errors::{FetchError, Hitch};
use crate::headers::Headers;
use crate::proxies::{Proxies, Proxy};
use crate::redirect::Target;
use crate::request::{Purpose, Request};
use crate::response::{Cap, Response};

/// RFC 9309 asks for at least 500 KiB.
const ROBOTS_BODY: u64 = 512 * 1024;
const LOGIN_BODY: u64 = 4 * 1024 * 1024;
/// A sitemap may take this long as a whole, provided that it is never silent for the usual deadline.
const SITEMAP_TIME: Duration = Duration::from_secs(15 * 60);
/// How often a request that an HTTP/2 server has turned away unread is sent again.
const RESENDS: u32 = 4;

/// What the hosts' tables say about reaching them.
#[derive(Default)]
pub(crate) struct Routes {
    pub headers: ByHost<HeaderMap>,
    pub proxies: ByHost<String>,
    pub addresses: ByHost<Vec<IpAddr>>,
    pub identities: ByHost<Identity>,
}

pub(crate) struct Wire {
    clients: Clients,
    origins: Origins,
    /// The origins that offer HTTP/2 and do not work over it.
    http1_only: Cache<String, ()>,
    proxies: Proxies,
    pub headers: Headers,
    max_body: u64,
    guard: Guard,
    pub resolver: Resolver,
    pub timeout: Duration,
    pub browser: Option<Arc<Browser>>,
}

impl Wire {
    pub(crate) fn new(site: &SiteOptions, hosts: Routes, max_body: u64) -> anyhow::Result<Self> {
        let resolver = Resolver::new(site.guard(), hosts.addresses);
        Ok(Self {
            clients: Clients::new(site, hosts.identities, resolver.clone()).context("cannot set up HTTP")?,
            origins: Origins::default(),
            http1_only: Cache::new(4096),
            proxies: Proxies::new(&site.proxy, hosts.proxies, site.proxy_mode)?,
            headers: Headers::new(&site.user_agent, &site.header, hosts.headers)?,
            browser: browser(site)?,
            guard: site.guard(),
            timeout: site.timeout,
            max_body,
            resolver,
        })
    }

    pub(crate) fn check(&self, url: &Url) -> Result<(), Failure> {
        self.guard.check_literal(url).map_err(|refused| Failure::new(Reason::PrivateAddress, refused.to_string()))
    }

    pub(crate) fn cap(&self, purpose: Purpose) -> Cap {
        match purpose {
            Purpose::Page | Purpose::Part | Purpose::Sitemap => Cap::Refuse(self.max_body),
            Purpose::Robots => Cap::Cut(ROBOTS_BODY),
            Purpose::Login => Cap::Cut(LOGIN_BODY),
            Purpose::Check => Cap::Cut(0),
        }
    }

    pub(crate) fn prepare<'a>(&self, task: &'a Task, target: &'a Target, purpose: Purpose) -> Request<'a> {
        Request {
            task,
            target,
            purpose,
            headers: self.headers.of(task, target),
            body: &[],
            is_foreign: false,
            may_log_out: false,

            epoch: Default::default(),
        }
    }

    pub(crate) async fn send(&self, request: &Request<'_>) -> Result<Response, FetchError> {
        let url = &request.target.url;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(Failure::new(Reason::InvalidTask, format!("`{}:` is not http: or https:", url.scheme())).into());
        }
        self.check(url)?;
        let usual = if request.purpose == Purpose::Sitemap { SITEMAP_TIME.max(self.timeout) } else { self.timeout };
        let time =
            request.task.options.timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or(usual);
        loop {
            let proxy = self.proxies.choose(url)?;
            let result = within(Some(time), self.exchange(request, proxy)).await.flatten();
            match proxy {
                Some(proxy) if Box::pin(proxy.is_to_blame(url, &result)).await => {}
                _ => return result,
            }
        }
    }

    /// A request that the server never took up is sent again, on a new connection.
    async fn exchange(&self, request: &Request<'_>, proxy: Option<&Proxy>) -> Result<Response, FetchError> {
        let url = &request.target.url;
        // A proxy resolves names itself. What they resolve to here is the best that the guard can know.
        if let (Some(_), Some(name)) = (proxy, url.domain())
            && let Err(error) = Box::pin(self.resolver.lookup(name)).await
            && error.is::<Refused>()
        {
            return Err(Failure::new(Reason::PrivateAddress, error.to_string()).into());
        }
        let (start, mut resent) = (Instant::now(), 0);
        // Of a connection that closes, nobody knows whether the request was acted on.
        let is_repeatable = matches!(request.target.method(request.task), "GET" | "HEAD" | "OPTIONS");
        loop {
            let mut may_be_stale = false;
            let error = match self.attempt(request, proxy, &mut may_be_stale).await {
                Ok(response) => return Ok(Response { took: start.elapsed(), ..response }),
                Err(Failed::Otherwise(error)) => return Err(error),
                Err(Failed::InHttp(error)) => error,
            };
            let hitch = Hitch::of(&error);
            if matches!(hitch, Some(Hitch::WantsHttp1 | Hitch::BadHttp2)) {
                self.http1_only.insert(origin_of(url), ());
            }
            match hitch.filter(|_| resent < RESENDS) {
                Some(Hitch::Refused) => tokio::time::sleep(Duration::from_millis(100) * resent * resent).await,
                Some(Hitch::WantsHttp1) => {}
                Some(Hitch::BadHttp2) if is_repeatable => {}
                Some(Hitch::Closed) if is_repeatable && may_be_stale => {
                    self.origins.forget(&self.route(request, proxy))
                }
                _ => return Err(error.into()),
            }
            resent += 1;
        }
    }

    fn route(&self, request: &Request, proxy: Option<&Proxy>) -> Route {
        let origin = origin_of(&request.target.url);
        Route {
            proxy: proxy.map(|proxy| proxy.number),
            is_named: self.clients.has_certificate() && request.target.is_named(),
            is_http1: origin.starts_with("http:")
                || message::needs_http1(request)
                || self.http1_only.contains_key(&origin),
            origin,
        }
    }

    /// `may_be_stale` is set while the request waits on what may be a used connection.
    async fn attempt(
        &self,
        request: &Request<'_>,
        proxy: Option<&Proxy>,
        may_be_stale: &mut bool,
    ) -> Result<Response, Failed> {
        let route = self.route(request, proxy);
        let message = message::of(request, proxy, route.is_http1);
        let message =
            message.map_err(|error| FetchError::from(Failure::new(Reason::InvalidTask, error.to_string())))?;
        let build = |route: &Route| self.clients.build(route, host_of(&request.target.url), proxy);
        let mut loan = self.origins.borrow(route, build).await?;
        // A sitemap has long as a whole, so each of its steps needs a deadline of its own.
        let silence = (request.purpose == Purpose::Sitemap).then_some(self.timeout);
        *may_be_stale = loan.is_used;
        let answer = within(silence, loan.client.execute(message)).await??;
        (loan.version, *may_be_stale) = (Some(answer.version()), false);
        body::read(answer, self.cap(request.purpose), silence).await
    }
}

/// reqwest's own error says whether the request is worth sending again.
enum Failed {
    InHttp(reqwest::Error),
    Otherwise(FetchError),
}

impl From<reqwest::Error> for Failed {
    fn from(error: reqwest::Error) -> Self {
        Self::InHttp(error)
    }
}

impl From<FetchError> for Failed {
    fn from(error: FetchError) -> Self {
        Self::Otherwise(error)
    }
}

/// It is only looked for here, and starts at the first page that needs it.
fn browser(site: &SiteOptions) -> anyhow::Result<Option<Arc<Browser>>> {
    let program = (site.tabs > 0).then(|| leveret_browser::find(site.browser.as_deref())).flatten();
    if let Some(named) = site.browser.as_ref().filter(|_| site.tabs > 0 && program.is_none()) {
        anyhow::bail!("--browser {} is no program; install Chromium, and give its path", named.display());
    }
    Ok(program.map(|program| Browser::new(program, site.tabs, site.user_agent.clone()).into()))
}

fn within<T>(time: Option<Duration>, work: impl Future<Output = T>) -> impl Future<Output = Result<T, FetchError>> {
    let Some(time) = time else { return work.map(Ok).left_future() };
    let too_slow = move |_| {
        let detail = format!("no whole answer within {}; see --timeout", humantime::format_duration(time));
        Failure::new(Reason::Timeout, detail).into()
    };
    tokio::time::timeout(time, work).map(move |worked| worked.map_err(too_slow)).right_future()
}
