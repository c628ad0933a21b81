//! The network of one page in the browser. Each request passes the guard and its host's gate, a document passes
//! robots.txt too, and all go through the one client.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use http::header::HeaderMap;
use leveret_browser::{Answer, Asked, Kind, Network, Reply};
use leveret_common::Locked;
use leveret_common::record::{Captured, Failure, Reason, is_transient};
use leveret_common::task::host_of;
use leveret_common::text::{excerpt, without_user};
use leveret_fetch::{FetchError, Fetcher, Part, Purpose, Request, Response, Target, answer_of, site_of};
use leveret_markup::{is_html, without_lone_surrogates};
use serde_json::value::RawValue;
use url::Url;

use super::cache::CodeCache;
use crate::cpu::{self, When};
use crate::job::Job;
use crate::options::PageOptions;

use crate::robots::{self, Robots};
use crate::scrape::Requested;
use crate::stop::{Retry, Stop};
use crate::visit::Visitor;
use leveret_extract::rules::RenderRule;

const MOST_NOTED: usize = 200;

/// The ways out of this process.
#[derive(Clone, Copy)]
pub(crate) struct Outside<'a> {
    pub fetcher: &'a Fetcher,
    pub robots: &'a Robots,
    /// `try` has no gate.
    pub visitor: Option<&'a Visitor>,
}

pub(super) struct Parts<'a> {
    job: &'a Job,
    document: Arc<Answer>,
    outside: Outside<'a>,
    cache: &'a CodeCache,
    options: &'a PageOptions,
    rule: Option<&'a RenderRule>,
    explains: bool,
    held_up: AtomicUsize,
    seen: Mutex<Seen>,
}

#[derive(Default)]
pub(super) struct Seen {
    /// Why the visit was aborted.
    pub stop: Option<Stop>,
    /// The status and the headers of the page that has taken the first one's place.
    pub page: Option<(u16, HeaderMap)>,
    pub captured: Vec<Captured>,
    pub requests: Vec<Requested>,
    /// The scripts and data of the page's own site that could not be had.
    pub troubles: Vec<Failure>,
    captured_bytes: u64,
    redirects: u32,
}

struct HeldUp<'a>(&'a AtomicUsize);

impl Drop for HeldUp<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

struct Direct<'p, 'a>(&'p Parts<'a>);

impl robots::Courier for Direct<'_, '_> {
    async fn get(&mut self, request: Request<'_>) -> Result<Response, Stop> {
        self.0.send(request).await
    }
}

impl<'a> Parts<'a> {
    pub(super) fn new(
        job: &'a Job,
        plain: &Response,
        outside: Outside<'a>,
        cache: &'a CodeCache,
        options: &'a PageOptions,
        rule: Option<&'a RenderRule>,
        explains: bool,
    ) -> Result<Self, Stop> {
        let mut document = Answer { status: 200, ..answer_of(plain, &job.target.url)? };
        // It has been found to be HTML, whatever it was sent as.
        if plain.header("content-type").is_none_or(|kind| !kind.contains("html")) {
            document.headers.retain(|(name, _)| name != "content-type");
            document.headers.push(("content-type".to_owned(), "text/html; charset=utf-8".to_owned()));
        }
        let (held_up, seen) = Default::default();
        Ok(Self { job, document: document.into(), outside, cache, options, rule, explains, held_up, seen })
    }

    pub(super) fn into_seen(self) -> Seen {
        std::mem::take(&mut self.seen.locked())
    }

    /// The page's clock stands still meanwhile.
    async fn patiently<T>(&self, wait: impl Future<Output = T>) -> T {
        self.held_up.fetch_add(1, Relaxed);
        let _held_up = HeldUp(&self.held_up);
        wait.await
    }

