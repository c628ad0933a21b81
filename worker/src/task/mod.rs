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

mod conclude;
mod tally;
mod work;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use leveret_common::broker::{Delivery, Message, Publisher, Queue, Route, wait_queue};
use leveret_common::record::{Failure, Reason};
use leveret_common::store::Lettered;
use leveret_common::task::{Task, TaskError};
use leveret_common::{Crawl, Error, Result, clock, crash};
use tokio_util::sync::CancellationToken;

use crate::control::Control;
use crate::job::{Arrival, Job};
use crate::links::{Backlog, Links};
use crate::memory::Memory;
use crate::options::WorkerOptions;
use crate::output::Outputs;
use crate::render::Renderer;
use crate::scrape::Scraper;
use crate::stats::Stats;
use crate::stop::Stop;
use crate::visit::Visitor;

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
            Ok((task, url)) => {
                Ok(Job::new(task, url, arrival, self.options.page.spec.order, &self.crawl.ignored_params))
            }
            Err(TaskError::Invalid(cause)) => Err((Box::new(Lettered::of_message(&message)), cause)),
            // Dropping the delivery leaves it in its queue, for a worker that can read it.
            Err(newer) => return Err(Error::Fatal(newer.to_string())),
        };
        drop(message);

        loop {
            let verdict = match &mut job {
                Ok(job) => self.attempt(job, halt).await?,
                Err((letter, cause)) => Box::pin(self.refuse(letter, cause)).await?,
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
            job.must_wait(clock::millis()).filter(|wait| wait.is_zero() || self.visitor.dropped(job).is_none())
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
        let mut lease = None;
        let worked = AssertUnwindSafe(self.work(job, claimed, &mut lease)).catch_unwind().await;
        let bug = || Failure::new(Reason::Crashed, "Leveret panicked on this task; the log has the cause");
        self.conclude(job, worked.unwrap_or_else(|_| Err(Stop::for_good(bug()))), lease).await
    }

    async fn defer(&self, job: &mut Job, until: Until) -> Result<Deferred> {
        let (route, wait) = match until {
            Until::Later(Duration::ZERO) => (Route::To(Queue::Ready(job.level)), Duration::ZERO),
            Until::Later(wait) => (Route::After { wait: wait_queue(wait), level: job.level }, wait),
            Until::Browser => (Route::To(Queue::Browser), Duration::MAX),
        };
        if !self.publisher.is_blocked() {
            tokio::select! {
                confirmed = self.publisher.publish(vec![Message::new(route, job.to_message())]) => {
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
