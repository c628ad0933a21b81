//! `leveret try`: one page, with no services and no retries.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use chrono::Utc;
use leveret_common::record::{Outcome, Reason};
use leveret_common::settings::{Global, SettingsFile, SiteOptions};
use leveret_common::task::{Run, Stamp, Task, Token};
use serde_json::{Value, json};
use tracing::warn;

use crate::fetch::{Cap, FetchError, Response, Target};
use crate::handler::Handler;
use crate::job::Job;
use crate::options::PageOptions;
use crate::plan::Reader;
use crate::robots;
use crate::scrape::{self, Spot};

pub struct Trial {
    pub record: Value,
    /// The tasks that a crawl would add.
    pub follow: Vec<Value>,
    pub fetched: bool,
}

/// Options and rules that have been found usable.
pub struct Trier(Reader);

impl Trier {
    pub async fn new(
        options: &PageOptions,
        site: &SiteOptions,
        file: &SettingsFile,
        handler: Option<Arc<dyn Handler>>,
    ) -> Result<Self> {
        Reader::new(options, site, file, handler).await.map(Self)
    }

    pub async fn run(self, task: Task, global: &Global) -> Result<Trial> {
        let trial = try_url(&self.0, task, global).await;
        self.0.close().await;
        trial
    }
}

async fn try_url(reader: &Reader, task: Task, global: &Global) -> Result<Trial> {
    let url = task.check()?;
    let stamp = Stamp::new(task.fingerprint(&url, &global.ignore_param), Run(Utc::now().timestamp()), Token::random());
    let mut job = Job::alone(task, url, stamp);
    let failure = match fetch(reader, &mut job).await {
        Ok(response) => {
            let body = response.body.bytes()?;
            let mut harvest = scrape::read(reader, &job, &response, &body, None, &Spot::Here).await;
            harvest.parsed.warnings.iter().for_each(|warning| warn!("{warning}"));
            if harvest.parsed.trapped > 0 {
                warn!("{} links look like a trap, and would not be followed", harvest.parsed.trapped);
            }
            match harvest.fault.take() {
                Some((failure, _)) => failure,
                None => {
                    let record = serde_json::to_value(harvest.record(reader, &job, false))?;
                    let task = |found: &crate::links::Found| json!({ "url": found.url, "priority": found.priority().unwrap_or(0), "label": found.task.label });
                    return Ok(Trial { record, follow: harvest.found.iter().map(task).collect(), fetched: true });
                }
            }
        }
        Err(FetchError::Failed(failure)) => failure,
        Err(FetchError::Local(cause)) => return Err(anyhow!(cause)),
    };
    let outcome = if failure.reason == Reason::Robots { Outcome::Skipped } else { Outcome::Failed };
    let record = serde_json::to_value(job.record_of(outcome, &failure, reader))?;
    Ok(Trial { record, follow: Vec::new(), fetched: false })
}

async fn fetch(reader: &Reader, job: &mut Job) -> Result<Response, FetchError> {
    let cap = Cap::Refuse(reader.options.max_body);
    loop {
        reader.fetcher.check(&job.target.url)?;
        if job.target.url.has_host() && !reader.options.ignore_robots {
            check_robots(reader, &job.target).await?;
        }
        job.has_sent = true;
        let mut response = reader.fetcher.fetch(&job.task, &job.target, cap).await?;
        job.elapsed += response.took;
        if response.is_success() {
            return response.decode(cap).map(|()| response);
        }
        if !job.target.follow(&job.task, &response, reader.options.max_redirects)? {
            return Err(response.failure().into());
        }
    }
}

async fn check_robots(reader: &Reader, page: &Target) -> Result<(), FetchError> {
    let ((task, mut target), url) = (robots::request(page), &page.url);
    loop {
        let response = reader.fetcher.fetch(&task, &target, robots::CAP).await;
        match response.and_then(|mut response| robots::read(&task, &mut target, &mut response)) {
            Ok(None) => {}
            Ok(Some(rules)) if rules.allows(url) => return Ok(()),
            Ok(Some(_)) => return Err(robots::disallowed(url).into()),
            Err(FetchError::Failed(failure)) => return Err(robots::blame(failure).into()),
            Err(local) => return Err(local),
        }
    }
}
