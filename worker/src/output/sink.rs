//! Writes many tasks' records at a time, so that one sync or upload serves them all.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use leveret_common::store::Store;
use leveret_common::{Error, Result};
use leveret_stored::Bucket;
use tokio::sync::{mpsc, oneshot};
use tokio::task::block_in_place;
use tokio::time::{Instant, timeout_at};

use super::folder::{Folder, Namer, compress};
use super::stalls::said_if_slow;
use super::{EncodedRecord, Stalls};
use crate::options::{Compression, WorkerOptions};

const BATCH_BYTES: usize = 8 * 1024 * 1024;
/// Under load, writes keep this distance, and twice this while there are deliveries to spare.
const PACE: Duration = Duration::from_millis(20);
/// This many records in one `PACE` are a load that a longer pause saves work on.
const CROWD: usize = 16;
/// Each batch is an object, and S3 charges by the request.
const BUCKET_LINGER: Duration = Duration::from_secs(1);

pub(super) enum Sink {
    Folder(Folder),
    Bucket { bucket: Bucket, namer: Namer, compression: Compression, enough: usize, rotate_size: usize },
    Stdout,
    Redis(Store, String),
}

type Pending = (EncodedRecord, oneshot::Sender<Result<()>>);

pub(super) struct Writer(mpsc::UnboundedSender<Pending>);

impl Writer {
    /// `spare` tasks can wait for a write without holding up any request.
    pub(super) fn start(mut sink: Sink, stalls: Stalls, spare: usize) -> Self {
        let (sender, mut inbox) = mpsc::unbounded_channel::<Pending>();
        tokio::spawn(async move {
            while let Some(first) = inbox.recv().await {
                let start = Instant::now();
                let (mut entries, waiting): (Vec<_>, Vec<_>) = sink.gather(first, &mut inbox).await.into_iter().unzip();
                let size: usize = entries.iter().map(EncodedRecord::size).sum();
                let values = entries.iter_mut().flat_map(|entry| entry.values.drain(..)).map(Bytes::from).collect();
                let result = said_if_slow(sink.write(values, &stalls)).await;
                for written in waiting {
                    let _ = written.send(result.clone());
                }
                // A sync costs the same for one record as for hundreds. A lone task, or a backlog of bytes, does not wait.
                let is_light = entries.len() > 1 && size < BATCH_BYTES / 8;
                drop(entries);
                if is_light {
                    tokio::time::sleep_until(start + PACE).await;
                    if (CROWD..spare / 3).contains(&inbox.len()) {
                        tokio::time::sleep_until(start + 2 * PACE).await;
                    }
                }
            }
        });
        Self(sender)
    }

    pub(super) async fn write(&self, entry: EncodedRecord) -> Result<()> {
        if entry.values.is_empty() {
            return Ok(());
        }
        let (written, wait) = oneshot::channel();
        let _ = self.0.send((entry, written));
        wait.await.map_err(|_| Error::Fatal("the output has stopped".to_owned()))?
    }
}

impl Sink {
    pub(super) fn bucket(bucket: Bucket, options: &WorkerOptions) -> Self {
        // Once half of the worker's deliveries wait here, lingering would only starve it.
        let enough = usize::from(options.prefetch() / 2).min(usize::from(options.concurrency).pow(2));
        let namer = Namer::new("jsonl", options.compress);
        Self::Bucket { bucket, namer, compression: options.compress, enough, rotate_size: options.rotate_size as usize }
    }

    async fn gather(&self, first: Pending, inbox: &mut mpsc::UnboundedReceiver<Pending>) -> Vec<Pending> {
        let (linger, enough, most) = match self {
            Self::Bucket { enough, rotate_size, .. } => (BUCKET_LINGER, *enough, BATCH_BYTES.min(*rotate_size)),
            Self::Folder(folder) => (Duration::ZERO, 0, BATCH_BYTES.min(folder.room())),
            _ => (Duration::ZERO, 0, BATCH_BYTES),
        };
        let (deadline, mut size) = (Instant::now() + linger, first.0.size());
        let mut batch = vec![first];
        while size < most {
            let next = match inbox.try_recv() {
                Err(_) if batch.len() < enough => timeout_at(deadline, inbox.recv()).await.ok().flatten(),
                next => next.ok(),
            };
            let Some(next) = next else { break };
            size += next.0.size();
            batch.push(next);
        }
        batch
    }

    async fn write(&mut self, values: Vec<Bytes>, stalls: &Stalls) -> Result<()> {
        match self {
            Self::Folder(folder) => {
                let values: Arc<[Bytes]> = values.into();
                stalls.insist(|| folder.append(values.clone())).await
            }
            Self::Bucket { bucket, namer, compression, .. } => {
                let object = block_in_place(|| compress(&values, *compression));
                let (name, object) = (namer.next(), object.map_err(|error| Error::Fatal(error.to_string()))?);
                let put = || async {
                    let stored = bucket.put(&name, object.clone()).await;
                    stored.map_err(|error| Error::Away(format!("cannot write to {bucket}: {error}")))
                };
                stalls.insist(put).await
            }
            Self::Stdout => block_in_place(|| {
                let mut stdout = std::io::stdout().lock();
                let written = stdout.write_all(&values.concat()).and_then(|()| stdout.flush());
                written.map_err(|error| Error::Fatal(format!("cannot write to stdout: {error}; the tasks stay queued")))
            }),
            Self::Redis(store, key) => {
                store.push(key, &values.iter().map(|value| &value[..]).collect::<Vec<_>>()).await
            }
        }
    }
}
