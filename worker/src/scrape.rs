//! Turns a response into a record and new links, and makes both safe.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use leveret_common::record::{Failure, Outcome, Reason, Record};
use leveret_common::text::{printable, without_password};
use leveret_common::{Result, crash};

use crate::fetch::{Cap, FetchError, Response};
use crate::gate::Lease;
use crate::handler::Fault;
use crate::job::Job;
use crate::links::Found;
use crate::output::{Entry, StoredFile};
use crate::page::{self, Page, Parsed, Wants};
use crate::plan::Reader;
use crate::process::Worker;
use crate::visit::{Fetched, Step};

/// A page up to this size is read at once, since handing it to a thread would cost about as much.
const QUICK_BYTES: u64 = 48 * 1024;

/// Where a page is read.
pub(crate) enum Spot<'a> {
    Here,
    /// Off the threads that do I/O, so that a slow page delays no heartbeat and no other request.
    Aside(&'a Worker),
}

impl Spot<'_> {
    pub async fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        match self {
            Self::Here => work(),
            Self::Aside(worker) => worker.aside(work).await,
        }
    }
}

/// What a page gave.
pub(crate) struct Harvest<'a> {
    response: &'a Response,
    body: &'a [u8],
    file: Option<&'a StoredFile>,
    pub parsed: Parsed<'a>,
    pub found: Vec<Found>,
    /// Why the page is no good, and whether another try may help.
    pub fault: Option<(Failure, bool)>,
}

/// Applies the rules and then the user's parser.
pub(crate) async fn read<'a>(
    reader: &Reader,
    job: &'a Job,
    response: &'a Response,
    body: &'a [u8],
    file: Option<&'a StoredFile>,
    spot: &Spot<'_>,
) -> Harvest<'a> {
    let follow = reader.options.max_depth.is_none_or(|most| job.stamp.depth < most);
    let wants = Wants { body: reader.saves.body || reader.parser.is_some(), ..reader.saves };
    let content_type = response.header("content-type");
    let page = Page {
        url: &job.target.url,
        content_type,
        robots_tag: response.robots_tag.as_deref(),
        body,
        label: &job.task.label,
        scope: job.scope(),
        follow,
    };
    let (mut parsed, missing) = spot.run(|| page::parse(&page, &reader.rules, wants)).await;
    let found = parsed.follow.drain(..).map(Found::from).collect();
    let mut harvest = Harvest { response, body, file, parsed, found, fault: missing.map(|failure| (failure, false)) };
    if let (Some(parser), None) = (&reader.parser, &harvest.fault) {
        match Box::pin(parser.ask(&harvest.record(reader, job, true), body, &job.target.url, spot)).await {
            Ok((items, found)) => {
                harvest.parsed.items.extend(items);
                harvest.found.extend(found.into_iter().filter(|_| follow));
            }
            Err(Fault { cause, may_pass }) => harvest.fault = Some((Failure::new(Reason::Handler, cause), may_pass)),
        }
    }
    harvest
}

impl Harvest<'_> {
    pub fn record<'a>(&'a self, reader: &'a Reader, job: &'a Job, for_parser: bool) -> Record<'a> {
        let Self { response, parsed, file, .. } = self;
        let with_body =
            if for_parser { file.is_none() || !self.body.is_empty() } else { reader.saves.body && file.is_none() };
        let header =
            |name: &reqwest::header::HeaderName| (name.to_string(), response.joined(name.as_str(), ", ").into());
        Record {
            status: Some(response.status),
            content_type: response.header("content-type"),
            bytes: response.body.len(),
            title: parsed.title.as_deref(),
            items: &parsed.items,
            headers: reader.saves_headers.then(|| response.headers.keys().map(header).collect()),
            links: reader.saves.links.then(|| parsed.links.iter().map(String::as_str).collect()),
            text: parsed.text.as_deref(),
            file: file.map(|file| file.place.as_str()),
            sha256: file.map(|file| file.sha256.as_str()),
            body: parsed.body.as_deref().filter(|_| with_body).map(Cow::Borrowed),
            body_base64: (with_body && parsed.body.is_none()).then(|| BASE64_STANDARD.encode(self.body)),
            ..job.record(Outcome::Fetched, reader)
        }
    }
}

