//! Reads the seeds on a thread of its own, never far ahead of the broker.

use std::fs::File;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use leveret_common::Crawl;
use leveret_common::fingerprint::Fingerprint;
use leveret_common::task::Task;
use leveret_common::text::{excerpt, printable, without_password};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tracing::trace;
use url::Url;

use super::Enqueue;
use crate::recrawl::{Planned, Recrawl};
use crate::seeds::{self, ReadOptions, SeedLine};
use crate::sitemap::{self, Downloader};

/// The seeds that may be read and not yet confirmed. A large one counts once more for each KiB.
const AHEAD: usize = 2500;

pub(super) enum Source {
    Stdin,
    File(PathBuf),
    Argument(String),
    Sitemap(String),
}

pub(super) struct Seed {
    pub task: Task,
    pub url: Url,
    pub id: Fingerprint,
}

pub(super) enum Item {
    Seed(Seed),
    /// A page that a recrawl leaves alone.
    Resting(Seed),
    /// Where and why.
    Invalid(String),
    Unread(anyhow::Error),
}

/// An item, with its place among those that may be ahead.
pub(super) type Read = (Item, OwnedSemaphorePermit);

impl Source {
    pub(super) fn new(seed: &str, is_sitemap: bool) -> Result<Self> {
        let (path, shown) = (Path::new(seed), excerpt(&without_password(seed)));
        ensure!(!path.is_dir(), "`{shown}` is a folder; name the files in it");
        let is_file = seed == "-" || path.exists();
        ensure!(
            is_file || seeds::from_argument(seed).is_some(),
            "there is no file `{shown}`; correct its name, or start a URL with https://"
        );
        Ok(match seed {
            _ if is_sitemap => Self::Sitemap(seed.to_owned()),
            "-" => Self::Stdin,
            _ if is_file => Self::File(path.to_owned()),
            _ => Self::Argument(seed.to_owned()),
        })
    }

    pub(super) fn is_file(&self, canonical: &Path) -> bool {
        matches!(self, Self::File(path) if path.canonicalize().is_ok_and(|path| path == canonical))
    }

    fn size(&self) -> Option<u64> {
        match self {
            Self::File(path) => path.metadata().ok().filter(|file| file.is_file()).map(|file| file.len()),
            Self::Argument(_) => Some(0),
            Self::Stdin | Self::Sitemap(_) => None,
        }
    }

    fn read(
        &self,
        job: &Enqueue,
        downloader: Option<&mut Downloader>,
        bar: &ProgressBar,
        runtime: &Handle,
        emit: &mut dyn FnMut(&str, SeedLine) -> ControlFlow<()>,
    ) -> Result<()> {
        let options = ReadOptions { column: job.options.column.clone(), encoding: job.options.encoding };
        match self {
            Self::Stdin => seeds::read(std::io::stdin(), "stdin", &options, &mut |entry| emit("stdin", entry)),
            Self::File(path) => {
                let name = path.display().to_string();
                let file = File::open(path).with_context(|| format!("cannot open {}", printable(&name)))?;
                seeds::read(bar.wrap_read(file), &name, &options, &mut |entry| emit(&name, entry))
            }
            Self::Argument(text) => {
                let _ = seeds::from_argument(text).map(|entry| emit("", entry));
                Ok(())
            }
            Self::Sitemap(start) => {
                sitemap::walk(start, downloader.context("sitemaps were not asked for")?, runtime, emit)
            }
        }
    }
}

/// It draws only on a terminal.
pub(super) fn progress_bar(job: &Enqueue) -> ProgressBar {
    let (bar, template) = match job.sources.iter().map(Source::size).sum::<Option<u64>>() {
        _ if !job.shows_progress => return ProgressBar::hidden(),
        Some(bytes) if job.recrawl.is_none() => (ProgressBar::new(bytes), "{bar:30} {percent}% {msg}, {eta} left"),
        _ => (ProgressBar::new_spinner(), "{spinner} {msg}"),
    };
    bar.with_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()))
}

/// The thread is never joined, because it may be waiting for a pipe when the command ends.
pub(super) fn start(mut job: Enqueue, crawl: &Crawl, bar: ProgressBar) -> mpsc::UnboundedReceiver<Read> {
    let ((sender, items), ahead, runtime) =
        (mpsc::unbounded_channel(), Arc::new(Semaphore::new(AHEAD)), Handle::current());
    let (name, ignored) = (crawl.name.clone(), crawl.ignored_params.clone());
    std::thread::spawn(move || {
        let mut downloader = job.downloader.take();
        let send = |item, size: usize| {
            let places = (1 + size / 1024) as u32;
            let room = ahead.clone().try_acquire_many_owned(places).ok();
            let room = room.or_else(|| runtime.block_on(ahead.clone().acquire_many_owned(places)).ok());
            if room.is_some_and(|room| sender.send((item, room)).is_ok()) {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        };
        let read = |recrawl: &Recrawl| recrawl.read(&name, &ignored, !job.sources.is_empty(), &runtime);
        let mut plan = match job.recrawl.as_ref().map(read).transpose() {
            Ok(plan) => plan,
            Err(error) => {
                let _ = send(Item::Unread(error), 0);
                return;
            }
        };
        let mut emit = |name: &str, entry| match entry {
            SeedLine::Task { mut task, url, line, lastmod } => {
                job.rendering.apply(&mut task, &url);
                trace!(line, "read a seed from {}", printable(name));
                let (size, id) = (task.size(), task.fingerprint(&url, &ignored));
                task.stamp.iter_mut().for_each(|stamp| stamp.id = id);
                match &mut plan {
                    Some(plan) => plan
                        .add_seed(id, task, lastmod)
                        .map_or_else(|error| send(Item::Unread(error), 0), ControlFlow::Continue),
                    None => send(Item::Seed(Seed { id, task, url }), size),
                }
            }
            SeedLine::Invalid { cause, .. } if name.is_empty() => send(Item::Invalid(cause), 0),
            SeedLine::Invalid { line: 0, cause } => send(Item::Invalid(format!("{}: {cause}", printable(name))), 0),
            SeedLine::Invalid { line, cause } => send(Item::Invalid(format!("{}:{line}: {cause}", printable(name))), 0),
        };
        for source in job.sources.iter().take_while(|_| !sender.is_closed()) {
            if let Err(error) = source.read(&job, downloader.as_mut(), &bar, &runtime, &mut emit) {
                let _ = send(Item::Unread(error), 0);
            }
        }
        let emit = |planned| {
            let (item, task, url): (fn(_) -> _, Task, _) = match planned {
                Planned::Visit(task, url) => (Item::Seed, task, url),
                Planned::Rest(task, url) => (Item::Resting, task, url),
            };
            let (size, id) =
                (task.size(), task.stamp.as_ref().map_or_else(|| task.fingerprint(&url, &ignored), |stamp| stamp.id));
            send(item(Seed { id, task, url }), size).continue_value().context("the recrawl has ended")
        };
        let lack = plan.and_then(|plan| plan.each(emit).map_or_else(Some, |left_out| left_out.map(anyhow::Error::msg)));
        let _ = lack.map(|error| send(Item::Unread(error), 0));
    });
    items
}
