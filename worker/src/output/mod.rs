//! Where results go. A write ends only when its record is safe there; until then the task is not acked.

mod files;
mod folder;
mod shape;
mod sink;
mod warc;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use leveret_common::broker::Publisher;
use leveret_common::net::Bucket;
use leveret_common::retry::{Outage, Patience, Service};
use leveret_common::{Crawl, Error, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use files::Files;
pub(crate) use files::StoredFile;
use folder::Folder;
pub(crate) use shape::{Entry, Shape};
use sink::{Sink, Writer};

use crate::fetch::Response;
use crate::job::Job;
use crate::options::{Compression, WorkerOptions};
use crate::process::Worker;

/// A folder or a bucket.
#[derive(Clone)]
enum Place {
    Folder(PathBuf),
    Bucket(Bucket),
}

impl Place {
    fn check(text: &str, option: &str) -> anyhow::Result<Self> {
        if text.starts_with("s3://") {
            return Ok(Self::Bucket(Bucket::open(text)?));
        }
        ensure!(
            !text.contains(":/") && !text.is_empty(),
            "{option} takes a folder or s3://BUCKET/PREFIX here; see --help"
        );
        let is_file_name = [".csv", ".json", ".jsonl", ".parquet"].iter().any(|ending| text.ends_with(ending));
        ensure!(
            !is_file_name || std::path::Path::new(text).is_dir(),
            "{option} takes a folder; `leveret export --to {text}` then makes that file"
        );
        folder::check(text.as_ref())
            .with_context(|| format!("cannot write to {text}; give {option} another folder"))?;
        Ok(Self::Folder(text.into()))
    }
}

enum Records {
    Place(Place),
    Stdout,
    Amqp,
    Redis(String),
}

/// The outputs that the options name, found usable as far as that can be known at the start.
pub(crate) struct Places {
    records: Records,
    files: Option<Place>,
}

impl Places {
    pub fn check(options: &WorkerOptions) -> anyhow::Result<Self> {
        let records = match (options.output.as_str(), options.output.strip_prefix("redis:")) {
            ("-", _) => Records::Stdout,
            ("amqp", _) => Records::Amqp,
            (_, Some(key)) => {
                ensure!(
                    !key.is_empty() && !key.starts_with("//"),
                    "write --output redis:KEY; the server is --redis-url"
                );
                Records::Redis(key.to_owned())
            }
            (place, None) => Records::Place(Place::check(place, "--output")?),
        };
        if let Some(warc) = &options.warc {
            ensure!(!warc.starts_with("s3:"), "--warc takes a folder on this machine");
            Place::check(&warc.to_string_lossy(), "--warc")?;
        }
        Ok(Self { records, files: options.files.as_deref().map(|place| Place::check(place, "--files")).transpose()? })
    }
}

/// Counts the writes that are failing. While there is one, the worker takes no tasks.
#[derive(Clone, Default)]
pub(crate) struct Stalls(watch::Sender<usize>);

impl Stalls {
    pub fn watch(&self) -> watch::Receiver<usize> {
        self.0.subscribe()
    }

    /// Tries `write` until it works, or fails for good.
    async fn insist<T, F: Future<Output = Result<T>>>(&self, mut write: impl FnMut() -> F) -> Result<T> {
        let (mut outage, mut stalled) = (Outage::new(Service::Output, Patience::Forever), false);
        let result = loop {
            match write().await {
                Err(error @ Error::Away(_)) => {
                    if !std::mem::replace(&mut stalled, true) {
                        self.0.send_modify(|stalls| *stalls += 1);
                    }
                    outage.wait(error).await?;
                }
                result => break result,
            }
        };
        if stalled {
            outage.end();
            self.0.send_modify(|stalls| *stalls -= 1);
        }
        result
    }
}

pub(crate) struct Outputs {
    pub shape: Shape,
    pub files: Option<Files>,
    pub stalls: Stalls,
    records: Writer,
    warc: Option<Writer>,
    /// In KiB.
    memory: Arc<Semaphore>,
    budget: u32,
}

impl Outputs {
    pub async fn start(places: Places, options: &WorkerOptions, crawl: &Crawl) -> Result<Self> {
        let (stalls, spare) = (Stalls::default(), options.prefetch().saturating_sub(options.concurrency).into());
        let (shape, sink) = match places.records {
            Records::Place(Place::Folder(path)) => {
                (Shape::Lines, Sink::Folder(Folder::new(path, "jsonl", options.compress, options.rotate_size, None)))
            }
            Records::Place(Place::Bucket(bucket)) => (Shape::Lines, Sink::bucket(bucket, options)),
            Records::Stdout => (Shape::Lines, Sink::Stdout),
            Records::Redis(key) => (Shape::Items, Sink::Redis(crawl.store.clone(), key)),
            Records::Amqp => {
                crawl.broker.declare_results().await?;
                (Shape::Messages, Sink::Amqp(Publisher::start(&crawl.broker)))
            }
        };
        let warc = options.warc.clone().map(|path| {
            let folder = Folder::new(path, "warc.gz", Compression::None, options.rotate_size, Some(warc::opening));
            Writer::start(Sink::Folder(folder), stalls.clone(), 0)
        });
        let budget = (options.memory_budget / 1024).clamp(1, u64::from(u32::MAX >> 3)) as u32;
        Ok(Self {
            records: Writer::start(sink, stalls.clone(), spare),
            files: places.files.map(|place| Files::new(place, stalls.clone())),
            memory: Arc::new(Semaphore::new(budget as usize)),
            shape,
            stalls,
            warc,
            budget,
        })
    }

    /// Waits until the memory budget has room to read a body of `size`. One that needs more than all of it runs alone.
    pub async fn room(&self, size: u64, is_parsed: bool) -> Option<OwnedSemaphorePermit> {
        // The bytes, their text, the record and its batch; and a tree takes several times its markup.
        let need = size / 1024 * if is_parsed { 10 } else { 4 };
        self.memory.clone().acquire_many_owned(need.min(self.budget.into()) as u32).await.ok()
    }

    pub async fn write(&self, entry: Entry) -> Result<()> {
        self.records.write(entry).await
    }

    /// Adds the exchange to the WARC, if there is one. The response is still as it was sent.
    pub async fn archive(&self, worker: &Worker, job: &Job, response: &Response) -> Result<()> {
        let Some(writer) = self.warc.as_ref().filter(|_| job.target.url.has_host()) else { return Ok(()) };
        Box::pin(async {
            let room = self.room(response.body.len(), false).await;
            let build = || async {
                let built = worker.aside(|| warc::exchange(job, response, &worker.reader.user_agent)).await;
                built.map_err(|error| Error::Away(format!("cannot read a body back for the WARC: {error}")))
            };
            writer.write(Entry::from(self.stalls.insist(build).await?).holding(room)).await
        })
        .await
    }
}
