//! Decides whether a page needs a browser, and if so gives the response as that shows it. A worker and `try` both run
//! this.

mod cache;
mod history;
mod parts;

use std::sync::Arc;

use anyhow::ensure;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};
use leveret_browser::{Browser, Error, NOT_INSTALLED, Script, Visit};
use leveret_common::ByHost;
use leveret_common::record::{Failure, Reason};
use leveret_common::task::{Render, host_of};
use leveret_common::text::excerpt;
use leveret_fetch::SiteOptions;
use leveret_fetch::{FetchError, Fetcher, Response};
use leveret_markup::{is_html, text};

use self::cache::CodeCache;
use self::history::RenderHistory;
pub(crate) use self::parts::Outside;
use self::parts::{Parts, Seen};
use crate::job::Job;
use crate::options::PageOptions;
use crate::spec::Save;

use crate::scrape::{Fetched, Rendering, Scraper};
use crate::stop::{Retry, Stop};
use leveret_extract::rules::{RenderRule, Rules};

/// A page whose own site has failed one of its requests is tried so often, and then taken as it is.
const TRIES_FOR_A_WHOLE_PAGE: u32 = 3;

pub(crate) struct Renderer {
    pub browser: Option<Arc<Browser>>,
    rules: Arc<Rules>,
    hosts: ByHost<Render>,
    options: PageOptions,
    retries: u32,
    /// It keeps every request's fate, for `try`.
    explains: bool,
    cache: CodeCache,
    history: RenderHistory,
}

impl Renderer {
    /// With no `retries` at all it is `try`'s.
    pub(crate) fn new(
        fetcher: &Fetcher,
        rules: Arc<Rules>,
        hosts: ByHost<Render>,
        options: &PageOptions,
        site: &SiteOptions,
        retries: Option<u32>,
    ) -> anyhow::Result<Self> {
        let (browser, screenshots) = (fetcher.browser().cloned(), options.spec.save.contains(&Save::Screenshot));
        let is_wanted = site.render.is_on() || screenshots;
        ensure!(browser.is_some() || !is_wanted || site.tabs == 0, "pages are to be rendered, but {NOT_INSTALLED}");
        browser.iter().filter(|_| screenshots).for_each(|browser| browser.show_pictures());
        let (options, cache, history) = (options.clone(), CodeCache::new(), RenderHistory::new());
        Ok(Self {
            browser,
            rules,
            hosts,
            options,
            retries: retries.unwrap_or(0),
            explains: retries.is_none(),
            cache,
            history,
        })
    }

    /// Whether the settings have any page rendered, apart from `--render`.
    pub(crate) fn is_set(&self) -> bool {
        self.rules.renders() || self.hosts.values().any(|render| render.is_on()) || self.takes_screenshots()
    }

    /// Returns when no process of the browser is left.
    pub(crate) async fn close(&self) {
        if let Some(browser) = &self.browser {
            browser.close().await;
        }
    }

    fn takes_screenshots(&self) -> bool {
        self.options.spec.save.contains(&Save::Screenshot)
    }

    fn rule(&self, job: &Job) -> Option<&RenderRule> {
        let url = (!self.rules.render.is_empty()).then(|| job.shown_url())?;
        self.rules.render.iter().find(|rule| rule.applies(&url, &job.task.label))
    }

    /// `usual` is the fleet's `--render`.
    pub(crate) fn mode(&self, job: &Job, usual: Render) -> Render {
        let of_host = || self.hosts.of(host_of(&job.target.url)).copied();
        match job.task.render {
            _ if !job.target.url.has_host() => Render::Never,
            Some(Render::Never) => Render::Never,
            _ if self.rule(job).is_some() => Render::Always,
            _ if self.takes_screenshots() && of_host() != Some(Render::Never) => Render::Always,
            own => own.or_else(of_host).unwrap_or(usual),
        }
    }

    /// Whether this worker should leave the task to one with a browser, without fetching it first.
    pub(crate) fn is_for_others(&self, job: &Job, usual: Render) -> bool {
        self.browser.is_none()
            && match self.mode(job, usual) {
                Render::Never => false,
                Render::Always => true,
                Render::Auto => self.history.always_needs_it(&job.target.url),
            }
    }

