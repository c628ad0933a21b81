//! WARC 1.1 records, each its own gzip member.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use chrono::SecondsFormat;
use data_encoding::BASE32;
use flate2::write::GzEncoder;
use futures_util::future::BoxFuture;
use http::StatusCode;
use leveret_common::record::PART_FIELD;
use leveret_common::{Error, Result};
use leveret_fetch::{Cap, Hook, Purpose, Request, Response, Spool};
use url::Position;

use super::files::sha256;
use super::folder::Folder;
use super::sink::{Sink, Writer};
use super::{EncodedRecord, Stalls};
use crate::cpu;
use crate::memory::Memory;
use crate::options::Compression;

/// Adds each exchange for a page to the WARC.
pub(crate) struct Archive {
    writer: Writer,
    stalls: Stalls,
    memory: Memory,
    user_agent: String,
    max_body: u64,
}

impl Archive {
    pub(super) fn start(
        path: PathBuf,
        rotate_size: u64,
        stalls: Stalls,
        memory: Memory,
        user_agent: String,
        max_body: u64,
    ) -> Self {
        let folder = Folder::new(path, "warc.gz", Compression::None, rotate_size, Some(opening));
        Self { writer: Writer::start(Sink::Folder(folder), stalls.clone(), 0), stalls, memory, user_agent, max_body }
    }

    async fn write(&self, request: &Request<'_>, response: &Response) -> Result<()> {
        let mut room = self.memory.reserve(response.body.len() * 4).await;
        let build = || async {
            let built = cpu::run(|| exchange(request, response, &self.user_agent, self.max_body)).await;
            built.map_err(|error| Error::Away(format!("cannot read a body back for the WARC: {error}")))
        };
        self.writer.write(EncodedRecord::from(self.stalls.insist(build).await?).holding(&mut room)).await
    }
}

impl Hook for Archive {
    fn after<'a>(&'a self, request: &'a Request, response: &'a Response) -> Option<BoxFuture<'a, Result<()>>> {
        let is_page = matches!(request.purpose, Purpose::Page | Purpose::Part) && request.target.url.has_host();
        is_page.then(|| Box::pin(self.write(request, response)) as _)
    }
}

/// The `warcinfo` record that starts a file.
fn opening(name: &str) -> io::Result<Vec<u8>> {
    let info = format!("software: leveret/{}\r\nformat: WARC File Format 1.1\r\n", env!("CARGO_PKG_VERSION"));
    let fields = format!("{}WARC-Filename: {name}\r\nContent-Type: application/warc-fields\r\n", dated(Duration::ZERO));
    record(Vec::new(), "warcinfo", &record_id(), &fields, info.as_bytes(), None)
}

/// A `response` record and its `request`. The request has none of the user's headers, since archives get shared.
fn exchange(request: &Request, response: &Response, user_agent: &str, max_body: u64) -> io::Result<Vec<u8>> {
    let (url, id) = (&request.target.url, record_id());
    let (host, path) =
        (&url[Position::BeforeHost..Position::BeforePath], &url[Position::BeforePath..Position::AfterQuery]);
    let target = format!("{}WARC-Target-URI: {}://{host}{path}\r\n", dated(response.took), url.scheme());
    // Readers undo one layer of gzip or deflate, and take any other coding for the page itself.
    let is_readable =
        response.joined("content-encoding", ",").is_none_or(|coding| ["gzip", "deflate"].contains(&coding.as_str()));
    let decoded = (!is_readable).then(|| response.decoded(Cap::Refuse(max_body)).ok()).flatten().flatten();

    let phrase = StatusCode::from_u16(response.status).ok().and_then(|status| status.canonical_reason());
    let mut head = format!("HTTP/1.1 {} {}\r\n", response.status, phrase.unwrap_or("Unknown")).into_bytes();
    // The body is stored without its chunks, so a reader must not look for them.
    for (name, value) in response.headers.iter().filter(|(name, _)| *name != "transfer-encoding") {
        let is_outdated = decoded.is_some() && (name == "content-encoding" || name == "content-length");
        head.extend(if is_outdated { b"x-archive-orig-".as_slice() } else { b"" });
        head.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    head.extend(decoded.iter().flat_map(|body| format!("content-length: {}\r\n", body.len()).into_bytes()));
    head.extend(b"\r\n");
    let cut = response.cut_by.map(|cause| format!("WARC-Truncated: {cause}\r\n")).unwrap_or_default();
    let part = if request.purpose == Purpose::Part { format!("{PART_FIELD}: yes\r\n") } else { String::new() };
    let fields = format!("{target}{cut}{part}Content-Type: application/http;msgtype=response\r\n");
    let records =
        record(Vec::new(), "response", &id, &fields, &head, Some(decoded.as_ref().unwrap_or(&response.body)))?;

    let (method, body) = (request.target.method(request.task), request.body());
    let mut head = format!("{method} {path} HTTP/1.1\r\nhost: {host}\r\nuser-agent: {user_agent}\r\n");
    if !body.is_empty() || method == "POST" {
        head.extend(request.task.content_type().map(|kind| format!("content-type: {kind}\r\n")));
        head += &format!("content-length: {}\r\n", body.len());
    }
    head += "\r\n";
    let fields = format!("{target}WARC-Concurrent-To: {id}\r\nContent-Type: application/http;msgtype=request\r\n");
    let body = body.to_vec().into();
    record(records, "request", &record_id(), &fields, head.as_bytes(), Some(&body))
}

fn dated(ago: Duration) -> String {
    format!("WARC-Date: {}\r\n", (leveret_common::clock::now() - ago).to_rfc3339_opts(SecondsFormat::Micros, true))
}

/// Appends a record whose block is `head` and then `payload`.
fn record(
    before: Vec<u8>,
    kind: &str,
    id: &str,
    fields: &str,
    head: &[u8],
    payload: Option<&Spool>,
) -> io::Result<Vec<u8>> {
    let nothing = Spool::default();
    let body = payload.unwrap_or(&nothing);
    let mut header = format!("WARC/1.1\r\nWARC-Type: {kind}\r\nWARC-Record-ID: {id}\r\n{fields}");
    header += &format!("WARC-Block-Digest: sha256:{}\r\n", BASE32.encode(&sha256(head, body)?));
    if payload.is_some() {
        header += &format!("WARC-Payload-Digest: sha256:{}\r\n", BASE32.encode(&sha256(&[], body)?));
    }
    header += &format!("Content-Length: {}\r\n\r\n", head.len() as u64 + body.len());
    let mut member = GzEncoder::new(before, flate2::Compression::new(4));
    member.write_all(header.as_bytes())?;
    member.write_all(head)?;
    io::copy(&mut body.reader()?, &mut member)?;
    member.write_all(b"\r\n\r\n")?;
    member.finish()
}

/// A random UUID.
fn record_id() -> String {
    let hex = format!("{:032x}", fastrand::u128(..) & !(0xf << 76 | 0x3 << 62) | 0x4 << 76 | 0x2 << 62);
    format!("<urn:uuid:{}-{}-{}-{}-{}>", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}
