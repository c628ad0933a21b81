//! Finds the result files and the archives, and reads their lines.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use crate::Bucket;
use anyhow::{Context, Result};
use flate2::bufread::MultiGzDecoder;
use futures_util::{StreamExt, TryStreamExt, stream};
use leveret_common::text::printable;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

const LARGEST_DICTIONARY: usize = 32 << 20;
const BUFFER_BYTES: usize = 256 * 1024;
/// A fleet leaves thousands of small objects, so the time goes on round trips.
const DOWNLOADS_AT_ONCE: usize = 16;
const NO_ROOM: &str = "cannot keep a temporary copy of the objects; set TMPDIR to a folder with room";

pub(crate) struct Source {
    /// For messages.
    pub name: String,
    /// Canonical, so that two spellings of one file are equal.
    pub path: PathBuf,
}

#[derive(Default)]
pub struct Sources {
    pub(crate) files: Vec<Source>,
    pub(crate) archives: Vec<Source>,
    takes_archives: bool,
    /// Objects are downloaded once, for all the passes.
    copies: Option<TempDir>,
    seen: HashSet<PathBuf>,
}

fn holds_results(name: &str) -> bool {
    [".jsonl", ".jsonl.gz", ".jsonl.zst"].iter().any(|ending| name.ends_with(ending))
}

/// The index of a file among the sources, and a line of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place(pub(crate) u32, pub(crate) u32);

impl Sources {
    pub async fn gather(given: &[String]) -> Result<Self> {
        Self::default().add_all(given).await
    }

    /// Takes local WARC files too.
    pub async fn gather_with_archives(given: &[String]) -> Result<Self> {
        Self { takes_archives: true, ..Self::default() }.add_all(given).await
    }

    /// `path` is canonical.
    pub fn has_file(&self, path: &Path) -> bool {
        self.files.iter().any(|source| source.path == path)
    }

    pub fn has_results_in(&self, folder: &Path) -> bool {
        folder.canonicalize().is_ok_and(|folder| self.files.iter().any(|source| source.path.starts_with(&folder)))
    }

    pub fn has_archives(&self) -> bool {
        !self.archives.is_empty()
    }

    /// Reads the lines at these places, which are in order. Files only grow, so each is still there.
    pub fn each_at<T>(&self, places: &[(Place, T)], mut visit: impl FnMut(&[u8], &T) -> Result<()>) -> Result<()> {
        for places in places.chunk_by(|one, other| one.0.0 == other.0.0) {
            let source = &self.files[places[0].0.0 as usize];
            let unreadable = || format!("cannot read {} again", source.name);
            let mut lines = source.lines().with_context(unreadable)?;
            for places in places.chunk_by(|one, other| one.0 == other.0) {
                while lines.number + 1 < places[0].0.1 && lines.read().with_context(unreadable)?.is_some() {}
                match lines.read().with_context(unreadable)? {
                    Some((bytes, _)) if bytes.ends_with(b"}") => {
                        places.iter().try_for_each(|(_, note)| visit(bytes, note))?
                    }
                    _ => anyhow::bail!("{} shrank while it was read; run it again", source.name),
                }
            }
        }
        Ok(())
    }

    fn is_archive(&self, name: &str) -> bool {
        self.takes_archives
            && [".warc", ".warc.gz", ".warc.zst"].iter().any(|ending| name.to_ascii_lowercase().ends_with(ending))
    }

    async fn add_all(self, given: &[String]) -> Result<Self> {
        let mut sources = self;
        for source in given {
            if source.starts_with("s3://") {
                sources.add_objects(source).await?;
            } else {
                sources.add_path(Path::new(source)).with_context(|| {
                    format!("cannot read {}; name the folder that the workers' --output wrote", printable(source))
                })?;
            }
        }
        Ok(sources)
    }

