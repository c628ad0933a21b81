//! `--files`: bodies that are not HTML, each stored once under its SHA-256.

use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use data_encoding::{BASE64, HEXLOWER};
use http::header::{CONTENT_TYPE, HeaderValue};
use leveret_common::record::StoredFile;
use leveret_common::{Error, Result};
use leveret_fetch::{Response, Spool};
use leveret_stored::Bucket;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use tokio::task::block_in_place;
use url::Url;

use super::folder::create_durably;
use super::stalls::said_if_slow;
use super::{Place, Stalls};
use crate::cpu;

/// Files that are written at once. Each upload may hold 10 MiB.
const AT_ONCE: usize = 8;

pub(crate) struct Files {
    place: Place,
    stalls: Stalls,
    writers: Semaphore,
}

impl Files {
    pub(super) fn new(place: Place, stalls: Stalls) -> Self {
        Self { place, stalls, writers: Semaphore::new(AT_ONCE) }
    }

    /// Takes a PNG in Base64, and returns its place.
    pub(crate) async fn store_screenshot(&self, png: &str, url: &Url) -> Result<String> {
        let headers = [(CONTENT_TYPE, HeaderValue::from_static("image/png"))].into_iter().collect();
        let png = Response::new(200, headers, BASE64.decode(png.as_bytes()).unwrap_or_default().into());
        Ok(self.store(&png, url).await?.map(|file| file.place).unwrap_or_default())
    }

    /// Ends when the file is safe. `None` for HTML, which stays in its record.
    pub(crate) async fn store(&self, response: &Response, url: &Url) -> Result<Option<StoredFile>> {
        let (body, content_type) = (&response.body, response.header("content-type"));
        if leveret_markup::is_html(content_type, &body.start(1024).unwrap_or_default()) {
            return Ok(None);
        }
        let _writer = self.writers.acquire().await;
        let attempt = || async {
            let sha256 = HEXLOWER.encode(&cpu::run(|| sha256(&[], body)).await?);
            let name = format!("{}/{sha256}{}", &sha256[..2], extension(content_type, url));
            let place = match &self.place {
                Place::Folder(folder) => {
                    block_in_place(|| write(&folder.join(&name), body))?;
                    folder.join(&name).display().to_string()
                }
                Place::Bucket(bucket) => {
                    upload(bucket, &name, body).await?;
                    format!("{bucket}/{name}")
                }
            };
            anyhow::Ok(Some(StoredFile { place, sha256 }))
        };
        let attempt =
            || async { attempt().await.map_err(|error| Error::Away(format!("cannot store a file: {error}"))) };
        said_if_slow(self.stalls.insist(attempt)).await
    }
}

/// The hash of `head` followed by `body`.
pub(super) fn sha256(head: &[u8], body: &Spool) -> io::Result<[u8; 32]> {
    let (mut hash, mut reader, mut buffer) = (Sha256::new_with_prefix(head), body.reader()?, vec![0; 64 * 1024]);
    loop {
        match reader.read(&mut buffer)? {
            0 => return Ok(hash.finalize().into()),
            length => hash.update(&buffer[..length]),
        }
    }
}

/// From the content type, or else from the URL. Nothing else that a site chose gets into a file's name.
fn extension(content_type: Option<&str>, url: &Url) -> String {
    let kind = content_type.unwrap_or_default().split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    let name = match kind.split_once('/') {
        Some(("image", "jpeg")) => "jpg",
        Some(("image", "svg+xml")) => "svg",
        Some((
            _,
            name @ ("png" | "gif" | "webp" | "avif" | "pdf" | "json" | "xml" | "zip" | "csv" | "css" | "mp4"),
        )) => name,
        _ => url.path().rsplit_once('.').map_or("", |(_, extension)| extension),
    };
    let is_plain = (1..=5).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if is_plain { format!(".{}", name.to_ascii_lowercase()) } else { String::new() }
}

/// A file is whole and synced before it gets its name, so one that has a name need not be written again.
fn write(path: &Path, body: &Spool) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    if !path.exists() {
        create_durably(folder)?;
        let mut draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
        io::copy(&mut body.reader()?, &mut draft)?;
        draft.as_file().sync_data()?;
        draft.persist(path)?;
    }
    File::open(folder)?.sync_all()
}

async fn upload(bucket: &Bucket, name: &str, body: &Spool) -> anyhow::Result<()> {
    match body.file()? {
        Some(file) => bucket.upload(name, tokio::fs::File::from_std(file)).await,
        None => bucket.put(name, body.bytes()?.into_owned().into()).await,
    }
}