    /// Puts the rendered page in the place of `response`, if the `mode` wants that. The job's target follows its scripts.
    pub(crate) async fn render(
        &self,
        job: &mut Job,
        response: &mut Response,
        mode: Render,
        scraper: &Scraper,
        outside: Outside<'_>,
    ) -> Result<Option<Rendering>, Stop> {
        if !is_html(response.header("content-type"), &response.body.start(1024).map_err(FetchError::spool)?) {
            return Ok(None);
        }
        let url = job.target.url.clone();
        if mode == Render::Auto {
            let is_lacking = scraper.lacks_content(Fetched::plain(job, response)).await?;
            if !self.history.is_worth_it(&url, is_lacking) {
                return Ok(None);
            }
        }
        let (shown, rendering) = self.run(job, response, outside).await?;
        if mode == Render::Auto {
            let text =
                |page: &Response| page.body.bytes().map(|html| text::visible(page.document(&url, &html).text())).ok();
            let has_helped =
                !scraper.lacks_content(Fetched::plain(job, &shown)).await? || text(response) != text(&shown);
            self.history.note_rendering(&url, has_helped);
        }
        *response = shown;
        Ok(Some(rendering))
    }

    async fn run(&self, job: &mut Job, plain: &Response, outside: Outside<'_>) -> Result<(Response, Rendering), Stop> {
        let browser = self.browser.as_ref().ok_or(Stop::NeedsBrowser)?;
        let (rule, no_script, start) = (self.rule(job), Script::default(), std::time::Instant::now());
        let visit = Visit {
            url: &job.shown_url(),
            script: rule.map_or(&no_script, |rule| &rule.script),
            cookies: &outside.fetcher.cookies_of(&job.task, &job.target).await?,
            screenshot: self.takes_screenshots(),
            timeout: outside.fetcher.timeout(),
            most_bytes: self.options.max_body,
        };
        let parts = Parts::new(job, plain, outside, &self.cache, &self.options, rule, self.explains)?;
        let rendered = browser.render(&visit, &parts).await;
        let Seen { stop, page, captured, requests, troubles, .. } = parts.into_seen();
        job.elapsed += start.elapsed();

        let passing = troubles.iter().find(|trouble| trouble.reason.is_transient());
        let retry = |trouble: &Failure| Stop::Failed(trouble.clone(), Retry::ByReason(Default::default()));
        let rendered = match rendered {
            Ok(rendered) => rendered,
            Err(Error::Aborted) => return Err(stop.unwrap_or(Stop::HandBack)),
            Err(Error::Unmet(cause)) => {
                return Err(passing.map_or_else(|| Stop::for_good(Failure::new(Reason::Browser, cause)), retry));
            }
            Err(Error::Broken(cause)) => return Err(Stop::for_good(Failure::new(Reason::Browser, cause))),
            Err(Error::Unusable(cause)) => return Err(FetchError::Fatal(cause).into()),
            Err(Error::TooLarge) => {
                return Err(Stop::for_good(Failure::new(
                    Reason::TooLarge,
                    "once rendered, it is larger than --max-body; raise that",
                )));
            }
        };
        if let Some(trouble) = passing.filter(|_| job.attempts() < TRIES_FOR_A_WHOLE_PAGE.min(self.retries + 1)) {
            return Err(retry(trouble));
        }

        let has_moved = page.is_some();
        let (status, mut headers) = page.unwrap_or_else(|| (plain.status, plain.headers.clone()));
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
        [CONTENT_ENCODING, CONTENT_LENGTH].iter().for_each(|name| _ = headers.remove(name));
        if let Some(url) = rendered.url.filter(|url| matches!(url.scheme(), "http" | "https") && *url != job.target.url)
        {
            job.target.move_to(url, &job.task, plain, u32::MAX).map_err(Stop::for_good)?;
        }
        let restless = rendered.is_restless.then(|| "its requests never ended, so it was taken as it stood".to_owned());
        let flaws: Vec<String> = troubles.into_iter().map(|trouble| trouble.detail).chain(restless).collect();
        let rendering = Rendering {
            has_moved,
            captured: rule.is_some_and(|rule| !rule.capture.is_empty()).then_some(captured),
            screenshot: rendered.screenshot.as_ref().map(|png| BASE64_STANDARD.encode(png)),
            not_clicked: rendered.not_clicked.iter().map(|selector| excerpt(selector)).collect(),
            flaws,
            requests,
        };
        Ok((Response::new(status, headers, rendered.html.into_bytes().into()), rendering))
    }
}
