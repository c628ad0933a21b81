//! Where results go. A write ends only when its record is safe there; until then the task is not acked.

mod files;
mod folder;
mod memory;
mod shape;
mod sink;
mod stalls;
mod warc;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use leveret_common::broker::Publisher;
use leveret_common::net::Bucket;
use leveret_common::{Crawl, Result};

use files::Files;
use folder::Folder;
use memory::Memory;
pub(crate) use shape::{Entry, Shape};
use sink::{Sink, Writer};
pub(crate) use stalls::Stalls;
use warc::Archive;

use crate::options::WorkerOptions;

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
    pub(crate) fn check(options: &WorkerOptions) -> anyhow::Result<Self> {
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

pub(crate) struct Outputs {
    pub shape: Shape,
    pub files: Option<Files>,
    pub stalls: Stalls,
    pub memory: Memory,
    records: Writer,
}

impl Outputs {
    pub(crate) async fn start(places: Places, options: &WorkerOptions, crawl: &Crawl) -> Result<Self> {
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
        Ok(Self {
            records: Writer::start(sink, stalls.clone(), spare),
            files: places.files.map(|place| Files::new(place, stalls.clone())),
            memory: Memory::new(options.memory_budget),
            shape,
            stalls,
        })
    }

    /// The hook that writes `--warc`, if that is set.
    pub(crate) fn archive(&self, options: &WorkerOptions, user_agent: String) -> Option<Archive> {
        let (stalls, memory) = (self.stalls.clone(), self.memory.clone());
        Some(Archive::start(options.warc.clone()?, options.rotate_size, stalls, memory, user_agent))
    }

    pub(crate) async fn write(&self, entry: Entry) -> Result<()> {
        self.records.write(entry).await
    }
}
