//! `leveret try`: one page, with no services and no retries.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use chrono::Utc;
use http::header::{CONTENT_TYPE, HeaderValue};
use leveret_browser::NOT_INSTALLED;
use leveret_common::record::Outcome;
use leveret_common::settings::{Global, SettingsFile};
use leveret_common::task::{Render, Run, Stamp, Task, Token};
use leveret_fetch::SiteOptions;
use leveret_fetch::{Fetcher, HostTables, Purpose, Request, Response};
use serde_json::{Value, json};
use tracing::warn;

use crate::found::Found;
use crate::handler::Handler;
use crate::job::Job;
use crate::options::PageOptions;
use crate::render::{Outside, Renderer};
use crate::robots::{self, Robots};
use crate::scrape::{Fetched, Findings, Rendering, Requested, Scraper};
use crate::stop::Stop;
use leveret_extract::page::Notes;
use leveret_extract::rules::Rules;

pub struct Trial {
    pub record: Value,
    /// The tasks that a crawl would add.
    pub follow: Vec<Value>,
    /// The links that it would not follow, each with why.
    pub dropped: Vec<Value>,
    /// Fields, and why each is empty.
    pub empty: Vec<(String, String)>,
    pub fetched: bool,
    /// What the browser changed, and what the page asked for.
    pub rendering: Option<Value>,
}

/// One selector, in place of the rules.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Probe {
    /// Print only what this picks: CSS, XPath or a JSON path
    #[arg(long, value_name = "SELECTOR")]
    pub select: Option<String>,
    /// The same for any XPath expression, such as count(//a)
    #[arg(long, value_name = "EXPRESSION", conflicts_with = "select")]
    pub xpath: Option<String>,
}

/// Options and rules that have been found usable.
pub struct Trier {
    fetcher: Fetcher,
    renderer: Renderer,
    render: Render,
    scraper: Scraper,
    options: PageOptions,
}

impl Trier {
    pub async fn new(
        options: &PageOptions,
        site: &SiteOptions,
        file: &SettingsFile,
        probe: &Probe,
        handler: Option<Arc<dyn Handler>>,
    ) -> Result<Self> {
        let fetcher = Fetcher::new(site, HostTables::load(file)?, options.max_body)?;
        let rules = match probe.select.as_ref().or(probe.xpath.as_ref()) {
            Some(selector) => Rules::selecting(file, selector, probe.xpath.is_some())?,
            None => Rules::load(file, options.spec.follow)?,
        };
        let scraper = Scraper::new(options, rules, None, handler).await?.explaining();
        let renderer =
            Renderer::new(&fetcher, scraper.rules.clone(), HostTables::load(file)?.render, options, site, None)?;
        Ok(Self { fetcher, renderer, render: site.render, scraper, options: options.clone() })
    }

    /// With a `saved` page, nothing is fetched.
    pub async fn run(self, mut task: Task, saved: Option<&Path>, global: &Global) -> Result<Trial> {
        let url = task.check()?;
        task.render = task.render.or(Some(self.render).filter(|render| render.is_on()));
        let id = task.fingerprint(&url, &global.ignore_param);
        let mut job = Job::alone(task, url, Stamp::new(id, Run(Utc::now().timestamp()), Token::random()));
        let mut notes = Notes::default();
        let saved = saved.map(|path| response_of(path, self.options.max_body)).transpose()?;
        let tried = self.scrape(&mut job, saved, &mut notes).await;
        notes.warnings.iter().for_each(|warning| warn!("{warning}"));
        let dropped = notes.dropped.iter().map(|(cause, url)| json!({ "url": url, "why": cause.name() })).collect();
        tokio::join!(self.scraper.close(true), self.renderer.close());
        let (outcome, why) = match tried {
            Ok((Findings { record, found, .. }, rendering)) => {
                let follow = found.into_iter().map(shown).collect();
                return Ok(Trial { record, follow, dropped, empty: notes.empty, fetched: true, rendering });
            }
            Err(Stop::Skipped(why)) => (Outcome::Skipped, why),
            Err(Stop::Failed(why, _)) => (Outcome::Failed, why),
            Err(Stop::Local(cause)) => bail!(cause),
            Err(Stop::NeedsBrowser) => bail!("the page needs a browser, but {NOT_INSTALLED}"),
            Err(Stop::Fatal(error)) => bail!(error),
            Err(Stop::Wait(_) | Stop::HandBack | Stop::Duplicate | Stop::FailedBefore) => {
                bail!("the page was left to a queue, and `try` has none")
            }
        };
        Ok(Trial {
            record: json!(self.scraper.record_of(&job, outcome, &why)),
            follow: Vec::new(),
            dropped,
            empty: notes.empty,
            fetched: false,
            rendering: None,
        })
    }

