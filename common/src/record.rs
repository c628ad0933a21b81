//! The record: one line of the results, and the reasons that it can give.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::fingerprint::Fingerprint;
use crate::revisit::Revisit;

/// The version that this build writes in each record's `v`, and the newest that it reads.
pub const RECORD_FORMAT: u32 = 1;

/// In a WARC file, it marks what a rendered page has asked for, which is no page of the crawl.
pub const PART_FIELD: &str = "Leveret-Part";

/// One row of scraped data.
pub type Item = Map<String, Value>;
/// The key under which an item has the `name` of its rule.
pub const RULE_KEY: &str = "_rule";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Fetched,
    Skipped,
    Failed,
}

fn is_default(revisit: &Revisit) -> bool {
    *revisit == Revisit::default()
}

#[derive(Clone, Debug, Serialize)]
pub struct Record<'a> {
    pub id: Fingerprint,
    /// Tells a forced task from others of the same `id`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forced_id: Option<Fingerprint>,
    pub url: Cow<'a, str>,
    pub outcome: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<&'a str>,
    pub final_url: Cow<'a, str>,
    pub status: Option<u16>,
    pub content_type: Option<&'a str>,
    /// RFC 3339 in UTC, with milliseconds.
    pub fetched_at: String,
    pub elapsed_ms: u64,
    pub bytes: u64,
    pub depth: u32,
    pub attempts: u32,
    /// RFC 3339 in UTC, in whole seconds.
    pub run: String,
    /// `None` for the default crawl.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crawl: Option<&'a str>,
    pub parent: Option<Cow<'a, str>>,
    pub label: &'a str,
    pub title: Option<&'a str>,
    pub meta: &'a RawValue,
    pub items: &'a [Item],
    /// The crawl has extract rules or a handler, so its table has a row for each item and none for a bare page.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub itemized: bool,
    pub v: u32,
    /// Its items, and all that `--save` asks for, are those of the page's last full record.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unchanged: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub revisit: Revisit,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rendered: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub captured: Option<&'a [Captured]>,
    /// A PNG in Base64, or where `--files` has put it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub screenshot: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub links: Option<Vec<&'a str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub markdown: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub article: Option<&'a Article>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub structured: Option<&'a Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_base64: Option<String>,
}

/// JSON that a rendered page has fetched.
#[derive(Debug, Serialize, Deserialize)]
pub struct Captured {
    pub url: String,
    pub status: u16,
    pub json: Box<RawValue>,
}

/// A page's main text.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Article {
    pub title: Option<String>,
    pub author: Option<String>,
    /// As in `2024-03-05`.
    pub date: Option<String>,
    pub language: Option<String>,
    pub text: String,
    pub markdown: String,
}

/// A body that `--files` has stored.
pub struct StoredFile {
    /// A path, or an `s3://` URL.
    pub place: String,
    pub sha256: String,
}

/// Why a task failed or was skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Http(u16),
    Timeout,
    Dns,
    Connect,
    Tls,
    Protocol,
    TooLarge,
    TooManyRedirects,
    PrivateAddress,
    InvalidTask,
    MissingField,
    Handler,
    Crashed,
    Robots,
    Proxy,
    TooSlow,
    Dropped,
    Duplicate,
    Login,
    Browser,
    Start,
    Unreadable,
}

/// Whether a status may be different a moment later.
pub fn is_transient(status: u16) -> bool {
    matches!(status, 408 | 429 | 500..=599)
}

const NAMES: [(Reason, &str); 21] = [
    (Reason::Timeout, "timeout"),
    (Reason::Dns, "dns"),
    (Reason::Connect, "connect"),
    (Reason::Tls, "tls"),
    (Reason::Protocol, "protocol"),
    (Reason::TooLarge, "too_large"),
    (Reason::TooManyRedirects, "too_many_redirects"),
    (Reason::PrivateAddress, "private_address"),
    (Reason::InvalidTask, "invalid_task"),
    (Reason::MissingField, "missing_field"),
    (Reason::Handler, "handler"),
    (Reason::Crashed, "crashed"),
    (Reason::Robots, "robots"),
    (Reason::Proxy, "proxy"),
    (Reason::TooSlow, "too_slow"),
    (Reason::Dropped, "dropped"),
    (Reason::Duplicate, "duplicate"),
    (Reason::Login, "login"),
    (Reason::Browser, "browser"),
    (Reason::Start, "start"),
    (Reason::Unreadable, "unreadable"),
];

impl Reason {
    /// Whether another try may end differently.
    pub fn is_transient(self) -> bool {
        match self {
            Self::Http(status) => is_transient(status),
            other => matches!(other, Self::Timeout | Self::Dns | Self::Connect | Self::Protocol),
        }
    }

    /// Every name but those of the form `http_404`.
    pub fn names() -> impl Iterator<Item = &'static str> {
        NAMES.iter().map(|(_, name)| *name)
    }

    pub fn parse(text: &str) -> Option<Self> {
        match text.strip_prefix("http_") {
            Some(status) => status.parse().ok().filter(|status| (100..1000).contains(status)).map(Self::Http),
            None => NAMES.iter().find(|(_, name)| *name == text).map(|(reason, _)| *reason),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http(status) => write!(f, "http_{status}"),
            _ => f.write_str(NAMES.iter().find(|(reason, _)| reason == self).map_or("", |(_, name)| name)),
        }
    }
}

/// A reason, and a sentence for the operator who reviews it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub reason: Reason,
    pub detail: String,
}

impl Failure {
    /// Long details are cut, since each is kept in Redis for as long as its dead letter. A parser's may be a traceback.
    pub fn new(reason: Reason, detail: impl Into<String>) -> Self {
        let mut detail = detail.into();
        if let Some((end, _)) = detail.char_indices().nth(if reason == Reason::Handler { 2000 } else { 500 }) {
            detail.replace_range(end.., "…");
        }
        Self { reason, detail }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason, self.detail)
    }
}
