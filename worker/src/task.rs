//! A task's life.
//!
//! ```text
//! url_tasks ─▶ claim ─────▶ fetch ─▶ store result and new links ─▶ mark done ─▶ ack
//!     ▲          │          │   │
//!     │   leased or busy  retry └──▶ store why ─▶ mark failed ─▶ nack ─▶ failed_urls
//!     └── wait ◀─┴──────────┘
//! ```
//!
//! The next place is always made safe before the last one is left.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use leveret_common::broker::{Delivery, Message, Publisher, Queue, Route, wait_queue};
use leveret_common::record::{Failure, Outcome, Reason, Record};
use leveret_common::store::FailedAttempt;
use leveret_common::task::{Render, Task, TaskError, Token, host_of};
use leveret_common::text::{excerpt, printable, without_password};
use leveret_common::{Crawl, Error, Result, crash};
use leveret_fetch::{Purpose, Response};
use tokio_util::sync::CancellationToken;
use tracing::{debug, info, warn};

use crate::control::{Control, ExitReason};
use crate::found::Found;
use crate::gate::Lease;
use crate::job::{Arrival, Job};
use crate::links::{Backlog, Links};
use crate::memory::{Memory, Share};
use crate::options::WorkerOptions;
use crate::output::{Entry, Outputs};
use crate::page::{self, Notes};
use crate::render::{Outside, Renderer};
use crate::scrape::{Fetched, Findings, Rendering, Scraper};
use crate::stats::Stats;
use crate::stop::{Retry, Stop};
use crate::visit::{Claimed, Visited, Visitor};
use crate::{cpu, policy, robots, warnings};

/// The wait of a task that this machine could not do.
const LOCAL_WAIT: Duration = Duration::from_secs(4);

/// The steps that every task of a worker goes through.
pub(crate) struct Pipeline {
    pub visitor: Visitor,
    pub renderer: Renderer,
    pub scraper: Scraper,
    pub links: Links,
    pub backlog: Backlog,
    pub outputs: Outputs,
    pub memory: Memory,
    pub publisher: Publisher,
    pub crawl: Crawl,
    pub options: Arc<WorkerOptions>,
    pub control: Arc<Control>,
    pub stats: Arc<Stats>,
}

/// What becomes of a delivery.
enum Verdict {
    /// The task has ended, or this copy of it is not needed.
    Done,
    /// The task goes to the broker again.
    Defer(Until),
    DeadLetter,
    /// Nothing was done, and another worker or a later moment should have it.
    HandBack,
}

#[derive(Clone, Copy)]
enum Until {
    /// In a wait queue, or with no wait straight back.
    Later(Duration),
    Browser,
}

enum Deferred {
    Confirmed,
    /// The broker does not take it. A backlog that raised its alarm could never drain if tasks waited for that.
    WaitedHere,
}

impl Pipeline {
    /// Sees one delivery through. `halt` tells tasks that have not started to go back.
    pub(crate) async fn run(&self, mut delivery: Delivery, serial: u64, halt: &CancellationToken) -> Result<()> {
        let message = std::mem::take(&mut delivery.body);
        let arrival = Arrival { message: &message, serial, redelivered: delivery.redelivered };
        let mut job = match Task::from_message(&message) {
            Ok((task, url)) => Ok(Job::new(task, url, arrival, self.options.order, &self.crawl.ignored_params)),
            Err(TaskError::Invalid(cause)) => Err((Token::of_message(&message), cause)),
            // Dropping the delivery leaves it in its queue, for a worker that can read it.
            Err(newer) => return Err(Error::Fatal(newer.to_string())),
        };
        drop(message);
        job.iter_mut().filter(|_| self.scraper.has_spider()).for_each(Job::read_wishes);
        loop {
            let verdict = match &mut job {
                Ok(job) => self.attempt(job, halt).await?,
                Err((token, cause)) => Box::pin(self.refuse(*token, cause)).await?,
            };
            match (verdict, &mut job) {
                (Verdict::Done, _) => delivery.ack(),
                (Verdict::DeadLetter, _) => delivery.dead_letter(),
                (Verdict::HandBack, _) | (Verdict::Defer(_), Err(_)) => delivery.hand_back(),
                (Verdict::Defer(until), Ok(job)) => match Box::pin(self.defer(job, until)).await? {
                    Deferred::Confirmed => delivery.ack(),
                    Deferred::WaitedHere if halt.is_cancelled() => delivery.hand_back(),
                    Deferred::WaitedHere => continue,
                },
            }
            return Ok(());
        }
    }

