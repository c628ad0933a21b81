//! A folder of records that no task waits for, so they are synced in large batches.

use std::path::Path;

use anyhow::{Context, Result};
use bytes::Bytes;

use super::EncodedRecord;
use super::folder::{Folder, check};
use crate::options::Compression;

const BATCH_BYTES: usize = 8 * 1024 * 1024;
const FILE_BYTES: u64 = 256 * 1024 * 1024;

pub(crate) struct Transcript {
    folder: Folder,
    batch: Vec<u8>,
}

impl Transcript {
    pub(crate) fn new(path: &Path) -> Result<Self> {
        check(path).with_context(|| format!("cannot write to {}; give --output another folder", path.display()))?;
        Ok(Self {
            folder: Folder::new(path.to_owned(), "jsonl", Compression::None, FILE_BYTES, None),
            batch: Vec::new(),
        })
    }

    pub(crate) async fn add(&mut self, entry: EncodedRecord) -> Result<()> {
        entry.values.iter().for_each(|value| self.batch.extend(value));
        if self.batch.len() < BATCH_BYTES { Ok(()) } else { self.flush().await }
    }

    pub(crate) async fn flush(&mut self) -> Result<()> {
        if !self.batch.is_empty() {
            self.folder.append([Bytes::from(std::mem::take(&mut self.batch))].into()).await?;
        }
        Ok(())
    }
}
