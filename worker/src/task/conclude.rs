//! Writes down how an attempt has ended, and gives the verdict on its delivery.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use leveret_common::record::{Failure, Outcome, Reason};
use leveret_common::store::{FailedAttempt, Lettered};
use leveret_common::task::Token;
use leveret_common::text::{excerpt, printable};
use leveret_common::{Error, Result, clock, crash};
use tracing::{debug, warn};

use super::{Pipeline, Until, Verdict};
use crate::gate::Lease;
use crate::job::Job;
use crate::stop::{Retry, Stop};
use crate::{policy, warnings};

/// The wait of a task that this machine could not do.
const LOCAL_WAIT: Duration = Duration::from_secs(4);

impl Pipeline {
    /// Writes down how the attempt ended: first in the results, then in the ledger.
    pub(super) async fn conclude(
        &self,
        job: &mut Job,
        worked: Result<(), Stop>,
        lease: Option<Lease>,
    ) -> Result<Verdict> {
        let skipped_for = if let Err(Stop::Skipped(why)) = &worked { Some(why.reason) } else { None };
        if matches!(worked, Ok(()) | Err(Stop::NeedsBrowser | Stop::Failed(..)))
            || skipped_for.is_some_and(|why| why != Reason::Duplicate)
        {
            self.visitor.targets.settle(job, worked.is_ok()).await?;
        }
        let (outcome, verdict) = match worked {
            Ok(()) => (Outcome::Fetched, Verdict::Done),
            Err(Stop::Fatal(error)) => return Err(error),
            Err(Stop::Wait(wait)) => return Ok(self.put_aside(job, lease, wait)),
            Err(Stop::Local(cause)) => {
                warnings::now_and_then(&format!("{cause}; tasks wait, and use up no attempt"));
                self.stats.note_obstacle(cause);
                return Ok(self.put_aside(job, lease, LOCAL_WAIT));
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
                Box::pin(self.write_bare(job, Outcome::Skipped, &why)).await?;
                self.visitor.targets.settle(job, true).await?;
                (Outcome::Skipped, Verdict::Done)
            }
            Err(Stop::Failed(failure, retry)) => match Box::pin(self.fail(job, &failure, retry)).await? {
                Some(wait) => return Ok(self.keep_lease(job, lease, wait.max(Duration::from_secs(1)))),
                None => (Outcome::Failed, Verdict::DeadLetter),
            },
        };
        if let Some(lease) = lease {
            lease.settle(job.verdict(outcome, skipped_for)).await?;
        }
        crash::point("marked", &job.task.url);
        self.stats.count(outcome);
        self.stats.run.tally("skip:robots", (skipped_for == Some(Reason::Robots)).into());
        Ok(verdict)
    }

    /// Stores why the attempt failed. Returns the wait before the next, if there is to be one.
    async fn fail(&self, job: &mut Job, failure: &Failure, retry: Retry) -> Result<Option<Duration>> {
        let (attempt, why) =
            (FailedAttempt::now(failure, job.attempts()), printable(&failure.to_string()).into_owned());
        let nothing_succeeds = self.stats.note_error(format!("{why} ({})", excerpt(&job.logged_url())));
        if let Some(wait) = policy::retry_delay(&self.options, failure.reason, retry, job) {
            if nothing_succeeds {
                warnings::now_and_then(&format!("{}: {why}; it will be tried again", job.logged_url()));
            }
            debug!(url = job.logged_url(), attempt = job.attempts(), "will retry: {why}");
            self.crawl.store.note_failure(Some(job.stamp.id), None, &attempt).await?;
            self.stats.retries.fetch_add(1, Relaxed);
            job.retry_at(clock::millis() + wait.as_millis() as u64);
            return Ok(Some(wait));
        }
        warn!(url = job.logged_url(), attempts = job.attempts(), "dead letter: {why}");
        if !job.has_record {
            self.write_bare(job, Outcome::Failed, failure).await?;
        }
        self.crawl.store.note_failure(Some(job.stamp.id), Some((job.stamp.token, job.letter())), &attempt).await?;
        crash::point("explained", &job.task.url);
        Ok(None)
    }

    async fn write_bare(&self, job: &Job, outcome: Outcome, why: &Failure) -> Result<()> {
        let entry = self.outputs.shape.entry(&self.scraper.record_of(job, outcome, why));
        match self.outputs.write(entry).await {
            Err(Error::TooLarge(cause)) => warn!(url = job.logged_url(), "no record is kept, since {cause}"),
            written => written?,
        }
        Ok(())
    }

    pub(super) async fn refuse(&self, letter: &(Token, Lettered), cause: &str) -> Result<Verdict> {
        warn!("dead letter: a message is no task: {cause}");
        let attempt = FailedAttempt::now(&Failure::new(Reason::InvalidTask, cause), 0);
        self.crawl.store.note_failure(None, Some(letter.clone()), &attempt).await?;
        self.stats.count(Outcome::Failed);
        Ok(Verdict::DeadLetter)
    }

    /// A task that has sent nothing yet may as well be started by any other copy.
    fn put_aside(&self, job: &Job, lease: Option<Lease>, wait: Duration) -> Verdict {
        self.keep_lease(job, lease.filter(|_| job.has_sent || job.stamp.robots_hop.is_some()), wait)
    }

    /// The lease is kept for the copy that comes back, so that no other copy starts the task afresh meanwhile.
    fn keep_lease(&self, job: &Job, lease: Option<Lease>, wait: Duration) -> Verdict {
        if let Some(lease) = lease {
            lease.keep_for(job.next_token, wait, job.stamp.robots_hop.as_ref().map(|_| self.visitor.robots_key(job)));
        }
        Verdict::Defer(Until::Later(wait))
    }
}