    async fn attempt(&self, job: &mut Job, halt: &CancellationToken) -> Result<Verdict> {
        if let Some(wait) =
            job.must_wait(self.control.now()).filter(|wait| wait.is_zero() || self.visitor.dropped(job).is_none())
        {
            return Ok(Verdict::Defer(Until::Later(wait)));
        }
        if self.renderer.is_for_others(job, self.control.render()) && self.visitor.dropped(job).is_none() {
            return Ok(Verdict::Defer(Until::Browser));
        }
        if job.stamp.earlier.is_some()
            && self.scraper.may_find_tasks()
            && !Box::pin(self.control.recrawl_is_in(job.stamp.run, halt)).await
        {
            return Ok(Verdict::HandBack);
        }
        let claimed = tokio::select! {
            biased;
            () = halt.cancelled() => return Ok(Verdict::HandBack),
            claimed = self.visitor.first_claim(job) => claimed?,
        };
        // Most deliveries only wait, so the large state of a running task is kept apart.
        Box::pin(async {
            let mut lease = None;
            let worked = AssertUnwindSafe(self.work(job, claimed, &mut lease)).catch_unwind().await;
            let bug = || Failure::new(Reason::Crashed, "Leveret panicked on this task; the log has the cause");
            self.conclude(job, worked.unwrap_or_else(|_| Err(Stop::for_good(bug()))), lease).await
        })
        .await
    }

    /// Fetches the page, then makes its record and its links safe.
    async fn work(&self, job: &mut Job, claimed: Claimed, lease: &mut Option<Lease>) -> Result<(), Stop> {
        let visited = self
            .visitor
            .visit(job, claimed, lease, &|job| {
                self.scraper.still_valid(job, self.renderer.mode(job, self.control.render()))
            })
            .await;
        let Visited { mut response, mut slot } = match visited {
            Err(stop) if job.wishes.is_some() => return Box::pin(self.tell_spider(job, stop)).await,
            visited => visited?,
        };
        crash::point("fetched", &job.task.url);
        if let Some(named) = self.options.page.canonical.then(|| page::canonical(&job.target.url, &response)).flatten()
            && let Err(stop) = Box::pin(self.visitor.targets.claim(job, &job.target.url.clone(), &named, false)).await
        {
            return Box::pin(self.keep_only_links(job, &response, stop)).await;
        }
        let (mode, mut rendering) = (self.renderer.mode(job, self.control.render()), None);
        if mode.is_on() && response.status != 304 {
            // The page's own requests need the slot.
            slot = None;
            rendering = Box::pin(self.render(job, &mut response, mode)).await?;
        }
        let page =
            Fetched { rendering: rendering.as_ref(), may_render: mode.is_on(), ..Fetched::plain(job, &response) };
        let validators = self.scraper.validators(page, mode).await?;
        let page = Fetched { validators: Some(&validators), ..page };
        if let Some(entry) = self.scraper.unchanged_record(page).map(|record| self.count_unchanged(&record)) {
            lease.iter_mut().for_each(Lease::give_back_permit);
            return Ok(self.outputs.write(entry).await?);
        }
        let file = match &self.outputs.files {
            Some(files) => Box::pin(files.store(&response, &job.target.url)).await?,
            None => None,
        };
        let page = Fetched { file: file.as_ref(), ..page };
        let (findings, _room_for_links) = self.scrape(page).await?;
        drop((response, rendering));

        let is_in_order = slot.is_some() || self.options.concurrency == 1;
        if let Some(lease) = lease.as_mut().filter(|_| !is_in_order) {
            lease.give_back_permit();
        }
        self.store(job, findings, is_in_order).await
    }

