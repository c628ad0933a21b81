//! Puts a request together, and gets its answer from wherever that comes from.

use std::sync::Arc;
use std::time::Duration;

use crate::options::SiteOptions;
use http::header::{CONTENT_TYPE, HeaderValue};
use leveret_browser::Browser;
use leveret_common::record::{Failure, Reason};
use leveret_common::store::Store;
use leveret_common::task::Task;
use url::Url;

use crate::errors::FetchError;
use crate::hosts::HostTables;
use crate::part::Part;
use crate::redirect::Target;
use crate::request::{Hook, Purpose, Request};
use crate::response::{Cap, Response, SessionId};
use crate::session::{Host, Sessions};
use crate::wire::Wire;

pub struct Fetcher {
    wire: Wire,
    sessions: Sessions,
    hooks: Vec<Box<dyn Hook>>,
}

impl Fetcher {
    /// `max_body` is for pages and sitemaps.
    pub fn new(site: &SiteOptions, hosts: HostTables, max_body: u64) -> anyhow::Result<Self> {
        let sessions = Sessions::new(site, hosts.logins, &hosts.limits, &hosts.render)?;
        Ok(Self { wire: Wire::new(site, hosts.routes, max_body)?, sessions, hooks: Vec::new() })
    }

    /// Shares cookies and logins with the fleet. Without this they last as long as the process.
    pub fn share(&mut self, store: Store) {
        self.sessions.share(store);
    }

    pub fn add_hook(&mut self, hook: impl Hook + 'static) {
        self.hooks.push(Box::new(hook));
    }

    pub fn timeout(&self) -> Duration {
        self.wire.timeout
    }

    pub fn browser(&self) -> Option<&Arc<Browser>> {
        self.wire.browser.as_ref()
    }

    /// The cookies that a browser would have when it opens this page.
    pub async fn cookies_of(&self, task: &Task, page: &Target) -> Result<Vec<leveret_browser::Cookie>, FetchError> {
        let mut cookies = page.cookies();
        if self.sessions.concern(&self.prepare(task, page, Purpose::Page)) {
            cookies.0.extend(self.sessions.cookies(&page.url).await?.0);
        }
        Ok(cookies.for_browser())
    }

    pub fn prepare_part<'a>(&self, part: &'a Part) -> Request<'a> {
        part.request(&self.wire, Purpose::Part)
    }

    pub fn cap(&self, purpose: Purpose) -> Cap {
        self.wire.cap(purpose)
    }

    /// Refuses an address that is written into the URL. Names are checked when they are resolved.
    pub fn check(&self, url: &Url) -> Result<(), Failure> {
        self.wire.check(url)
    }

    /// Why a page must not be requested, if that would end the session or give only the login's form.
    pub fn must_not_visit(&self, url: &Url) -> Option<Failure> {
        self.sessions.must_not_visit(url)
    }

    /// The least of a host's addresses, which is the same for every worker that finds them all.
    pub async fn address_of(&self, host: &str) -> Option<std::net::IpAddr> {
        self.wire.resolver.lookup(host).await.ok()?.iter().map(|address| address.ip()).min()
    }

    pub fn prepare<'a>(&self, task: &'a Task, target: &'a Target, purpose: Purpose) -> Request<'a> {
        self.wire.prepare(task, target, purpose)
    }

    /// Shows the answer to the hooks.
    pub async fn answered(&self, request: &Request<'_>, response: &Response) -> leveret_common::Result<()> {
        for hook in &self.hooks {
            if let Some(work) = hook.after(request, response) {
                work.await?;
            }
        }
        Ok(())
    }

    /// Never gives a page that says that the session has ended.
    pub async fn get(&self, request: &Request<'_>) -> Result<Response, FetchError> {
        let url = &request.target.url;
        if url.scheme() == "data" {
            Ok(data(url)?)
        } else if self.sessions.concern(request) {
            Box::pin(self.sessions.get(&self.wire, request)).await
        } else {
            self.wire.send(request).await
        }
    }

    /// Waits until the login that an answer was given to is known to have outlived that. If it returns false, the page
    /// may be a stranger's, and must be fetched again.
    pub async fn confirm(&self, session: &SessionId, host: &dyn Host) -> Result<bool, FetchError> {
        self.sessions.confirm(&self.wire, session, host).await
    }

    pub fn header_digests(&self) -> std::collections::BTreeMap<String, leveret_common::fingerprint::Fingerprint> {
        self.wire.headers.digests()
    }

    /// The `User-Agent` that the task's request to `url` has.
    pub fn user_agent<'a>(&'a self, task: &'a Task, url: &Url) -> &'a str {
        self.wire.headers.user_agent(task, leveret_common::task::host_of(url))
    }

    /// Like [`Fetcher::get`], for a caller that has no queue in which to wait for another's login.
    pub async fn get_waiting(&self, request: &Request<'_>) -> Result<Response, FetchError> {
        loop {
            match self.get(request).await {
                Err(FetchError::LoggingIn) => tokio::time::sleep(Duration::from_millis(250)).await,
                result => return result,
            }
        }
    }
}

fn data(url: &Url) -> Result<Response, Failure> {
    let invalid = |cause: String| Failure::new(Reason::InvalidTask, format!("the data: URL is malformed ({cause})"));
    let data = data_url::DataUrl::process(url.as_str()).map_err(|error| invalid(error.to_string()))?;
    let (bytes, _) = data.decode_to_vec().map_err(|error| invalid(error.to_string()))?;
    let content_type = HeaderValue::from_str(&data.mime_type().to_string()).map(|value| (CONTENT_TYPE, value));
    Ok(Response::new(200, content_type.into_iter().collect(), bytes.into()))
}