    async fn send(&self, mut request: Request<'_>) -> Result<Response, Stop> {
        let (Outside { fetcher, visitor, .. }, url) = (self.outside, &request.target.url);
        fetcher.check(url).map_err(Stop::for_good)?;
        request.epoch = (self.job.stamp.run, self.job.stamp.cleared);
        let response = loop {
            let sent = match visitor {
                Some(visitor) => {
                    let mut slot = self.patiently(visitor.slot_beside(self.job, url)).await?;
                    visitor.send(&request, &mut slot).await.map(|(response, _)| response)
                }
                None => fetcher.get(&request).await,
            };
            match sent {
                Err(FetchError::LoggingIn) => {
                    self.patiently(tokio::time::sleep(std::time::Duration::from_secs(1))).await
                }
                sent => break sent?,
            }
        };
        self.patiently(fetcher.answered(&request, &response)).await?;
        Ok(response)
    }

    async fn check_robots(&self, page: &Target) -> Result<(), Stop> {
        let Outside { fetcher, robots, .. } = self.outside;
        let key = robots::key(fetcher, &self.job.task, &page.url);
        let rules = match robots.load(&key).await? {
            Some(rules) => rules,
            None => robots.share(&key, robots::fetch(&mut Direct(self), fetcher, &key, page, None).await?).await?,
        };
        Some(rules)
            .filter(|rules| rules.allows(&page.url))
            .map(drop)
            .ok_or_else(|| Stop::Skipped(robots::disallowed(&page.url)))
    }

    async fn fetch(&self, asked: Asked) -> Result<Answer, Stop> {
        let (kind, fetcher) = (asked.kind, self.outside.fetcher);
        let part = Part::new(asked, &self.job.task, &self.job.target);
        fetcher.must_not_visit(&part.target.url).map_or(Ok(()), |why| Err(Stop::Skipped(why)))?;
        if matches!(kind, Kind::Navigation | Kind::Frame) && !self.options.spec.ignore_robots {
            self.check_robots(&part.target).await?;
        }
        let (mut response, cap) = (self.send(fetcher.prepare_part(&part)).await?, fetcher.cap(Purpose::Part));
        if response.is_encoded() {
            response = cpu::send(When::Soon, move || response.decode(cap).map(|()| response)).await?;
        }
        if kind == Kind::Navigation {
            self.move_on(&response)?;
        }
        Ok(answer_of(&response, &part.target.url)?)
    }

    /// A script that opens another page in the place of its own is a redirect.
    fn move_on(&self, response: &Response) -> Result<(), Stop> {
        let (seen, start) = (&mut *self.seen.locked(), response.body.start(1024).map_err(FetchError::spool)?);
        let steps = self.rule.is_some_and(|rule| !rule.script.steps.is_empty());
        seen.redirects += 1;
        if seen.redirects > self.options.spec.max_redirects && !steps {
            let detail =
                format!("its scripts move on more than {} times; see --max-redirects", self.options.spec.max_redirects);
            return Err(Stop::for_good(Failure::new(Reason::TooManyRedirects, detail)));
        } else if response.status >= 400 {
            return Err(Stop::Failed(response.failure(), Retry::ByReason(Default::default())));
        } else if response.is_success() {
            // A download leaves the page where it is.
            let is_saved = response.header("content-disposition").is_some_and(|how| how.starts_with("attachment"));
            if is_saved || response.status == 204 || !is_html(response.header("content-type"), &start) {
                return Err(Stop::Skipped(Failure::new(Reason::Browser, "it is a download")));
            }
            seen.page = Some((response.status, response.headers.clone()));
        }
        Ok(())
    }

    async fn reply(&self, asked: Asked) -> Reply {
        let (kind, url, method) = (asked.kind, asked.url.clone(), asked.method.clone());
        let answered = match kind {
            Kind::Start => {
                *self.seen.locked() = Seen::default();
                return Reply::Answer(self.document.clone());
            }
            Kind::Code | Kind::Picture if method == "GET" => {
                // What one site is given with the jar's cookies is not for another site's pages.
                let key = format!("{} {:?} {url}", site_of(host_of(&self.job.target.url)), asked.headers.get("Origin"));
                let is_own = AtomicBool::new(false);
                let mut cached = std::pin::pin!(self.cache.get(&key, async {
                    is_own.store(true, Relaxed);
                    self.fetch(asked).await
                }));
                match futures_util::poll!(&mut cached) {
                    std::task::Poll::Ready(answered) => answered,
                    _ if is_own.load(Relaxed) => cached.await,
                    // Another tab is fetching it, and may have to wait at the gate.
                    _ => self.patiently(cached).await,
                }
            }
            _ => self.fetch(asked).await.map(Arc::new),
        };
        self.judge(kind, method, &url, answered)
    }

