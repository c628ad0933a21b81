//! Sends one request and reads its answer, within a deadline and a size cap. Redirects are the caller's to follow,
//! because each hop must pass the guard, robots.txt and the gate.

mod clients;
mod codings;
mod errors;
mod headers;
mod hosts;
mod proxies;
mod redirect;
mod spool;

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Context;
use leveret_common::net::{Guard, Refused, Resolver};
use leveret_common::record::{Failure, Reason};
use leveret_common::settings::SiteOptions;
use leveret_common::task::{Task, host_of};
use reqwest::Method;
use reqwest::header::{CONNECTION, CONTENT_TYPE, HeaderMap, HeaderValue};
use url::Url;

use clients::Clients;
pub(crate) use errors::FetchError;
use headers::Headers;
pub(crate) use hosts::HostTables;
use proxies::Proxies;
pub(crate) use redirect::Target;
pub(crate) use spool::Spool;

use crate::options::PageOptions;

/// The body of an error or a redirect is read this far, to keep its connection and for the WARC.
const ERROR_BODY: u64 = 256 * 1024;

pub(crate) struct Fetcher {
    clients: Clients,
    proxies: Proxies,
    headers: Headers,
    guard: Guard,
    resolver: Resolver,
    timeout: Duration,
}

/// What to do with a body that is longer than the limit.
#[derive(Clone, Copy)]
pub(crate) enum Cap {
    Refuse(u64),
    Cut(u64),
}

pub(crate) struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    /// As it was sent, until [`Response::decode`].
    pub body: Spool,
    /// The body is not whole.
    pub is_cut: bool,
    pub took: Duration,
    /// Every `X-Robots-Tag`, one a line.
    pub robots_tag: Option<String>,
}

impl Fetcher {
    pub fn new(options: &PageOptions, site: &SiteOptions, hosts: HostTables) -> anyhow::Result<Self> {
        let resolver = Resolver::new(site.guard());
        let proxies = Proxies::new(&site.proxy, hosts.proxies, options.proxy_mode)?;
        Ok(Self {
            clients: Clients::new(site, resolver.clone()).context("cannot set up HTTP")?,
            headers: Headers::new(&site.user_agent, &options.header, hosts.headers)?,
            guard: site.guard(),
            timeout: site.timeout,
            proxies,
            resolver,
        })
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Refuses an address that is written into the URL. Names are checked when they are resolved.
    pub fn check(&self, url: &Url) -> Result<(), Failure> {
        self.guard.check_literal(url).map_err(|refused| Failure::new(Reason::PrivateAddress, refused.to_string()))
    }

    pub async fn fetch(&self, task: &Task, target: &Target, cap: Cap) -> Result<Response, FetchError> {
        let url = &target.url;
        if url.scheme() == "data" {
            return Ok(data(url)?);
        }
        self.check(url)?;
        loop {
            let proxy = self.proxies.choose(host_of(url))?;
            let exchange = tokio::time::timeout(self.timeout, self.exchange(task, target, proxy, cap)).await;
            let result = exchange.unwrap_or_else(|_| {
                let detail =
                    format!("no whole answer within {}; see --timeout", humantime::format_duration(self.timeout));
                Err(Failure::new(Reason::Timeout, detail).into())
            });
            match proxy {
                Some(proxy) if Box::pin(proxy.is_to_blame(url, &result)).await => {}
                _ => return result,
            }
        }
    }

    async fn exchange(
        &self,
        task: &Task,
        target: &Target,
        proxy: Option<&proxies::Proxy>,
        cap: Cap,
    ) -> Result<Response, FetchError> {
        // A proxy resolves names itself. What they resolve to here is the best that the guard can know.
        if let (Some(_), Some(name)) = (proxy, target.url.domain())
            && let Err(error) = self.resolver.lookup(name).await
            && error.is::<Refused>()
        {
            return Err(Failure::new(Reason::PrivateAddress, error.to_string()).into());
        }
        let method = Method::from_bytes(target.method(task).as_bytes()).unwrap_or_default();
        let is_head = method == Method::HEAD;
        let mut request = self.clients.get(&target.url, proxy)?.request(method, target.url.clone());
        request = request.headers(self.headers.of(task, target));
        // Some proxies close after each answer without saying so, and the next request would pay with an attempt.
        if proxy.is_some_and(|proxy| proxy.answers_for(&target.url)) {
            request = request.header(CONNECTION, "close");
        }
        if target.method(task) != "GET" && !is_head || !target.body(task).is_empty() {
            request = request.body(target.body(task).to_owned());
        }
        let start = Instant::now();
        let mut answer = request.send().await?;
        let cap = if answer.status().is_success() { cap } else { Cap::Cut(ERROR_BODY) };
        let (Cap::Refuse(limit) | Cap::Cut(limit)) = cap;
        let expected = answer.content_length().filter(|_| !is_head).unwrap_or(0);
        if matches!(cap, Cap::Refuse(_)) && expected > limit {
            return Err(too_large(limit).into());
        }
        let (mut body, mut is_cut) = (Spool::expecting(expected), false);
        while !is_cut {
            match answer.chunk().await {
                Ok(None) => break,
                Ok(Some(chunk)) => body.write_all(&chunk).map_err(FetchError::spool)?,
                Err(error) if answer.status().is_success() => return Err(error.into()),
                // The status is the answer, whatever became of its body.
                Err(_) => is_cut = true,
            }
            is_cut |= body.len() > limit;
        }
        if is_cut && matches!(cap, Cap::Refuse(_)) {
            return Err(too_large(limit).into());
        }
        let (status, headers) = (answer.status().as_u16(), std::mem::take(answer.headers_mut()));
        Ok(Response { is_cut, took: start.elapsed(), ..Response::new(status, headers, body) })
    }
}

fn too_large(limit: u64) -> Failure {
    Failure::new(Reason::TooLarge, format!("the body has more than {limit} bytes; raise --max-body to keep it"))
}

fn data(url: &Url) -> Result<Response, Failure> {
    let invalid = |cause: String| Failure::new(Reason::InvalidTask, format!("the data: URL is malformed ({cause})"));
    let data = data_url::DataUrl::process(url.as_str()).map_err(|error| invalid(error.to_string()))?;
    let (bytes, _) = data.decode_to_vec().map_err(|error| invalid(error.to_string()))?;
    let content_type = HeaderValue::from_str(&data.mime_type().to_string()).map(|value| (CONTENT_TYPE, value));
    let headers = content_type.into_iter().collect();
    Ok(Response::new(200, headers, bytes.into()))
}

impl Response {
    pub fn new(status: u16, headers: HeaderMap, body: Spool) -> Self {
        let mut response = Self { status, headers, body, is_cut: false, took: Duration::ZERO, robots_tag: None };
        response.robots_tag = response.joined("x-robots-tag", "\n");
        response
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.headers.get(name)?.as_bytes()).ok()
    }

