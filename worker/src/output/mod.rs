//! Where results go. A write ends only when its record is safe there; until then the task is not acked.

mod files;
mod folder;
mod shape;
mod sink;
mod stalls;
mod transcript;
mod warc;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use leveret_common::broker::{Message, Publisher, Queue, Route};
use leveret_common::{Crawl, Error, Result, unique_name};
use leveret_stored::Bucket;

use files::Files;
use folder::Folder;
pub(crate) use shape::{EncodedRecord, Shape};
use sink::{Sink, Writer};
pub(crate) use stalls::Stalls;
pub(crate) use transcript::Transcript;
use warc::Archive;

use crate::memory::Memory;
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

    /// Writes a small file to each folder and bucket, and deletes it again.
    pub(crate) async fn probe(&self) -> anyhow::Result<()> {
        let records = if let Records::Place(place) = &self.records { Some(place) } else { None };
        for place in records.into_iter().chain(&self.files) {
            let name = format!(".probe-{}", unique_name());
            match place {
                Place::Folder(folder) => {
                    let written = std::fs::write(folder.join(&name), "probe");
                    let _ = std::fs::remove_file(folder.join(&name));
                    written.with_context(|| format!("cannot write to {}; make room there", folder.display()))?;
                }
                Place::Bucket(bucket) => {
                    bucket.put(&name, "probe".into()).await.with_context(|| {
                        format!("cannot write to {bucket}; check the bucket's name, AWS_ENDPOINT_URL and the AWS keys")
                    })?;
                    // A worker needs no right to delete.
                    let _ = bucket.delete(&name).await;
                }
            }
        }
        Ok(())
    }
}

pub(crate) struct Outputs {
    pub shape: Shape,
    pub files: Option<Files>,
    pub stalls: Stalls,
    records: Outlet,
}

enum Outlet {
    Batches(Writer),
    /// One message at a time, so that one which is too large fails alone.
    Broker(Publisher),
}

impl Outputs {
    pub(crate) async fn start(
        places: Places,
        options: &WorkerOptions,
        crawl: &Crawl,
        publisher: &Publisher,
    ) -> Result<Self> {
        let (stalls, spare) = (Stalls::default(), options.prefetch().saturating_sub(options.concurrency).into());
        let batches = |sink| Outlet::Batches(Writer::start(sink, stalls.clone(), spare));
        let (shape, records) = match places.records {
            Records::Place(Place::Folder(path)) => {
                let folder = Folder::new(path, "jsonl", options.compress, options.rotate_size, None);
                (Shape::Lines, batches(Sink::Folder(folder)))
            }
            Records::Place(Place::Bucket(bucket)) => (Shape::Lines, batches(Sink::bucket(bucket, options))),
            Records::Stdout => (Shape::Lines, batches(Sink::Stdout)),
            Records::Redis(key) => (Shape::Items, batches(Sink::Redis(crawl.store.clone(), key))),
            Records::Amqp => {
                crawl.broker.declare_results().await?;
                (Shape::Messages, Outlet::Broker(publisher.clone()))
            }
        };
        Ok(Self { records, files: places.files.map(|place| Files::new(place, stalls.clone())), shape, stalls })
    }

    /// The hook that writes `--warc`, if that is set.
    pub(crate) fn archive(&self, options: &WorkerOptions, memory: Memory, user_agent: String) -> Option<Archive> {
        Some(Archive::start(
            options.warc.clone()?,
            options.rotate_size,
            self.stalls.clone(),
            memory,
            user_agent,
            options.page.max_body,
        ))
    }

    pub(crate) async fn write(&self, mut entry: EncodedRecord) -> Result<()> {
        let publisher = match &self.records {
            Outlet::Batches(writer) => return writer.write(entry).await,
            Outlet::Broker(publisher) => publisher,
        };
        let message = |body: Vec<u8>| Message::new(Route::To(Queue::Results), body);
        publisher.publish(entry.values.drain(..).map(message).collect()).await.map_err(|error| match error {
            Error::TooLarge(cause) => {
                Error::TooLarge(format!("its record is too large: {cause}, use --files, or --save less"))
            }
            other => other,
        })
    }
}
