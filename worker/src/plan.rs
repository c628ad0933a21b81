//! Everything that a worker was asked to do, checked before it connects to anything.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use leveret_browser::NOT_INSTALLED;
use leveret_common::fingerprint::Fingerprint;
use leveret_common::settings::{Global, SettingsFile, SiteOptions};
use leveret_common::store::{HostLimits, Limits};
use leveret_fetch::{Fetcher, HostTables};
use tokio_util::sync::CancellationToken;

use crate::handler::Handler;
use crate::options::{Order, PageOptions, WorkerOptions};
use crate::output::Places;
use crate::render::Renderer;
use crate::rules::Rules;
use crate::scrape::Scraper;

pub struct Plan {
    pub(crate) options: WorkerOptions,
    pub(crate) fetcher: Fetcher,
    pub(crate) renderer: Renderer,
    pub(crate) scraper: Scraper,
    pub(crate) user_agent: String,
    pub(crate) places: Places,
    pub(crate) limits: OwnLimits,
    /// What decides which links and items a page gives, each part under the name that a user knows it by.
    pub(crate) rules: BTreeMap<String, String>,
    /// The parts of the rules that the user has set, as against those that were left at their defaults.
    pub(crate) asked_for: Vec<&'static str>,
    /// It resumes a run whose settings are not known here, so a part that is merely left out must change nothing.
    pub resumes_blindly: bool,
    /// Is cancelled once the worker has joined the fleet.
    pub joined: CancellationToken,
}

/// The host limits that this worker was given. The file's may change while it runs.
pub(crate) struct OwnLimits {
    pub limits: Limits,
    pub file: PathBuf,
}

const SPIDER: &str = "spider";

impl Plan {
    /// `rules` are the fleet's, as Redis keeps them.
    pub fn has_other_spider(&self, rules: &str) -> bool {
        serde_json::from_str::<BTreeMap<String, String>>(rules)
            .is_ok_and(|rules| rules.get(SPIDER) != self.rules.get(SPIDER))
    }

    pub async fn new(
        options: &WorkerOptions,
        site: &SiteOptions,
        global: &Global,
        file: &SettingsFile,
        handler: Option<Arc<dyn Handler>>,
    ) -> Result<Self> {
        let has_handler = handler.is_some();
        let fetcher = Fetcher::new(site, HostTables::load(file)?, options.page.max_body)?;
        let scraper =
            Scraper::new(&options.page, Rules::load(file, options.page.follow)?, global.name.clone(), handler).await?;
        if options.page.max_depth.is_some() && !scraper.may_find_tasks() {
            tracing::warn!("--max-depth does nothing without --follow or follow rules");
        }
        let all = HostLimits { rate: site.host_rate, concurrency: options.host_concurrency };
        let HostTables { limits: hosts, render, .. } = HostTables::load(file)?;
        let limits =
            Limits { all, hosts, by: options.limit_by, render: Some(site.render).filter(|render| render.is_on()) };
        let renderer =
            Renderer::new(&fetcher, scraper.rules.clone(), render, &options.page, site, Some(options.retries))?;
        if renderer.is_set() && renderer.browser.is_none() && site.tabs > 0 {
            tracing::warn!("pages that need a browser will wait for a worker that has one, since {NOT_INSTALLED}");
        }
        let mut ignored = global.ignore_param.clone();
        ignored.sort();
        let rules = [
            ("follow and extract rules", format!("{} {}", scraper.rules.follows(), scraper.rules.digest())),
            ("--exec", format!("{:?} {has_handler}", options.page.exec.as_ref().or(options.page.python.as_ref()))),
            ("--max-depth", format!("{:?}", options.page.max_depth)),
            ("--order", format!("{:?}", options.order)),
            ("--host-budget", format!("{:?}", options.host_budget)),
            ("--ignore-param", ignored.join(",")),
        ];
        let are_set = [
            scraper.rules.follows(),
            options.page.exec.is_some() || options.page.python.is_some() || has_handler,
            options.page.max_depth.is_some(),
            options.order != Order::Priority,
            options.host_budget.is_some(),
            !ignored.is_empty(),
        ];
        // Named only when they are set, so that workers of releases that lack them still agree.
        let PageOptions { ignore_nofollow, ignore_traps, canonical, .. } = options.page;
        let switches =
            [("--ignore-nofollow", ignore_nofollow), ("--ignore-traps", ignore_traps), ("--canonical", canonical)];
        let switches = switches.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| (name, String::new()));
        let switches = switches.chain(options.page.spider_name.clone().map(|name| (SPIDER, name)));
        let set_rules = rules.iter().zip(are_set).filter(|(_, is_set)| *is_set).map(|((name, _), _)| *name);
        let asked_for = set_rules.chain(switches.clone().map(|(name, _)| name)).collect();
        let digest =
            |(name, text): (&str, String)| (name.to_owned(), Fingerprint::digest(&[text.as_bytes()]).to_string());
        Ok(Self {
            places: Places::check(options)?,
            limits: OwnLimits { limits, file: file.path().to_owned() },
            rules: rules.into_iter().chain(switches).map(digest).collect(),
            asked_for,
            resumes_blindly: false,
            joined: CancellationToken::new(),
            options: options.clone(),
            user_agent: site.user_agent.clone(),
            fetcher,
            renderer,
            scraper,
        })
    }
}