    async fn store(&self, job: &mut Job, findings: Findings<Entry>, is_in_order: bool) -> Result<(), Stop> {
        let Findings { record, items, found, remarks } = findings;
        if let Some(reason) = remarks.close.filter(|_| !self.control.stopping.is_cancelled()) {
            info!("the spider has closed itself: {}", printable(&reason));
            self.control.stop(Ok(ExitReason::Closed));
        }
        let is_page = !job.is_prelude() || items > 0;
        let write = async { if is_page { self.outputs.write(record).await } else { Ok(()) } };
        tokio::try_join!(write, self.follow(job, found, is_in_order))?;
        crash::point("stored", &job.task.url);
        job.has_record = items > 0;
        match remarks.also_failed {
            Some(cause) => Err(Stop::for_good(Failure::new(Reason::Handler, cause))),
            None if is_page => Ok(()),
            None => Err(Stop::Skipped(Failure::new(Reason::Start, "it stands for the spider's start requests"))),
        }
    }

    /// A task that has ended without its page goes to its errback, or to a callback that takes its status. If that gives
    /// anything, the task counts as fetched.
    async fn tell_spider(&self, job: &mut Job, stop: Stop) -> Result<(), Stop> {
        let why = match &stop {
            Stop::Failed(why, retry)
                if why.reason != Reason::Crashed
                    && policy::retry_delay(&self.options, why.reason, *retry, job).is_none() =>
            {
                why
            }
            Stop::Skipped(why) if why.reason == Reason::Robots => why,
            _ => return Err(stop),
        };
        let mut response = job
            .refusal
            .take()
            .map_or_else(|| Response::new(0, Default::default(), Default::default()), |refusal| *refusal);
        let _ = cpu::run_if(response.is_encoded(), || response.decode(self.visitor.fetcher.cap(Purpose::Page))).await;
        let (findings, _room) = self.scrape(Fetched { failure: Some(why), ..Fetched::plain(job, &response) }).await?;
        if findings.remarks.is_declined { Err(stop) } else { self.store(job, findings, false).await }
    }

    async fn render(&self, job: &mut Job, response: &mut Response, mode: Render) -> Result<Option<Rendering>, Stop> {
        let (Visitor { fetcher, robots, targets, .. }, from) = (&self.visitor, job.target.url.clone());
        let outside = Outside { fetcher, robots, visitor: Some(&self.visitor) };
        let Some(mut rendering) = self.renderer.render(job, response, mode, &self.scraper, outside).await? else {
            return Ok(None);
        };
        crash::point("rendered", &job.task.url);
        if rendering.has_moved {
            targets.claim(job, &from, &job.target.url.clone(), false).await?;
        }
        if let Some((files, screenshot)) = self.outputs.files.as_ref().zip(rendering.screenshot.as_mut()) {
            *screenshot = files.store_screenshot(screenshot, &from).await?;
        }
        Ok(Some(rendering))
    }

    /// For a page that is a copy of another. The second page of a list often calls itself a copy of the first.
    async fn keep_only_links(&self, job: &Job, response: &Response, stop: Stop) -> Result<(), Stop> {
        let page = Fetched::plain(job, response);
        let _room = self.memory.reserve(self.scraper.memory_for(page).await).await;
        let Findings { found, .. } = self.scraper.scrape(page, &mut Notes::default(), |_| ()).await?;
        self.follow(job, found, false).await?;
        Err(stop)
    }

    async fn scrape(&self, page: Fetched<'_>) -> Result<(Findings<Entry>, Share), Stop> {
        let (shape, mut notes) = (self.outputs.shape, Notes::default());
        let mut room = self.memory.reserve(self.scraper.memory_for(page).await).await;
        let keep = |record: &Record| {
            if record.itemized {
                self.stats.notebook.sample_items(&page.job.target.url, record.items);
            }
            shape.entry(record)
        };
        let findings = self.scraper.scrape(page, &mut notes, keep).await;
        self.take_notes(page.job, &notes);
        let Findings { record, items, found, remarks } = findings?;
        self.stats.items.fetch_add(items as u64, Relaxed);
        self.stats.notebook.tally("count:items", items as u64);
        let (entry, room_for_links) = (record.holding(&mut room), room.take(found.iter().map(Found::memory).sum()));
        Ok((Findings { record: entry, items, found, remarks }, room_for_links))
    }

    fn count_unchanged(&self, record: &Record) -> Entry {
        self.stats.unchanged.fetch_add(1, Relaxed);
        let tallies = [
            ("count:unchanged", 1),
            ("count:itemized", record.itemized.into()),
            ("count:items", record.revisit.items.unwrap_or(0)),
        ];
        tallies.into_iter().for_each(|(name, count)| self.stats.notebook.tally(name, count));
        self.outputs.shape.entry(record)
    }

