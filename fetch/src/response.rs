//! What every way of getting a page gives. The steps after it do not know which way that was.

use std::cell::RefCell;
use std::io::Write;
use std::time::Duration;

use http::header::{HeaderMap, HeaderValue};
use leveret_common::record::{Failure, Reason};

use leveret_common::task::Run;
use leveret_markup::Document;
use url::Url;

use crate::errors::FetchError;

use crate::spool::Spool;
use crate::{codings, date};

/// What to do with a body that is longer than the limit.
#[derive(Clone, Copy)]
pub enum Cap {
    Refuse(u64),
    Cut(u64),
}

/// Says which login an answer was given to.
#[derive(Clone)]
pub struct SessionId {
    pub(crate) host: String,
    pub(crate) generation: String,
    pub(crate) epoch: (Run, u64),
}

pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    /// As it was sent, until [`Response::decode`].
    pub body: Spool,
    /// Why the body is not whole, in WARC's words: `length` or `disconnect`.
    pub cut_by: Option<&'static str>,
    pub took: Duration,
    /// Every `X-Robots-Tag`, one a line.
    pub robots_tag: Option<String>,
    /// The `Set-Cookie` headers that the jar has taken out, which only the page itself may still see.
    pub(crate) jarred: Vec<HeaderValue>,
    /// The login that it was asked for under. It is a member's page only if that is confirmed afterwards.
    pub session: Option<SessionId>,
}

pub(crate) fn too_large(limit: u64) -> Failure {
    Failure::new(Reason::TooLarge, format!("the body has more than {limit} bytes; raise --max-body to keep it"))
}

impl Response {
    pub fn new(status: u16, headers: HeaderMap, body: Spool) -> Self {
        let mut response = Self {
            status,
            headers,
            body,
            cut_by: None,
            took: Duration::ZERO,
            robots_tag: None,
            jarred: Vec::new(),
            session: None,
        };
        response.robots_tag = response.joined("x-robots-tag", "\n");
        response
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.headers.get(name)?.as_bytes()).ok()
    }

    /// Every value of a header that may be sent more than once.
    pub fn joined(&self, name: &str, separator: &str) -> Option<String> {
        let values = self.headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        values.map(String::from).reduce(|all, value| format!("{all}{separator}{value}"))
    }

    pub fn jarred(&self) -> impl Iterator<Item = &HeaderValue> {
        self.jarred.iter()
    }

    pub fn is_encoded(&self) -> bool {
        self.body.len() > 0 && self.headers.contains_key("content-encoding")
    }

    /// Undoes the `Content-Encoding`. It may take long, so it belongs on a thread that does no I/O for others.
    pub fn decode(&mut self, cap: Cap) -> Result<(), FetchError> {
        if let Some(decoded) = self.decoded(cap)? {
            self.body = decoded;
        }
        Ok(())
    }

    /// `None` if the body has no coding.
    pub fn decoded(&self, cap: Cap) -> Result<Option<Spool>, FetchError> {
        thread_local! {
            /// Most pages fit, and are then decoded in one go and take no more memory than they need.
            static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 512 * 1024]);
        }
        BUFFER.with_borrow_mut(|buffer| self.decoded_through(buffer, cap))
    }

    fn decoded_through(&self, buffer: &mut [u8], cap: Cap) -> Result<Option<Spool>, FetchError> {
        let Some(codings) = self.joined("content-encoding", ", ").filter(|_| self.is_encoded()) else {
            return Ok(None);
        };
        let (Cap::Refuse(limit) | Cap::Cut(limit)) = cap;
        let broken = |error| Failure::new(Reason::Protocol, format!("the body is not valid {codings}: {error}"));
        let (mut decoded, mut filled) = (Spool::default(), 0);
        let mut decoder = codings::decoder(&codings, self.body.reader().map_err(FetchError::spool)?).map_err(broken)?;
        while decoded.len() + filled as u64 <= limit {
            if filled == buffer.len() {
                decoded.write_all(&buffer[..std::mem::take(&mut filled)]).map_err(FetchError::spool)?;
            }
            // A read that fails gives nothing, so a body that was cut off is read in small parts.
            let end = if self.cut_by.is_some() { buffer.len().min(filled + 32 * 1024) } else { buffer.len() };
            match decoder.read(&mut buffer[filled..end]) {
                Ok(0) => break,
                Ok(length) => filled += length,
                Err(_) if self.cut_by.is_some() => break,
                Err(error) => return Err(broken(error).into()),
            }
        }
        drop(decoder);
        decoded.write_all(&buffer[..filled]).map_err(FetchError::spool)?;
        if decoded.len() > limit && matches!(cap, Cap::Refuse(_)) {
            return Err(too_large(limit).into());
        }
        Ok(Some(decoded))
    }

    /// `body` is this response's, or the start of that.
    pub fn document<'a>(&self, url: &'a Url, body: &'a [u8]) -> Document<'a> {
        Document::new(url, self.header("content-type"), body)
    }

    /// Looks at the start of the body, which stays as it was sent.
    pub(crate) fn peek<T>(&self, url: &Url, look: impl FnOnce(&Document) -> T) -> Result<T, FetchError> {
        const MOST: u64 = 4 * 1024 * 1024;
        let decoded = self.decoded(Cap::Cut(MOST))?;
        let bytes = decoded.as_ref().unwrap_or(&self.body).start(MOST).map_err(FetchError::spool)?;
        Ok(look(&self.document(url, &bytes)))
    }

    /// Where it redirects to. Servers send raw bytes here, in whatever encoding their own paths have.
    pub(crate) fn location(&self) -> Option<String> {
        let location = self.headers.get("location").filter(|_| matches!(self.status, 301..=303 | 307 | 308))?;
        let escape = |byte: &u8| if byte.is_ascii() { char::from(*byte).to_string() } else { format!("%{byte:02X}") };
        Some(location.as_bytes().iter().map(escape).collect())
    }

    /// How long the host asks to be left alone: zero if it does not say.
    pub fn retry_after(&self, most: Duration) -> Duration {
        let Some(value) = self.header("retry-after").map(str::trim) else { return Duration::ZERO };
        let seconds = value.parse::<f64>().ok().filter(|seconds| *seconds >= 0.0);
        let seconds = seconds.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(most));
        // A date is on the host's clock, which may be wrong, so it counts from the host's own `Date`.
        let now = self.header("date").and_then(date::parse).unwrap_or_else(|| leveret_common::clock::now().timestamp());
        let date = || Some(Duration::from_secs((date::parse(value)? - now).try_into().ok()?));
        seconds.or_else(date).unwrap_or_default().min(most)
    }

    /// The failure of a task that ends with this status.
    pub fn failure(&self) -> Failure {
        let phrase = http::StatusCode::from_u16(self.status).ok().and_then(|status| status.canonical_reason());
        let detail = format!("the server answered {} {}", self.status, phrase.unwrap_or_default());
        Failure::new(Reason::Http(self.status), detail.trim_end())
    }
}