    fn judge(&self, kind: Kind, method: String, url: &Url, answered: Result<Arc<Answer>, Stop>) -> Reply {
        let (seen, shown) = (&mut *self.seen.locked(), without_user(url.as_str()).into_owned());
        let is_needed =
            matches!(kind, Kind::Code | Kind::Data) && site_of(host_of(url)) == site_of(host_of(&self.job.target.url));
        let mut noted = Requested { method, url: shown.clone(), status: None, bytes: 0, is_json: false, refused: None };
        let (reply, trouble) = match answered {
            Ok(answer) => {
                let is_captured = self.rule.is_some_and(|rule| rule.captures(url));
                let is_read = kind == Kind::Data && (is_captured || self.explains);
                let json = is_read.then(|| on_one_line(&answer.body)).flatten();
                (noted.status, noted.bytes, noted.is_json) = (Some(answer.status), answer.body.len(), json.is_some());
                if let Some(json) = json.filter(|_| is_captured) {
                    seen.captured_bytes += answer.body.len() as u64;
                    seen.captured.push(Captured { url: shown.clone(), status: answer.status, json });
                }
                let trouble = is_transient(answer.status).then(|| {
                    Failure::new(Reason::Http(answer.status), format!("the server answered {}", answer.status))
                });
                (Reply::Answer(answer), trouble)
            }
            Err(Stop::Skipped(why)) if kind != Kind::Navigation || why.reason == Reason::Browser => {
                noted.refused = Some(why.to_string());
                (Reply::Refuse, None)
            }
            // A page that cannot log in for its data is a logged-out page.
            Err(Stop::Failed(why, _))
                if kind != Kind::Navigation && (why.reason != Reason::Login || kind != Kind::Data) =>
            {
                noted.refused = Some(why.to_string());
                (Reply::Refuse, Some(why))
            }
            Err(stop) => {
                let blame = |why: Failure| {
                    Failure::new(why.reason, format!("its scripts ask for {}: {}", excerpt(&shown), why.detail))
                };
                seen.stop = Some(match stop {
                    Stop::Failed(why, retry) => Stop::Failed(blame(why), retry),
                    // It has found itself logged out.
                    Stop::Skipped(why) if why.reason == Reason::Login => Stop::for_good(blame(why)),
                    Stop::Skipped(why) => Stop::Skipped(blame(why)),
                    other => other,
                });
                return Reply::Abort;
            }
        };
        if let Some(why) = trouble.filter(|_| is_needed && seen.troubles.len() < MOST_NOTED) {
            seen.troubles
                .push(Failure::new(why.reason, format!("its request for {} failed: {}", excerpt(&shown), why.detail)));
        }
        seen.requests.extend((self.explains && seen.requests.len() < MOST_NOTED).then_some(noted));
        if seen.captured_bytes > self.options.max_body {
            seen.stop = Some(Stop::for_good(Failure::new(
                Reason::TooLarge,
                "`capture` takes more than --max-body; raise that",
            )));
            return Reply::Abort;
        }
        reply
    }
}

/// JSON as text, which takes a fraction of the memory of its parsed form. No string in it can hold a line break.
fn on_one_line(json: &[u8]) -> Option<Box<RawValue>> {
    let json: &RawValue = serde_json::from_slice(json).ok()?;
    RawValue::from_string(
        without_lone_surrogates(json.get()).lines().map(str::trim).collect::<String>().replace('\r', ""),
    )
    .ok()
}

impl Network for Parts<'_> {
    fn get(&self, asked: Asked) -> BoxFuture<'_, Reply> {
        Box::pin(self.reply(asked))
    }

    fn is_held_up(&self) -> bool {
        self.held_up.load(Relaxed) > 0
    }
}
