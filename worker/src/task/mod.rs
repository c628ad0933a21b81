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
use leveret_common::broker::{Delivery, Message, Queue, Route, wait_queue};
use leveret_common::record::{Failure, Outcome, Reason};
use leveret_common::store::FailedAttempt;
use leveret_common::task::{Task, TaskError, Token};
use leveret_common::text::{printable, without_password};
use leveret_common::{Error, Result, crash};
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use crate::job::Job;
use crate::visit::{self, Fetched, Step};
use crate::{policy, scrape};

use crate::gate::Lease;
use crate::process::Worker;

/// What becomes of a delivery.
enum Verdict {
    /// The task has ended, or this copy of it is not needed.
    Done,
    /// The task goes to the broker again: to a wait queue, or with no wait straight back.
    Defer(Duration),
    DeadLetter,
    /// Nothing was done, and another worker or a later moment should have it.
    HandBack,
}

/// Sees one delivery through. `halt` tells tasks that have not started to go back.
pub(crate) async fn live(
    worker: &Arc<Worker>,
    mut delivery: Delivery,
    serial: u64,
    halt: &CancellationToken,
) -> Result<()> {
    let body = std::mem::take(&mut delivery.body);
    let mut job = match Task::from_message(&body) {
        Ok((task, url)) => Ok(Job::new(worker, task, url, &body, serial, delivery.redelivered)),
        Err(TaskError::Invalid(cause)) => Err((Token::of_message(&body), cause)),
        // Dropping the delivery leaves it in its queue, for a worker that can read it.
        Err(newer) => return Err(Error::Fatal(newer.to_string())),
    };
    drop(body);
    loop {
        let verdict = match &mut job {
            Ok(job) => attempt(worker, job, halt).await?,
            Err((token, cause)) => Box::pin(refuse(worker, *token, cause)).await?,
        };
        match (verdict, &mut job) {
            (Verdict::Done, _) => delivery.ack(),
            (Verdict::DeadLetter, _) => delivery.dead_letter(),
            (Verdict::HandBack, _) | (Verdict::Defer(_), Err(_)) => delivery.hand_back(),
            (Verdict::Defer(wait), Ok(job)) => match Box::pin(defer(worker, job, wait)).await? {
                Deferred::Confirmed => delivery.ack(),
                Deferred::WaitedHere if halt.is_cancelled() => delivery.hand_back(),
                Deferred::WaitedHere => continue,
            },
        }
        return Ok(());
    }
}

async fn attempt(worker: &Arc<Worker>, job: &mut Job, halt: &CancellationToken) -> Result<Verdict> {
    if let Some(wait) = job.must_wait(worker.now()) {
        return Ok(Verdict::Defer(wait));
    }
    let first = tokio::select! {
        biased;
        () = halt.cancelled() => return Ok(Verdict::HandBack),
        first = visit::first_claim(worker, job) => first?,
    };
    // Most deliveries only wait, so the large state of a running task is kept apart.
    Box::pin(async {
        let mut lease = None;
        let step = AssertUnwindSafe(work(worker, job, first, &mut lease)).catch_unwind().await;
        let bug = || Failure::new(Reason::Crashed, "Leveret panicked on this task; the log has the cause");
        let step = step.unwrap_or_else(|_| Ok(Step::Failed(bug(), None)))?;
        conclude(worker, job, step, lease).await
    })
    .await
}

/// Fetches the page, then makes its record and its links safe.
async fn work(
    worker: &Arc<Worker>,
    job: &mut Job,
    first: visit::Claimed,
    lease: &mut Option<Lease>,
) -> Result<Step<()>> {
    let fetched: Fetched = match visit::visit(worker, job, first, lease).await?.split() {
        Ok(fetched) => fetched,
        Err(step) => return Ok(step),
    };
    crash::point("fetched", &job.task.url);
    scrape::keep(worker, job, fetched, lease).await
}

async fn conclude(worker: &Worker, job: &mut Job, step: Step<()>, lease: Option<Lease>) -> Result<Verdict> {
    let (outcome, verdict) = match step {
        Step::Reached(()) => (Outcome::Fetched, Verdict::Done),
        Step::Wait(wait) => {
            if let Some(lease) = lease.filter(|_| job.has_sent) {
                lease.keep_for(job.next_token, wait);
            }
            return Ok(Verdict::Defer(wait));
        }
        Step::HandBack => return Ok(Verdict::HandBack),
        Step::Duplicate => return Ok(Verdict::Done),
        // It may never have reached `failed_urls`.
        Step::FailedBefore if job.may_be_the_failed_copy() => return Ok(Verdict::DeadLetter),
        Step::FailedBefore => return Ok(Verdict::Done),
        Step::Skipped(why) => {
            worker.outputs.write(job.bare_record(worker, Outcome::Skipped, &why)).await?;
            (Outcome::Skipped, Verdict::Done)
        }
        Step::Failed(failure, retry) => {
            let attempt = FailedAttempt::now(&failure, job.attempts());
            let shown = printable(&without_password(&job.task.url)).into_owned();
            if let Some(wait) =
                retry.and_then(|at_least| policy::retry_delay(&worker.options, job.attempts(), at_least))
            {
                debug!(url = shown, attempt = job.attempts(), "will retry: {}", printable(&failure.to_string()));
                worker.crawl.store.note_failure(Some(job.stamp.id), None, &attempt).await?;
                worker.stats.retries.fetch_add(1, Relaxed);
                if let Some(lease) = lease {
                    lease.keep_for(job.next_token, wait);
                }
                job.retry_at(worker.now() + wait.as_millis() as u64);
                return Ok(Verdict::Defer(wait.max(Duration::from_secs(1))));
            }
            warn!(url = shown, attempts = job.attempts(), "dead letter: {}", printable(&failure.to_string()));
            worker.outputs.write(job.bare_record(worker, Outcome::Failed, &failure)).await?;
            worker.crawl.store.note_failure(Some(job.stamp.id), Some(job.stamp.token), &attempt).await?;
            crash::point("explained", &job.task.url);
            (Outcome::Failed, Verdict::DeadLetter)
        }
    };
    if let Some(lease) = lease {
        lease.settle(job.verdict(outcome)).await?;
    }
    crash::point("marked", &job.task.url);
    worker.stats.count(outcome);
    Ok(verdict)
}

async fn refuse(worker: &Worker, token: Token, cause: &str) -> Result<Verdict> {
    warn!("dead letter: a message is no task: {cause}");
    let attempt = FailedAttempt::now(&Failure::new(Reason::InvalidTask, cause), 0);
    worker.crawl.store.note_failure(None, Some(token), &attempt).await?;
    worker.stats.count(Outcome::Failed);
    Ok(Verdict::DeadLetter)
}

enum Deferred {
    Confirmed,
    /// The broker blocks publishing. A backlog that raised its alarm could never drain if tasks waited for that.
    WaitedHere,
}

async fn defer(worker: &Worker, job: &mut Job, wait: Duration) -> Result<Deferred> {
    if !worker.publisher.is_blocked() {
        let level = job.level;
        let route = if wait.is_zero() {
            Route::To(Queue::Ready(level))
        } else {
            Route::After { wait: wait_queue(wait), level }
        };
        tokio::select! {
            confirmed = worker.publisher.publish(vec![Message { route, body: job.to_message().into() }]) => {
                crash::point("deferred", &job.task.url);
                return confirmed.map(|()| Deferred::Confirmed);
            }
            () = worker.publisher.blocked() => {}
        }
    }
    job.stay_here();
    tokio::time::sleep(wait.min(Duration::from_secs(1))).await;
    Ok(Deferred::WaitedHere)
}