    /// Also returns what rendering has changed.
    async fn scrape(
        &self,
        job: &mut Job,
        saved: Option<Response>,
        notes: &mut Notes,
    ) -> Result<(Findings<Value>, Option<Value>), Stop> {
        let mut response = match saved {
            Some(response) => response,
            None => self.fetch(job).await?,
        };
        let (mode, mut rendering, mut plain) = (self.renderer.mode(job, self.render), None, Value::Null);
        if mode.is_on() {
            plain = self.scraper.measure(Fetched::plain(job, &response)).await?;
            let outside = Outside { fetcher: &self.fetcher, robots: &Robots::new(None), visitor: None };
            rendering = self.renderer.render(job, &mut response, mode, &self.scraper, outside).await?;
        }
        let page =
            Fetched { rendering: rendering.as_ref(), may_render: mode.is_on(), ..Fetched::plain(job, &response) };
        let findings = self.scraper.scrape(page, notes, |record| json!(record)).await?;
        let Some(Rendering { requests, not_clicked, .. }) = &rendering else { return Ok((findings, None)) };
        notes.warnings.extend(not_clicked.iter().map(|selector| format!("there was no `{selector}` to click")));
        let those = |is_one: fn(&&Requested) -> bool| requests.iter().filter(is_one).collect::<Vec<_>>();
        let change = json!({
            "before": plain, "after": self.scraper.measure(page).await?, "requests": requests.len(),
            "json_requests": those(|request| request.is_json), "refused": those(|request| request.refused.is_some()),
        });
        Ok((findings, Some(change)))
    }

    async fn fetch(&self, job: &mut Job) -> Result<Response, Stop> {
        loop {
            self.fetcher.check(&job.target.url).map_err(Stop::for_good)?;
            if job.target.url.has_host() && !self.options.spec.ignore_robots {
                let key = robots::key(&self.fetcher, &job.task, &job.target.url);
                if !robots::fetch(&mut &self.fetcher, &self.fetcher, &key, &job.target, None)
                    .await?
                    .allows(&job.target.url)
                {
                    return Err(Stop::Skipped(robots::disallowed(&job.target.url)));
                }
            }
            self.fetcher.must_not_visit(&job.target.url).map_or(Ok(()), |why| Err(Stop::Skipped(why)))?;
            job.has_sent = true;
            let request = self.fetcher.prepare(&job.task, &job.target, Purpose::Page);
            let mut response = self.fetcher.get_waiting(&request).await?;
            self.fetcher.answered(&request, &response).await?;
            job.elapsed += response.took;
            if response.is_success() {
                response.decode(self.fetcher.cap(Purpose::Page))?;
                let most = self.options.spec.max_redirects;
                let Some(next) = response.refresh(&job.target.url).filter(|_| most > 0 && job.follows_redirects())
                else {
                    return Ok(response);
                };
                job.target.move_to(next, &job.task, &response, most).map_err(Stop::for_good)?;
            } else if !job.follows_redirects()
                || !job.target.follow(&job.task, &response, self.options.spec.max_redirects).map_err(Stop::for_good)?
            {
                return Err(Stop::for_good(response.failure()));
            }
        }
    }
}

impl robots::Courier for &Fetcher {
    async fn get(&mut self, request: Request<'_>) -> Result<Response, Stop> {
        let response = self.get_waiting(&request).await?;
        self.answered(&request, &response).await?;
        Ok(response)
    }
}

fn shown(Found { url, task, .. }: Found) -> Value {
    let mut shown = json!({ "url": url, "priority": task.priority.unwrap_or(0), "label": task.label });
    let body = Some(&task.body).filter(|body| !body.is_empty());
    for (key, value) in [
        ("method", json!(task.method)),
        ("body", json!(body)),
        ("meta", json!(task.meta)),
        ("render", json!(task.render)),
    ] {
        if !value.is_null() {
            shown[key] = value;
        }
    }
    shown
}

/// The file's ending gives its type, and otherwise its start does.
fn response_of(path: &Path, most_bytes: u64) -> Result<Response> {
    let (name, mut body) = (path.display(), Vec::new());
    File::open(path)
        .and_then(|file| file.take(most_bytes + 1).read_to_end(&mut body))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(body.len() as u64 <= most_bytes, "{name} is larger than --max-body; raise that");
    let kind = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("html" | "htm" | "xhtml") => Some("text/html"),
        Some("xml" | "rss" | "atom") => Some("application/xml"),
        Some("json") => Some("application/json"),
        Some("txt" | "csv" | "jsonl") => bail!("`try` takes one URL or a saved page, not a list such as {name}"),
        _ => None,
    };
    let headers = kind.map(|kind| (CONTENT_TYPE, HeaderValue::from_static(kind))).into_iter().collect();
    Ok(Response::new(200, headers, body.into()))
}