    fn add_path(&mut self, given: &Path) -> Result<()> {
        let path = given.canonicalize()?;
        if !self.seen.insert(path.clone()) {
            return Ok(());
        }
        if !path.is_dir() {
            anyhow::ensure!(path.is_file(), "it is not a regular file, and sources are read more than once");
            let name = printable(&given.to_string_lossy()).into_owned();
            if self.is_archive(&name) { &mut self.archives } else { &mut self.files }.push(Source { name, path });
            return Ok(());
        }
        let mut entries = fs::read_dir(given)?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let name = entry.file_name().to_string_lossy().into_owned();
            if !name.starts_with('.')
                && name != "lost+found"
                && (holds_results(&name) || self.is_archive(&name) || entry.file_type()?.is_dir())
            {
                self.add_path(&entry.path()).with_context(|| printable(&name).into_owned())?;
            }
        }
        Ok(())
    }

    async fn add_objects(&mut self, url: &str) -> Result<()> {
        let (bucket, keys) = match url.rsplit_once('/').filter(|(place, key)| holds_results(key) && *place != "s3:/") {
            Some((place, key)) => (Bucket::open(place)?, vec![key.to_owned()]),
            None => {
                let bucket = Bucket::open(url)?;
                let keys = bucket.list().await?;
                (bucket, keys)
            }
        };
        let folder = match &self.copies {
            Some(folder) => folder,
            None => self.copies.insert(TempDir::new().context(NO_ROOM)?),
        };
        let mut downloads = Vec::new();
        for key in keys.into_iter().filter(|key| holds_results(key)) {
            let name = format!("{bucket}/{key}");
            if self.seen.insert(PathBuf::from(&name)) {
                let path = folder.path().join(self.files.len().to_string());
                downloads.push(download(&bucket, key, path.clone()));
                self.files.push(Source { name: printable(&name).into_owned(), path });
            }
        }
        stream::iter(downloads).buffer_unordered(DOWNLOADS_AT_ONCE).try_collect().await
    }
}

async fn download(bucket: &Bucket, key: String, path: PathBuf) -> Result<()> {
    let mut chunks = bucket.get(&key).await?;
    let mut file = tokio::fs::File::create(path).await.context(NO_ROOM)?;
    while let Some(chunk) = chunks.try_next().await.with_context(|| format!("cannot read {bucket}/{key}"))? {
        file.write_all(&chunk).await.context(NO_ROOM)?;
    }
    file.flush().await.context(NO_ROOM)
}

pub(crate) struct Lines {
    input: Box<dyn BufRead>,
    line: Vec<u8>,
    ended: bool,
    /// The number of the last line that was read.
    pub number: u32,
    /// Compressed data was found damaged, and not merely cut short, so what follows it is lost.
    pub corrupt: bool,
}

impl Source {
    pub(crate) fn open(&self) -> io::Result<Box<dyn BufRead>> {
        let mut file = BufReader::with_capacity(BUFFER_BYTES, File::open(&self.path)?);
        Ok(match file.fill_buf()? {
            [0x1f, ..] => Box::new(BufReader::with_capacity(BUFFER_BYTES, MultiGzDecoder::new(file))),
            [0x28, 0xb5, ..] => Box::new(BufReader::with_capacity(BUFFER_BYTES, zstd::Decoder::with_buffer(file)?)),
            // A `.warc.zst` may start with a frame that holds its dictionary, itself perhaps compressed.
            [0x5d, 0x2a, 0x4d, 0x18, a, b, c, d, ..] => {
                let (length, mut dictionary) = (u32::from_le_bytes([*a, *b, *c, *d]), Vec::new());
                file.consume(8);
                file.by_ref().take(length.into()).read_to_end(&mut dictionary)?;
                if dictionary.starts_with(&[0x28, 0xb5]) {
                    dictionary = zstd::bulk::decompress(&dictionary, LARGEST_DICTIONARY)?;
                }
                Box::new(BufReader::with_capacity(BUFFER_BYTES, zstd::Decoder::with_dictionary(file, &dictionary)?))
            }
            _ => Box::new(file),
        })
    }

    pub(crate) fn lines(&self) -> io::Result<Lines> {
        Ok(Lines { input: self.open()?, line: Vec::new(), ended: false, number: 0, corrupt: false })
    }
}

impl Lines {
    /// The next line, and whether it has its line break. One that has none is the last, even if the file grows.
    pub(crate) fn read(&mut self) -> io::Result<Option<(&[u8], bool)>> {
        if self.ended {
            return Ok(None);
        }
        self.line.clear();
        match self.input.read_until(b'\n', &mut self.line) {
            Err(error) if error.raw_os_error().is_some() => return Err(error),
            Err(error) => self.corrupt = error.kind() != io::ErrorKind::UnexpectedEof,
            Ok(_) => {}
        }
        self.number += 1;
        self.ended = !self.line.ends_with(b"\n");
        let line = self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line);
        Ok(Some((line.trim_ascii(), !self.ended)))
    }
}