pub(crate) async fn keep(
    worker: &Arc<Worker>,
    job: &Job,
    fetched: Fetched,
    lease: &mut Option<Lease>,
) -> Result<Step<()>> {
    let Fetched { response, slot } = fetched;
    let (entry, found) = match gather(worker, job, response).await {
        Ok(gathered) => gathered,
        Err(step) => return step,
    };
    let strict = slot.is_some() || worker.options.concurrency == 1;
    if let Some(lease) = lease.as_mut().filter(|_| !strict) {
        lease.give_back_permit();
    }
    if crash::is_set("ack_before_sync", &job.task.url) {
        // The mistake that the fault checker must be able to see.
        worker.links.add(worker, job, found).await?;
        let worker = worker.clone();
        tokio::spawn(async move {
            tokio::time::sleep(Duration::from_secs(10)).await;
            worker.outputs.write(entry).await
        });
        return Ok(Step::Reached(()));
    }
    let links = async {
        let level = |found: &Found| worker.options.order.level(found.priority(), job.stamp.depth + 1);
        let higher = found.iter().map(level).max().filter(|level| strict && *level > job.level);
        let arrival = higher.map(|level| worker.gate.arrival(level));
        let published = worker.links.add(worker, job, found).await?;
        crash::point("linked", &job.task.url);
        if let Some(arrival) = arrival.filter(|_| published >= higher) {
            arrival.await;
        }
        Ok(())
    };
    tokio::try_join!(worker.outputs.write(entry), links)?;
    crash::point("stored", &job.task.url);
    Ok(Step::Reached(()))
}

/// The error is how the task's attempt ends instead.
async fn gather(worker: &Worker, job: &Job, mut response: Response) -> Result<(Entry, Vec<Found>), Result<Step<()>>> {
    let (reader, stop) = (&worker.reader, |error| Ok(Step::from_error(worker, error, Duration::ZERO)));
    if response.is_encoded() {
        worker.aside(|| response.decode(Cap::Refuse(reader.options.max_body))).await.map_err(stop)?;
    }
    let file = match &worker.outputs.files {
        Some(files) => Box::pin(files.store(worker, &response, &job.target.url)).await.map_err(Err)?,
        None => None,
    };
    // Rules and parsers read JSON too, so that is both stored and read.
    let is_json = || response.header("content-type").is_some_and(|kind| kind.contains("json"));
    let size = if file.is_none() || reader.is_itemized() && is_json() { response.body.len() } else { 0 };
    let is_heavy = reader.is_itemized() || reader.rules.follows() || reader.saves.text || reader.saves.links;
    let room = worker.outputs.room(size, is_heavy).await;
    let spot = if reader.parser.is_some() || size > QUICK_BYTES { Spot::Aside(worker) } else { Spot::Here };
    let body = if size > QUICK_BYTES { spot.run(|| response.body.bytes()).await } else { response.body.start(size) };
    let body = body.map_err(FetchError::spool).map_err(stop)?;

    let mut harvest = read(reader, job, &response, &body, file.as_ref(), &spot).await;
    worker.stats.count_fields(&harvest.parsed.fields);
    if let Some(warning) = harvest.parsed.warnings.first() {
        worker.warn_now_and_then(&printable(&format!("{}: {warning}", without_password(&job.task.url))));
    }
    if let Some((failure, may_pass)) = harvest.fault.take() {
        return Err(Ok(Step::Failed(failure, may_pass.then_some(Duration::ZERO))));
    }
    let spot = if reader.saves.body && size > QUICK_BYTES { spot } else { Spot::Here };
    let entry = spot.run(|| worker.outputs.shape.entry(&harvest.record(reader, job, false))).await;
    worker.outputs.shape.check(&entry).map_err(|failure| Ok(Step::Failed(failure, None)))?;
    worker.stats.items.fetch_add(harvest.parsed.items.len() as u64, Relaxed);
    Ok((entry.holding(room), harvest.found))
}