    fn take_notes(&self, job: &Job, notes: &Notes) {
        let (notebook, to) = (&self.stats.notebook, &job.target.url);
        notebook.count_fields(&notes.fields);
        if self.scraper.is_itemized() {
            ["count:itemized", "count:read"].into_iter().for_each(|name| notebook.tally(name, 1));
        }
        notes.tallies.iter().for_each(|(name, count)| notebook.tally(name, *count));
        notes.signs.iter().for_each(|name| notebook.sign(name, to));
        self.note_move(job);
        if let Some(warning) = notes.warnings.first() {
            warnings::now_and_then(&format!("{}: {}", shown_url(job), printable(warning)));
        }
    }

    fn note_move(&self, job: &Job) {
        let (notebook, from, to) = (&self.stats.notebook, job.target.first(), &job.target.url);
        if from != to {
            notebook.redirect(from, to, self.crawl.fingerprint(&Task::default(), to));
            if job.stamp.depth == 0
                && self.scraper.rules.follows()
                && !self.scraper.rules.covers(host_of(to), job.scope())
            {
                notebook.sign("page:moved", to);
            }
        }
    }

    /// Where the order is exact, this also waits for a link that must go before the tasks that are here already.
    async fn follow(&self, job: &Job, mut found: Vec<Found>, is_in_order: bool) -> Result<()> {
        let dropped = found.extract_if(.., |found| self.control.dropped(&found.url, &found.task.label).is_some());
        self.stats.notebook.tally("link:dropped", dropped.count() as u64);
        let level = |found: &Found| self.options.order.level(found.task.priority, job.stamp.depth + 1);
        let higher = found.iter().map(level).max().filter(|level| is_in_order && *level > job.level);
        let (arrival, epoch) =
            (higher.map(|level| self.visitor.gate.arrival(level)), self.control.orders.borrow().epoch);
        let published = self.links.add(job, found, epoch).await?;
        crash::point("linked", &job.task.url);
        if let Some(arrival) = arrival.filter(|_| published >= higher) {
            arrival.await;
        }
        Ok(())
    }

    /// Writes down how the attempt ended: first in the results, then in the ledger.
    async fn conclude(&self, job: &mut Job, worked: Result<(), Stop>, lease: Option<Lease>) -> Result<Verdict> {
        let skipped_for = if let Err(Stop::Skipped(why)) = &worked { Some(why.reason) } else { None };
        let (outcome, verdict) = match worked {
            Ok(()) => (Outcome::Fetched, Verdict::Done),
            Err(Stop::Fatal(error)) => return Err(error),
            Err(Stop::Wait(wait)) => return Ok(put_aside(job, lease, wait)),
            Err(Stop::Local(cause)) => {
                warnings::now_and_then(&format!("{cause}; tasks wait, and use up no attempt"));
                self.stats.note_obstacle(cause);
                return Ok(put_aside(job, lease, LOCAL_WAIT));
            }
            Err(Stop::NeedsBrowser) => {
                job.leave_to_browser();
                return Ok(Verdict::Defer(Until::Browser));
            }
            Err(Stop::HandBack) => return Ok(Verdict::HandBack),
            // It may never have reached `failed_urls`.
            Err(Stop::FailedBefore) if job.may_be_the_failed_copy() => return Ok(Verdict::DeadLetter),
            Err(Stop::FailedBefore | Stop::Duplicate) => return Ok(Verdict::Done),
            Err(Stop::Skipped(why)) => {
                if why.reason == Reason::Duplicate {
                    self.note_move(job);
                }
                self.write_bare(job, Outcome::Skipped, &why).await?;
                (Outcome::Skipped, Verdict::Done)
            }
            Err(Stop::Failed(failure, retry)) => match self.fail(job, &failure, retry).await? {
                Some(wait) => return Ok(keep_lease(job, lease, wait.max(Duration::from_secs(1)))),
                None => (Outcome::Failed, Verdict::DeadLetter),
            },
        };
        if let Some(lease) = lease {
            lease.settle(job.verdict(outcome, skipped_for)).await?;
        }
        crash::point("marked", &job.task.url);
        self.stats.count(outcome);
        self.stats.notebook.tally("skip:robots", (skipped_for == Some(Reason::Robots)).into());
        Ok(verdict)
    }

