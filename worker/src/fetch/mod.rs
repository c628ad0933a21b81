//! Sends one request and reads its answer, within a deadline and a size cap. Redirects are the caller's to follow,
//! because each hop must pass the guard, robots.txt and the gate.

mod clients;
mod codings;
mod errors;
mod headers;
mod hosts;
mod proxies;
mod redirect;
mod refusals;
mod request;
mod response;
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
pub(crate) use errors::{FetchError, no_temporary_folder};
use headers::{Headers, RedirectCookies};
pub(crate) use hosts::HostTables;
use proxies::Proxies;
pub(crate) use redirect::Target;
pub(crate) use request::{Hook, Purpose, Request};
use response::too_large;
pub(crate) use response::{Cap, Response};
pub(crate) use spool::Spool;

use crate::options::PageOptions;

/// The body of an error or a redirect is read this far, to keep its connection and for the WARC.
const ERROR_BODY: u64 = 256 * 1024;
/// RFC 9309 asks for at least 500 KiB.
const ROBOTS_BODY: u64 = 512 * 1024;

pub(crate) struct Fetcher {
    clients: Clients,
    proxies: Proxies,
    hooks: Vec<Box<dyn Hook>>,
    max_body: u64,
    guard: Guard,
    resolver: Resolver,
    timeout: Duration,
}

impl Fetcher {
    pub(crate) fn new(options: &PageOptions, site: &SiteOptions, hosts: HostTables) -> anyhow::Result<Self> {
        let resolver = Resolver::new(site.guard());
        let proxies = Proxies::new(&site.proxy, hosts.proxies, options.proxy_mode)?;
        Ok(Self {
            clients: Clients::new(site, resolver.clone()).context("cannot set up HTTP")?,
            hooks: vec![
                Box::new(Headers::new(&site.user_agent, &options.header, hosts.headers)?),
                Box::new(RedirectCookies),
            ],
            max_body: options.max_body,
            guard: site.guard(),
            timeout: site.timeout,
            proxies,
            resolver,
        })
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Refuses an address that is written into the URL. Names are checked when they are resolved.
    pub(crate) fn check(&self, url: &Url) -> Result<(), Failure> {
        self.guard.check_literal(url).map_err(|refused| Failure::new(Reason::PrivateAddress, refused.to_string()))
    }

    pub(crate) fn add_hook(&mut self, hook: impl Hook + 'static) {
        self.hooks.push(Box::new(hook));
    }

    pub(crate) fn cap(&self, purpose: Purpose) -> Cap {
        match purpose {
            Purpose::Page => Cap::Refuse(self.max_body),
            Purpose::Robots => Cap::Cut(ROBOTS_BODY),
            Purpose::Check => Cap::Cut(0),
        }
    }

    /// The request, as the hooks want it.
    pub(crate) fn prepare<'a>(&self, task: &'a Task, target: &'a Target, purpose: Purpose) -> Request<'a> {
        let mut request = Request { task, target, purpose, headers: HeaderMap::new() };
        self.hooks.iter().for_each(|hook| hook.before(&mut request));
        request
    }

    /// Shows the answer to the hooks.
    pub(crate) async fn answered(&self, request: &Request<'_>, response: &Response) -> leveret_common::Result<()> {
        for hook in &self.hooks {
            if let Some(work) = hook.after(request, response) {
                work.await?;
            }
        }
        Ok(())
    }

    /// Gets the page from wherever this request's pages come from: the URL itself, or the network.
    pub(crate) async fn get(&self, request: &Request<'_>) -> Result<Response, FetchError> {
        let url = &request.target.url;
        if url.scheme() == "data" {
            return Ok(data(url)?);
        }
        self.check(url)?;
        loop {
            let proxy = self.proxies.choose(host_of(url))?;
            let exchange = tokio::time::timeout(self.timeout, self.exchange(request, proxy)).await;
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
        Request { task, target, purpose, headers }: &Request<'_>,
        proxy: Option<&proxies::Proxy>,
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
        request = request.headers(headers.clone());
        // Some proxies close after each answer without saying so, and the next request would pay with an attempt.
        if proxy.is_some_and(|proxy| proxy.answers_for(&target.url)) {
            request = request.header(CONNECTION, "close");
        }
        if target.method(task) != "GET" && !is_head || !target.body(task).is_empty() {
            request = request.body(target.body(task).to_owned());
        }
        let start = Instant::now();
        let mut answer = request.send().await?;
        let cap = if answer.status().is_success() { self.cap(*purpose) } else { Cap::Cut(ERROR_BODY) };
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

fn data(url: &Url) -> Result<Response, Failure> {
    let invalid = |cause: String| Failure::new(Reason::InvalidTask, format!("the data: URL is malformed ({cause})"));
    let data = data_url::DataUrl::process(url.as_str()).map_err(|error| invalid(error.to_string()))?;
    let (bytes, _) = data.decode_to_vec().map_err(|error| invalid(error.to_string()))?;
    let content_type = HeaderValue::from_str(&data.mime_type().to_string()).map(|value| (CONTENT_TYPE, value));
    let headers = content_type.into_iter().collect();
    Ok(Response::new(200, headers, bytes.into()))
}
