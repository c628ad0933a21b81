//! Sends one request and reads its answer, within a deadline and a size cap.

mod connect;
mod exchange;
mod message;
mod pool;

use std::io::{ErrorKind, Write};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use http::Version;
use http::header::{CONTENT_LENGTH, HeaderMap, TRANSFER_ENCODING};
use http::response::Parts;
use hyper::body::Bytes;
use leveret_browser::Browser;
use leveret_common::ByHost;
use leveret_common::net::{Guard, Identity, Refused, Resolver, find_cause};
use leveret_common::record::{Failure, Reason};
use leveret_common::settings::SiteOptions;
use leveret_common::task::{Task, host_of, origin_of};
use tokio::time::timeout;
use url::Url;

use self::connect::{Connection, Connector};
use self::exchange::{Exchange, Unanswered};
use self::pool::{Loan, Pool};
use crate::errors::{FetchError, Unsent};
use crate::headers::Headers;
use crate::proxies::{Proxies, Proxy};
use crate::redirect::Target;
use crate::request::{Purpose, Request};
use crate::response::{Cap, Response, too_large};
use crate::spool::Spool;

/// The body of an error or a redirect is read this far, to keep its connection and for the WARC.
const ERROR_BODY: u64 = 256 * 1024;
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
    connector: Connector,
    pool: Pool,
    proxies: Proxies,
    headers: Headers,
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
            connector: Connector::new(site, hosts.identities, resolver.clone()).context("cannot set up HTTP")?,
            pool: Pool::new(),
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
            wishes: None,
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
        let time = request.wishes.and_then(|wishes| Duration::try_from_secs_f64(wishes.timeout?).ok()).unwrap_or(usual);
        loop {
            let proxy = self.proxies.choose(host_of(url))?;
            let result = timeout(time, self.exchange(request, proxy)).await.unwrap_or_else(|_| Err(too_slow(time)));
            match proxy {
                Some(proxy) if Box::pin(proxy.is_to_blame(url, &result)).await => {}
                _ => return result,
            }
        }
    }

    async fn exchange(&self, request: &Request<'_>, proxy: Option<&Proxy>) -> Result<Response, FetchError> {
        let Request { task, target, purpose, .. } = *request;
        // A proxy resolves names itself. What they resolve to here is the best that the guard can know.
        if let (Some(_), Some(name)) = (proxy, target.url.domain())
            && let Err(error) = Box::pin(self.resolver.lookup(name)).await
            && error.is::<Refused>()
        {
            return Err(Failure::new(Reason::PrivateAddress, error.to_string()).into());
        }
        let start = Instant::now();
        let (mut answer, mut loan) = match purpose {
            Purpose::Sitemap => Box::pin(self.unless_silent(self.head(request, proxy))).await??,
            _ => self.head(request, proxy).await?,
        };
        let is_success = answer.head.status.is_success();
        let cap = if is_success { self.cap(purpose) } else { Cap::Cut(ERROR_BODY) };
        let (Cap::Refuse(limit) | Cap::Cut(limit)) = cap;
        let expected = answer.expected().filter(|_| target.method(task) != "HEAD").unwrap_or(0);
        if matches!(cap, Cap::Refuse(_)) && expected > limit {
            return Err(too_large(limit).into());
        }
        let (mut body, mut cut_by) = (Spool::expecting(expected), None);
        while cut_by.is_none() {
            match self.chunk(&mut answer, purpose).await? {
                Ok(None) => break,
                Ok(Some(chunk)) => body.write_all(&chunk).map_err(FetchError::spool)?,
                Err(error) if is_sloppy_end(&answer.head, &error) => break,
                Err(error) if is_success => return Err(FetchError::of_exchange(&error)),
                // The status is the answer, whatever became of its body.
                Err(_) => cut_by = Some("disconnect"),
            }
            cut_by = cut_by.or((body.len() > limit).then_some("length"));
        }
        if cut_by.is_some() && matches!(cap, Cap::Refuse(_)) {
            return Err(too_large(limit).into());
        }
        let (status, headers) = (answer.head.status.as_u16(), std::mem::take(&mut answer.head.headers));
        loan.returned = answer.into_idle().filter(|_| proxy.is_none_or(|proxy| !proxy.answers_for(&target.url)));
        Ok(Response { cut_by, took: start.elapsed(), ..Response::new(status, headers, body) })
    }

    /// A sitemap has long as a whole, so each of its steps needs a deadline of its own.
    async fn unless_silent<T>(&self, step: impl Future<Output = T>) -> Result<T, FetchError> {
        timeout(self.timeout, step).await.map_err(|_| too_slow(self.timeout))
    }

    async fn chunk(&self, answer: &mut Exchange, purpose: Purpose) -> Result<hyper::Result<Option<Bytes>>, FetchError> {
        match purpose {
            Purpose::Sitemap => Box::pin(self.unless_silent(answer.chunk())).await,
            _ => Ok(answer.chunk().await),
        }
    }

    /// Gets the head of the answer. A request that the server never took up is sent again, on a new connection.
    async fn head(&self, request: &Request<'_>, proxy: Option<&Proxy>) -> Result<(Exchange, Loan<'_>), FetchError> {
        let url = &request.target.url;
        let route = (proxy.map(|proxy| proxy.number), origin_of(url));
        let ((mut loan, mut used), mut resent) = (self.pool.borrow(route).await, 0);
        loop {
            let may_be_stale = used.is_some();
            let connection = match used.take() {
                Some(connection) => connection,
                None => Box::pin(self.open(url, proxy, &mut loan)).await?,
            };
            let message = message::of(request, proxy, matches!(connection, Connection::Shared(_)))
                .map_err(|error| Failure::new(Reason::InvalidTask, error.to_string()))?;
            let Unanswered { error, is_unsent } = match Exchange::start(connection, message).await {
                Ok(answer) => {
                    loan.is_answered = true;
                    return Ok((answer, loan));
                }
                Err(unanswered) => unanswered,
            };
            // Of a connection that closes, nobody knows whether the request was acted on.
            let is_repeatable = matches!(request.target.method(request.task), "GET" | "HEAD" | "OPTIONS");
            match Unsent::of(&error) {
                Some(Unsent::Refused) if resent < RESENDS => {
                    tokio::time::sleep(Duration::from_millis(100) * resent * resent).await
                }
                _ if may_be_stale && is_unsent => {}
                Some(Unsent::Closed) if may_be_stale && is_repeatable => {}
                _ => return Err(FetchError::of_exchange(&error)),
            }
            resent += 1;
        }
    }

    async fn open(&self, url: &Url, proxy: Option<&Proxy>, loan: &mut Loan<'_>) -> Result<Connection, FetchError> {
        let start = Instant::now();
        let connection = self.connector.open(url, proxy).await.map_err(|error| FetchError::of_connecting(&*error))?;
        loan.note_opened(&connection, (url.scheme() == "https").then(|| start.elapsed()));
        Ok(connection)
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

/// A body with no length ends when its connection does. Many servers leave out TLS's goodbye before that.
fn is_sloppy_end(head: &Parts, error: &hyper::Error) -> bool {
    let has_length = [CONTENT_LENGTH, TRANSFER_ENCODING].iter().any(|name| head.headers.contains_key(name));
    !has_length
        && head.version < Version::HTTP_2
        && find_cause::<std::io::Error>(error).is_some_and(|error| error.kind() == ErrorKind::UnexpectedEof)
}

fn too_slow(time: Duration) -> FetchError {
    let detail = format!("no whole answer within {}; see --timeout", humantime::format_duration(time));
    Failure::new(Reason::Timeout, detail).into()
}