    /// Every value of a header that may be sent more than once.
    pub fn joined(&self, name: &str, separator: &str) -> Option<String> {
        let values = self.headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        values.map(String::from).reduce(|all, value| format!("{all}{separator}{value}"))
    }

    pub fn is_encoded(&self) -> bool {
        self.body.len() > 0 && self.headers.contains_key("content-encoding")
    }

    /// Undoes the `Content-Encoding`. It may take long, so it belongs on a thread that does no I/O for others.
    pub fn decode(&mut self, cap: Cap) -> Result<(), FetchError> {
        let Some(codings) = self.joined("content-encoding", ", ").filter(|_| self.is_encoded()) else { return Ok(()) };
        let (Cap::Refuse(limit) | Cap::Cut(limit)) = cap;
        let broken = |error| Failure::new(Reason::Protocol, format!("the body is not valid {codings}: {error}"));
        let (mut decoded, mut buffer) = (Spool::expecting(self.body.len() * 4), vec![0; 32 * 1024]);
        let mut decoder = codings::decoder(&codings, self.body.reader().map_err(FetchError::spool)?).map_err(broken)?;
        while decoded.len() <= limit {
            match decoder.read(&mut buffer) {
                Ok(0) => break,
                Ok(length) => decoded.write_all(&buffer[..length]).map_err(FetchError::spool)?,
                Err(_) if self.is_cut => break,
                Err(error) => return Err(broken(error).into()),
            }
        }
        drop(decoder);
        if decoded.len() > limit && matches!(cap, Cap::Refuse(_)) {
            return Err(too_large(limit).into());
        }
        self.body = decoded;
        Ok(())
    }

    /// The failure of a task that ends with this status.
    pub fn failure(&self) -> Failure {
        let phrase = reqwest::StatusCode::from_u16(self.status).ok().and_then(|status| status.canonical_reason());
        let detail = format!("the server answered {} {}", self.status, phrase.unwrap_or_default());
        Failure::new(Reason::Http(self.status), detail.trim_end())
    }
}
