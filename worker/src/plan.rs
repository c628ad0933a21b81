//! Everything that a worker was asked to do, checked before it connects to anything.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use leveret_browser::NOT_INSTALLED;

use leveret_common::settings::{Global, SettingsFile};
use leveret_common::store::{HostLimits, Limits};
use leveret_fetch::SiteOptions;
use leveret_fetch::{Fetcher, HostTables};
use tokio_util::sync::CancellationToken;

use crate::handler::Handler;
use crate::options::WorkerOptions;
use crate::output::Places;
use crate::render::Renderer;
use crate::scrape::Scraper;
use crate::spec::Parts;
use leveret_extract::rules::Rules;

pub struct Plan {
    pub(crate) options: WorkerOptions,
    pub(crate) fetcher: Fetcher,
    pub(crate) renderer: Renderer,
    pub(crate) scraper: Scraper,
    pub(crate) user_agent: String,
    pub(crate) places: Places,
    pub(crate) limits: OwnLimits,
    pub spec: Parts,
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

impl Plan {
    pub async fn new(
        options: &WorkerOptions,
        site: &SiteOptions,
        global: &Global,
        file: &SettingsFile,
        handler: Option<Arc<dyn Handler>>,
    ) -> Result<Self> {
        let fetcher = Fetcher::new(site, HostTables::load(file)?, options.page.max_body)?;
        let mut options = options.clone();
        let spec = &mut options.page.spec;
        (spec.files, spec.cookie_jar, spec.header) =
            (options.files.is_some(), site.cookie_jar, fetcher.header_digests());
        spec.ignore_param.clone_from(&global.ignore_param);
        spec.ignore_param.sort();
        let scraper =
            Scraper::new(&options.page, Rules::load(file, options.page.spec.follow)?, global.name.clone(), handler)
                .await?;
        if options.page.spec.max_depth.is_some() && !scraper.may_find_tasks() {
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
        Ok(Self {
            places: Places::check(&options)?,
            limits: OwnLimits { limits, file: file.path().to_owned() },
            spec: scraper.spec.parts(),
            resumes_blindly: false,
            joined: CancellationToken::new(),
            options,
            user_agent: site.user_agent.clone(),
            fetcher,
            renderer,
            scraper,
        })
    }
}
