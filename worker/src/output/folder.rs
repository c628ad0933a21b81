//! A folder of files that one writer appends to and syncs.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use chrono::Utc;
use leveret_common::{Error, Locked, Result, unique_name};

use crate::options::Compression;

/// Names files by when and where they were started, so that they sort by time and no two machines clash.
pub(super) struct Namer {
    writer: String,
    extension: String,
    count: u64,
}

impl Namer {
    pub(super) fn new(extension: &str, compression: Compression) -> Self {
        let packed = ["", ".gz", ".zst"][compression as usize];
        Self { writer: unique_name(), extension: format!("{extension}{packed}"), count: 0 }
    }

    pub(super) fn next(&mut self) -> String {
        self.count += 1;
        let now = Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true).replace(['-', ':'], "");
        format!("{now}-{}-{:05}.{}", self.writer, self.count, self.extension)
    }
}

/// One whole gzip member or zstd frame, so that a file can be read up to its last synced batch.
pub(super) fn compress(values: &[Bytes], compression: Compression) -> io::Result<Bytes> {
    let plain = if let [only] = values { only.clone() } else { values.concat().into() };
    Ok(match compression {
        Compression::None => plain,
        Compression::Zstd => zstd::bulk::compress(&plain, 3)?.into(),
        Compression::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(4));
            encoder.write_all(&plain)?;
            encoder.finish()?.into()
        }
    })
}

/// Creates a folder and its parents so that they survive a power cut.
pub(super) fn create_durably(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    create_durably(parent)?;
    fs::create_dir_all(path)?;
    File::open(parent)?.sync_all()
}

/// A full disk is no reason not to start, since the worker waits for room.
pub(super) fn check(path: &Path) -> io::Result<()> {
    create_durably(path)?;
    Ok(rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?)
}

/// Gives the first bytes of a file from its name.
type Opening = fn(&str) -> io::Result<Vec<u8>>;

pub(super) struct Folder(Arc<Mutex<State>>);

struct State {
    path: PathBuf,
    namer: Namer,
    compression: Compression,
    rotate_size: u64,
    opening: Option<Opening>,
    current: Option<Current>,
}

struct Current {
    file: File,
    path: PathBuf,
    /// The bytes that are synced.
    length: u64,
}

impl Folder {
    pub(super) fn new(
        path: PathBuf,
        extension: &str,
        compression: Compression,
        rotate_size: u64,
        opening: Option<Opening>,
    ) -> Self {
        let namer = Namer::new(extension, compression);
        Self(Arc::new(Mutex::new(State { path, namer, compression, rotate_size, opening, current: None })))
    }

    /// The bytes that are left until the next file.
    pub(super) fn room(&self) -> usize {
        let state = self.0.locked();
        (state.rotate_size - state.current.as_ref().map_or(0, |current| current.length)) as usize
    }

    pub(super) fn append(&self, values: Arc<[Bytes]>) -> impl Future<Output = Result<()>> + use<> {
        let state = self.0.clone();
        let appending = tokio::task::spawn_blocking(move || {
            let mut state = state.locked();
            state
                .append(&values)
                .map_err(|error| Error::Away(format!("cannot write to {}: {error}", state.path.display())))
        });
        async { appending.await.map_err(|error| Error::Fatal(format!("the output has stopped: {error}")))? }
    }
}

impl State {
    fn append(&mut self, values: &[Bytes]) -> io::Result<()> {
        let bytes = compress(values, self.compression)?;
        let mut current = self.current.take().map_or_else(|| self.open(), Ok)?;
        match current.append(&bytes, self.opening) {
            Ok(()) => {
                self.current = (current.length < self.rotate_size).then_some(current);
                Ok(())
            }
            // After a failed sync the file cannot be trusted with more, so it is cut back and the next try opens another.
            Err(error) => {
                let _ = if current.length == 0 {
                    fs::remove_file(&current.path)
                } else {
                    current.file.set_len(current.length)
                };
                Err(error)
            }
        }
    }

    fn open(&mut self) -> io::Result<Current> {
        create_durably(&self.path)?;
        let path = self.path.join(self.namer.next());
        let file = File::create_new(&path)?;
        File::open(&self.path)?.sync_all()?;
        Ok(Current { file, path, length: 0 })
    }
}

impl Current {
    fn append(&mut self, bytes: &[u8], opening: Option<Opening>) -> io::Result<()> {
        if let Some(opening) = opening.filter(|_| self.length == 0) {
            self.file.write_all(&opening(&self.path.file_name().unwrap_or_default().to_string_lossy())?)?;
        }
        self.file.write_all(bytes)?;
        self.file.sync_data()?;
        let written = self.file.metadata()?;
        if written.nlink() == 0 {
            return Err(io::Error::other("the file in use was deleted"));
        }
        self.length = written.len();
        Ok(())
    }
}
