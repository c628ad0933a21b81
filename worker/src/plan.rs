//! Everything that a worker was asked to do, checked before it connects to anything.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use leveret_common::fingerprint::Fingerprint;
use leveret_common::settings::{Global, SettingsFile, SiteOptions};
use leveret_common::store::{HostLimits, Limits};

use crate::fetch::{Fetcher, HostTables};
use crate::handler::{Handler, Parser};
use crate::options::{PageOptions, Save, WorkerOptions};
use crate::output::Places;
use crate::page::Wants;
use crate::rules::Rules;

/// How pages are fetched and read, with or without a crawl around them.
pub(crate) struct Reader {
    pub fetcher: Fetcher,
    pub rules: Rules,
    pub parser: Option<Parser>,
    /// What records hold.
    pub saves: Wants,
    pub saves_headers: bool,
    pub options: PageOptions,
    pub user_agent: String,
    /// The `--name` that records carry.
    pub crawl: Option<String>,
}

impl Reader {
    pub async fn new(
        options: &PageOptions,
        site: &SiteOptions,
        file: &SettingsFile,
        handler: Option<Arc<dyn Handler>>,
    ) -> Result<Self> {
        let rules = Rules::load(file, options.follow)?;
        let fetcher = Fetcher::new(options, site, HostTables::load(file)?)?;
        let saves = |part| options.save.contains(&part);
        ensure!(!saves(Save::None) || options.save.len() == 1, "--save takes either `none` or a list of parts");
        let body = saves(Save::Body) || options.save.is_empty() && !rules.extracts();
        Ok(Self {
            parser: Parser::start(options, handler).await?,
            saves: Wants { body, text: saves(Save::Text), links: saves(Save::Links) },
            saves_headers: saves(Save::Headers),
            user_agent: site.user_agent.clone(),
            options: options.clone(),
            crawl: None,
            fetcher,
            rules,
        })
    }

    /// Lets the parser's processes end in their own time.
    pub async fn close(&self) {
        if let Some(Parser::Exec(children)) = &self.parser {
            children.close().await;
        }
    }

    /// Whether the crawl's product is items, not pages.
    pub fn is_itemized(&self) -> bool {
        self.rules.extracts() || self.parser.is_some()
    }
}

pub struct Plan {
    pub(crate) options: WorkerOptions,
    pub(crate) reader: Reader,
    pub(crate) places: Places,
    pub(crate) limits: OwnLimits,
    /// What decides which links and items a page gives, each part under the name that a user knows it by.
    pub(crate) rules: BTreeMap<String, String>,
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
        let has_handler = handler.is_some();
        let reader = Reader { crawl: global.name.clone(), ..Reader::new(&options.page, site, file, handler).await? };
        if options.page.max_depth.is_some() && !reader.rules.follows() && reader.parser.is_none() {
            tracing::warn!("--max-depth does nothing without --follow or follow rules");
        }
        let all = HostLimits { rate: site.host_rate, concurrency: options.host_concurrency };
        let limits = Limits { all, hosts: HostTables::load(file)?.limits };
        let mut ignored = global.ignore_param.clone();
        ignored.sort();
        let rules = [
            ("follow and extract rules", format!("{} {}", reader.rules.follows(), reader.rules.digest())),
            ("--exec", format!("{:?} {has_handler}", options.page.exec)),
            ("--max-depth", format!("{:?}", options.page.max_depth)),
            ("--order", format!("{:?}", options.order)),
            ("--host-budget", format!("{:?}", options.host_budget)),
            ("--ignore-param", ignored.join(",")),
        ];
        let digest =
            |(name, text): (&str, String)| (name.to_owned(), Fingerprint::digest(&[text.as_bytes()]).to_string());
        Ok(Self {
            places: Places::check(options)?,
            limits: OwnLimits { limits, file: file.path().to_owned() },
            rules: rules.map(digest).into(),
            options: options.clone(),
            reader,
        })
    }
}
