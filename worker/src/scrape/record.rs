//! What a task's record says.

use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::SecondsFormat;
use leveret_common::clock;
use leveret_common::record::{Failure, Outcome, RECORD_FORMAT, Reason, Record};
use leveret_common::revisit::Revisit;
use leveret_common::text::without_user;
use serde_json::value::RawValue;

use super::{Fetched, Scraper, revisit};
use crate::job::Job;
use leveret_extract::page::Parsed;

impl Scraper {
    /// With nothing of a response.
    pub(super) fn bare_record<'a>(&'a self, job: &'a Job, outcome: Outcome) -> Record<'a> {
        static NO_META: LazyLock<Box<RawValue>> =
            LazyLock::new(|| RawValue::from_string("{}".to_owned()).unwrap_or_default());
        Record {
            id: job.stamp.id,
            forced_id: job.task.force.then(|| job.stamp.ledger_key(true)),
            url: without_user(&job.task.url),
            outcome,
            reason: None,
            detail: None,
            final_url: without_user(job.target.url.as_str()),
            status: None,
            content_type: None,
            fetched_at: clock::now().to_rfc3339_opts(SecondsFormat::Millis, true),
            elapsed_ms: job.elapsed.as_millis() as u64,
            bytes: 0,
            depth: job.stamp.depth,
            attempts: job.attempts(),
            run: job.stamp.run.to_string(),
            crawl: self.crawl.as_deref(),
            parent: job.stamp.parent.as_deref().map(without_user),
            label: &job.task.label,
            title: None,
            meta: job.task.meta.as_deref().unwrap_or(&NO_META),
            items: &[],
            itemized: self.is_itemized(),
            v: RECORD_FORMAT,
            unchanged: false,
            revisit: revisit::of_job(job),
            rendered: false,
            captured: None,
            screenshot: None,
            headers: None,
            links: None,
            text: None,
            markdown: None,
            article: None,
            structured: None,
            file: None,
            sha256: None,
            body: None,
            body_base64: None,
        }
    }

    /// The record of a task that was skipped or has failed.
    pub(crate) fn record_of<'a>(&'a self, job: &'a Job, outcome: Outcome, why: &'a Failure) -> Record<'a> {
        let status = if let Reason::Http(status) = why.reason { Some(status) } else { None };
        let (reason, detail) = (Some(why.reason.to_string()), Some(why.detail.as_str()));
        Record { reason, detail, status, ..self.bare_record(job, outcome) }
    }

    /// The record of a fetched page, with its `body` if that is given.
    pub(super) fn page_record<'a>(
        &'a self,
        page: Fetched<'a>,
        parsed: &'a Parsed,
        body: Option<&'a [u8]>,
    ) -> Record<'a> {
        let Fetched { job, response, file, rendering, .. } = page;
        let header = |name: &http::header::HeaderName| (name.to_string(), response.joined(name.as_str(), ", ").into());
        Record {
            status: Some(response.status).filter(|status| *status > 0),
            reason: page.failure.map(|why| why.reason.to_string()),
            detail: page.failure.map(|why| why.detail.as_str()),
            content_type: response.header("content-type"),
            bytes: response.body.len(),
            revisit: Revisit { validators: page.validators.cloned().unwrap_or_default(), ..revisit::of_job(job) },
            rendered: rendering.is_some(),
            captured: rendering.and_then(|rendering| rendering.captured.as_deref()),
            screenshot: rendering.and_then(|rendering| rendering.screenshot.as_deref()),
            title: parsed.title.as_deref(),
            items: &parsed.items,
            headers: self.saves_headers.then(|| response.headers.keys().map(header).collect()),
            links: self.saves.links.then(|| parsed.links.iter().map(String::as_str).collect()),
            text: parsed.text.as_deref(),
            markdown: parsed.markdown.as_deref(),
            article: parsed.article.as_ref(),
            structured: parsed.structured.as_ref(),
            file: file.map(|file| file.place.as_str()),
            sha256: file.map(|file| file.sha256.as_str()),
            body: body.zip(parsed.body.as_ref()).map(|(body, text)| text.of(body).into()),
            body_base64: body.filter(|_| parsed.body.is_none()).map(|body| BASE64_STANDARD.encode(body)),
            ..self.bare_record(job, Outcome::Fetched)
        }
    }
}
