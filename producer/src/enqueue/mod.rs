//! `leveret enqueue`: streams seeds into the crawl. A URL counts only once the broker has confirmed it.

mod pipeline;
mod rendering;
mod source;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::value_parser;
use encoding_rs::Encoding;
use leveret_common::Crawl;
use leveret_common::settings::SettingsFile;
use leveret_common::task::Run;
use leveret_common::text::{counted, thousands};
use leveret_fetch::SiteOptions;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use rendering::Rendering;
use source::Source;

use crate::recrawl::Recrawl;
use crate::sitemap::Downloader;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Seeds")]
pub struct EnqueueOptions {
    /// The priority of seeds that name none, from 0 to 10; larger goes first
    #[arg(long, default_value_t = 0, value_name = "N", value_parser = value_parser!(u8).range(..=10))]
    pub(crate) priority: u8,
    /// Fetch these seeds even if this run has seen them
    #[arg(long)]
    force: bool,
    /// Start the next run, in which every URL is due again
    #[arg(long)]
    pub fresh: bool,
    /// The column of URLs in a table: its heading, or its number from 1
    #[arg(long)]
    pub(crate) column: Option<String>,
    /// The encoding of seed files that have no byte-order mark [default: utf-8]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// Each seed is a sitemap, a sitemap index, or a site whose robots.txt names them
    #[arg(long)]
    pub(crate) sitemap: bool,
    /// Write the seeds that were duplicates to this file
    #[arg(long, value_name = "FILE")]
    duplicates: Option<PathBuf>,
    /// Wait while the crawl has this many unfinished tasks
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    max_backlog: Option<u64>,
    /// Fetch nothing: record the seeds as done, because another tool has fetched them
    #[arg(long, conflicts_with = "force")]
    mark_done: bool,
}

fn encoding(name: &str) -> Result<&'static Encoding, String> {
    let found = Encoding::for_label_no_replacement(name.as_bytes());
    found.ok_or_else(|| "expected a name such as utf-8, windows-1252, utf-16le, gbk or shift_jis".to_owned())
}

type OnBegin = Box<dyn FnOnce(Run) + Send + Sync>;

/// Seeds that were found to exist, and how to bring them in.
pub struct Enqueue {
    sources: Vec<Source>,
    options: EnqueueOptions,
    downloader: Option<Downloader>,
    rendering: Rendering,
    /// Every seed goes to the lowest queue, because the crawl's order is not by priority.
    pub flat: bool,
    pub shows_progress: bool,
    recrawl: Option<Recrawl>,
    /// Is told the run that the seeds go into, before the first of them does.
    pub on_begin: Option<OnBegin>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Enqueued {
    pub read: u64,
    pub enqueued: u64,
    pub duplicates: u64,
    pub invalid: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub marked_done: Option<u64>,
    /// The duplicates that had already been fetched, skipped or dead-lettered.
    #[serde(skip)]
    ended: u64,
    /// Sources that could not be read to their end.
    #[serde(skip)]
    unread: u64,
    #[serde(skip)]
    pub interrupted: bool,
    #[serde(skip)]
    is_recrawl: bool,
}

impl Enqueue {
    /// Checks that each seed is a file, a URL or `-`, before anything is started or changed.
    pub fn new(seeds: &[String], options: &EnqueueOptions, site: &SiteOptions, file: &SettingsFile) -> Result<Self> {
        let sources: Vec<Source> =
            seeds.iter().map(|seed| Source::new(seed, options.sitemap)).collect::<Result<_>>()?;
        if let Some(path) = options.duplicates.as_ref().and_then(|path| path.canonicalize().ok()) {
            let is_seed = sources.iter().any(|source| source.is_file(&path));
            ensure!(!is_seed, "--duplicates would overwrite the seed file {}; name another file", path.display());
        }
        let downloader = options.sitemap.then(|| Downloader::new(site, file)).transpose()?;
        Ok(Self {
            sources,
            options: options.clone(),
            downloader,
            rendering: Rendering::new(site, file)?,
            recrawl: None,
            flat: false,
            shows_progress: true,
            on_begin: None,
        })
    }

    /// Whether it starts the next run, or adds to the current one.
    pub fn set_fresh(&mut self, fresh: bool) {
        self.options.fresh = fresh;
    }

    /// Starts the next run with the pages of earlier results too.
    pub fn recrawling(mut self, recrawl: Recrawl) -> Result<Self> {
        ensure!(!self.options.force && !self.options.mark_done, "a recrawl takes neither --force nor --mark-done");
        // Workers may wait until all of it is in.
        (self.options.fresh, self.options.max_backlog) = (true, None);
        Ok(Self { recrawl: Some(recrawl), ..self })
    }

    /// `signal` ends it early, after what has been sent is confirmed.
    pub async fn run(mut self, crawl: &Crawl, signal: &CancellationToken) -> Result<Enqueued> {
        self.downloader.iter_mut().for_each(|downloader| downloader.share(crawl.store.clone()));
        pipeline::run(self, crawl, signal).await
    }
}

impl Enqueued {
    /// Everything was read, and nothing was refused.
    pub fn is_whole(&self) -> bool {
        self.invalid == 0 && self.unread == 0 && !self.interrupted
    }

    /// It was a recrawl, and no page was due.
    pub fn had_nothing_due(&self) -> bool {
        self.is_recrawl && self.read == 0 && self.is_whole()
    }

    pub fn summary(&self) -> String {
        if self.had_nothing_due() {
            return "No page is due, so no run has begun.".to_owned();
        }
        let entered = match self.marked_done {
            Some(marked) => format!("{} marked done", thousands(marked)),
            None => format!("{} enqueued", thousands(self.enqueued)),
        };
        let (read, duplicates) = (counted(self.read, "seed"), counted(self.duplicates, "duplicate"));
        format!("Read {read}: {entered}, {duplicates}, {} invalid.", thousands(self.invalid))
    }

    /// What the user should know beyond the figures.
    pub fn advice(&self) -> Option<&'static str> {
        if self.is_recrawl {
            self.interrupted.then_some("interrupted; the next recrawl takes the pages that this run lacks")
        } else if self.interrupted {
            Some("interrupted; run the same command again, without --fresh, to add any that are missing")
        } else if self.marked_done.is_none() && self.ended > 0 && self.ended == self.read - self.invalid {
            Some(
                "every seed is already done or dead-lettered in this run; pass --fresh to start the next run, or --force \
                 to fetch only these again, or see `leveret failed retry`",
            )
        } else {
            (self.read == 0 && self.unread == 0).then_some("the input holds no seeds")
        }
    }
}
