//! What every way of getting a page gives. The steps after it do not know which way that was.

use std::io::Write;
use std::time::Duration;

use leveret_common::record::{Failure, Reason};
use reqwest::header::HeaderMap;

use super::{FetchError, Spool, codings};

/// What to do with a body that is longer than the limit.
#[derive(Clone, Copy)]
pub(crate) enum Cap {
    Refuse(u64),
    Cut(u64),
}

pub(crate) struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    /// As it was sent, until [`Response::decode`].
    pub body: Spool,
    /// The body is not whole.
    pub is_cut: bool,
    pub took: Duration,
    /// Every `X-Robots-Tag`, one a line.
    pub robots_tag: Option<String>,
}

pub(super) fn too_large(limit: u64) -> Failure {
    Failure::new(Reason::TooLarge, format!("the body has more than {limit} bytes; raise --max-body to keep it"))
}

impl Response {
    pub(crate) fn new(status: u16, headers: HeaderMap, body: Spool) -> Self {
        let mut response = Self { status, headers, body, is_cut: false, took: Duration::ZERO, robots_tag: None };
        response.robots_tag = response.joined("x-robots-tag", "\n");
        response
    }

    pub(crate) fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.headers.get(name)?.as_bytes()).ok()
    }

    /// Every value of a header that may be sent more than once.
    pub(crate) fn joined(&self, name: &str, separator: &str) -> Option<String> {
        let values = self.headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        values.map(String::from).reduce(|all, value| format!("{all}{separator}{value}"))
    }

    pub(crate) fn is_encoded(&self) -> bool {
        self.body.len() > 0 && self.headers.contains_key("content-encoding")
    }

    /// Undoes the `Content-Encoding`. It may take long, so it belongs on a thread that does no I/O for others.
    pub(crate) fn decode(&mut self, cap: Cap) -> Result<(), FetchError> {
        let Some(codings) = self.joined("content-encoding", ", ").filter(|_| self.is_encoded()) else { return Ok(()) };
        let (Cap::Refuse(limit) | Cap::Cut(limit)) = cap;
        let broken = |error| Failure::new(Reason::Protocol, format!("the body is not valid {codings}: {error}"));
        let (mut decoded, mut buffer) = (Spool::expecting(self.body.len() * 4), vec![0; 32 * 1024]);
        let mut decoder = codings::decoder(&codings, self.body.reader().map_err(FetchError::spool)?).map_err(broken)?;
        while decoded.len() <= limit {
            match decoder.read(&mut buffer) {
                Ok(0) => break,
                Ok(length) => decoded.write_all(&buffer[..length]).map_err(FetchError::spool)?,
                Err(_) if self.is_cut => break,
                Err(error) => return Err(broken(error).into()),
            }
        }
        drop(decoder);
        if decoded.len() > limit && matches!(cap, Cap::Refuse(_)) {
            return Err(too_large(limit).into());
        }
        self.body = decoded;
        Ok(())
    }

    /// The failure of a task that ends with this status.
    pub(crate) fn failure(&self) -> Failure {
        let phrase = reqwest::StatusCode::from_u16(self.status).ok().and_then(|status| status.canonical_reason());
        let detail = format!("the server answered {} {}", self.status, phrase.unwrap_or_default());
        Failure::new(Reason::Http(self.status), detail.trim_end())
    }
}