    /// Stores why the attempt failed. Returns the wait before the next, if there is to be one.
    async fn fail(&self, job: &mut Job, failure: &Failure, retry: Retry) -> Result<Option<Duration>> {
        let (attempt, why) =
            (FailedAttempt::now(failure, job.attempts()), printable(&failure.to_string()).into_owned());
        let nothing_succeeds = self.stats.note_error(format!("{why} ({})", excerpt(&shown_url(job))));
        if let Some(wait) = policy::retry_delay(&self.options, failure.reason, retry, job) {
            if nothing_succeeds {
                warnings::now_and_then(&format!("{}: {why}; it will be tried again", shown_url(job)));
            }
            debug!(url = shown_url(job), attempt = job.attempts(), "will retry: {why}");
            self.crawl.store.note_failure(Some(job.stamp.id), None, &attempt).await?;
            self.stats.retries.fetch_add(1, Relaxed);
            job.retry_at(self.control.now() + wait.as_millis() as u64);
            return Ok(Some(wait));
        }
        warn!(url = shown_url(job), attempts = job.attempts(), "dead letter: {why}");
        if !job.has_record {
            self.write_bare(job, Outcome::Failed, failure).await?;
        }
        self.crawl.store.note_failure(Some(job.stamp.id), Some(job.stamp.token), &attempt).await?;
        crash::point("explained", &job.task.url);
        Ok(None)
    }

    async fn write_bare(&self, job: &Job, outcome: Outcome, why: &Failure) -> Result<()> {
        let entry = self.outputs.shape.entry(&self.scraper.record_of(job, outcome, why));
        match self.outputs.write(entry).await {
            Err(Error::TooLarge(cause)) => warn!(url = shown_url(job), "no record is kept, since {cause}"),
            written => written?,
        }
        Ok(())
    }

    async fn refuse(&self, token: Token, cause: &str) -> Result<Verdict> {
        warn!("dead letter: a message is no task: {cause}");
        let attempt = FailedAttempt::now(&Failure::new(Reason::InvalidTask, cause), 0);
        self.crawl.store.note_failure(None, Some(token), &attempt).await?;
        self.stats.count(Outcome::Failed);
        Ok(Verdict::DeadLetter)
    }

    async fn defer(&self, job: &mut Job, until: Until) -> Result<Deferred> {
        let (route, wait) = match until {
            Until::Later(Duration::ZERO) => (Route::To(Queue::Ready(job.level)), Duration::ZERO),
            Until::Later(wait) => (Route::After { wait: wait_queue(wait), level: job.level }, wait),
            Until::Browser => (Route::To(Queue::Browser), Duration::MAX),
        };
        if !self.publisher.is_blocked() {
            tokio::select! {
                confirmed = self.publisher.publish(vec![Message { route, body: job.to_message().into() }]) => {
                    crash::point("deferred", &job.task.url);
                    if !matches!(confirmed, Err(Error::TooLarge(_))) {
                        return confirmed.map(|()| Deferred::Confirmed);
                    }
                }
                () = self.publisher.blocked() => {}
            }
        }
        job.stay_here();
        tokio::time::sleep(wait.min(Duration::from_secs(1))).await;
        Ok(Deferred::WaitedHere)
    }
}

/// A task that has sent nothing yet may as well be started by any other copy.
fn put_aside(job: &Job, lease: Option<Lease>, wait: Duration) -> Verdict {
    keep_lease(job, lease.filter(|_| job.has_sent || job.stamp.robots_hop.is_some()), wait)
}

/// The lease is kept for the copy that comes back, so that no other copy starts the task afresh meanwhile.
fn keep_lease(job: &Job, lease: Option<Lease>, wait: Duration) -> Verdict {
    if let Some(lease) = lease {
        lease.keep_for(job.next_token, wait, job.stamp.robots_hop.as_ref().map(|_| robots::origin(&job.target.url)));
    }
    Verdict::Defer(Until::Later(wait))
}

fn shown_url(job: &Job) -> String {
    printable(&without_password(&job.task.url)).into_owned()
}
