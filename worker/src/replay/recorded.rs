//! A page as its record has it.

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::TryStreamExt;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use leveret_common::fingerprint::Fingerprint;
use leveret_common::record::{Captured, Item, Outcome, Record};
use leveret_common::revisit::{Revisit, Validators};
use leveret_common::task::{Hop, Run, Stamp};
use leveret_fetch::Response;
use leveret_stored::Bucket;
use leveret_stored::RecordedTask;
use serde::Deserialize;

use crate::job::Job;

#[derive(Deserialize)]
pub(super) struct Recorded {
    id: Fingerprint,
    pub url: String,
    pub outcome: Outcome,
    reason: Option<String>,
    final_url: Option<String>,
    status: Option<u16>,
    content_type: Option<String>,
    pub fetched_at: String,
    pub run: String,

    #[serde(default)]
    bytes: u64,
    #[serde(default)]
    pub items: Vec<Item>,
    #[serde(default)]
    pub rendered: bool,
    #[serde(default)]
    pub revisit: Revisit,
    #[serde(default)]
    headers: std::collections::BTreeMap<String, String>,
    captured: Option<Vec<Captured>>,
    file: Option<String>,
    sha256: Option<String>,
    body: Option<String>,
    body_base64: Option<String>,
}

/// A task with its answer, if that has been found.
pub(super) struct StoredPage {
    pub job: Job,
    pub response: Option<Response>,
    pub is_read: bool,
    pub most_bytes: u64,
    pub fetched_at: String,
    pub stored: Option<Recorded>,
}

pub(super) fn header_map<'h>(headers: impl Iterator<Item = (&'h String, &'h String)>) -> HeaderMap {
    headers
        .filter_map(|(name, value)| {
            Some((name.parse::<HeaderName>().ok()?, HeaderValue::from_bytes(value.as_bytes()).ok()?))
        })
        .collect()
}

async fn read_file(place: &str) -> Result<Vec<u8>> {
    match place.rsplit_once('/').filter(|_| place.starts_with("s3://")) {
        Some((folder, name)) => Ok(Bucket::open(folder)?.get(name).await?.map_ok(Vec::from).try_concat().await?),
        None => Ok(tokio::fs::read(place).await?),
    }
}

impl Recorded {
    /// `None` if no page was ever read for it.
    pub(super) async fn into_page(mut self, task: RecordedTask, run: Run) -> Result<Option<StoredPage>> {
        let was_read =
            matches!(self.reason.as_deref(), None | Some("missing_field" | "handler" | "too_slow" | "unreadable"));
        let Some((mut task, url)) = task.into_task(self.id, run).filter(|_| was_read) else { return Ok(None) };
        let hop = self.final_url.clone().map(|url| Box::new(Hop { url, ..Hop::default() }));
        let Some(stamp) = task.stamp.take().map(|stamp| Stamp { hop, attempts: 1, ..stamp }) else { return Ok(None) };

        let (mut headers, mut kind) = (header_map(self.headers.iter()), self.content_type.clone());
        let body = match (self.body.take(), self.body_base64.take(), &self.file) {
            (Some(text), ..) => {
                // It has been decoded, whatever its markup still says.
                kind = kind.map(|kind| format!("{}; charset=utf-8", kind.split(';').next().unwrap_or_default()));
                Some([if kind.is_none() && !text.is_ascii() { "\u{feff}" } else { "" }, &text].concat().into_bytes())
            }
            (_, Some(encoded), _) => BASE64_STANDARD.decode(encoded).ok(),
            (.., Some(place)) => read_file(place)
                .await
                .inspect_err(|error| crate::warnings::now_and_then(&format!("cannot read {place:?}: {error}")))
                .ok(),
            _ => None,
        };
        headers.remove(CONTENT_ENCODING);
        headers.extend(kind.and_then(|kind| kind.parse::<HeaderValue>().ok()).map(|kind| (CONTENT_TYPE, kind)));
        let response = body.map(|body| Response::new(self.status.unwrap_or(200), headers, body.into()));
        let (job, fetched_at) = (Job::alone(task, url, stamp), self.fetched_at.clone());
        Ok(Some(StoredPage { job, response, is_read: false, most_bytes: u64::MAX, fetched_at, stored: Some(self) }))
    }
}

impl StoredPage {
    pub(super) fn is_rendered(&self) -> bool {
        self.stored.as_ref().is_some_and(|stored| stored.rendered)
    }

    /// What is known of the fetch stays as it was.
    pub(super) fn as_it_was<'a>(&'a self, new: &Record<'a>) -> Record<'a> {
        let new = Record { fetched_at: self.fetched_at.clone(), ..new.clone() };
        let Some(old) = self.stored.as_ref().filter(|old| old.outcome == Outcome::Fetched) else { return new };
        let validators = Validators { rules: None, ..old.revisit.validators.clone() };
        Record {
            revisit: Revisit { validators, again: None, ..old.revisit.clone() },
            content_type: old.content_type.as_deref(),
            bytes: old.bytes,
            rendered: old.rendered,
            captured: old.captured.as_deref(),
            file: old.file.as_deref(),
            sha256: old.sha256.as_deref(),
            ..new
        }
    }
}
