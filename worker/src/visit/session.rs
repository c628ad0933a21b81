//! No answer counts until the login's session is known to have outlived it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::BoxFuture;
use leveret_common::record::{Failure, Reason};
use leveret_fetch::{FetchError, Host, SessionId};
use url::Url;

use super::Visitor;
use crate::job::Job;
use crate::stop::Stop;

/// A task that has seen so many sessions end may be what ends them, and is tried with one of its own.
pub(super) const SUSPECT_AFTER: u32 = 2;
const MOST_LOST: u32 = 8;

struct Beside<'a>(&'a Visitor, &'a Job);

impl Host for Beside<'_> {
    fn turn<'a>(&'a self, url: &'a Url) -> BoxFuture<'a, Result<Box<dyn Send>, FetchError>> {
        Box::pin(async move {
            let slot = self.0.slot_beside(self.1, url).await.map_err(|stop| match stop {
                Stop::Fatal(error) => error.into(),
                _ => FetchError::LoggingIn,
            })?;
            if let Some(slot) = &slot {
                tokio::time::sleep_until(slot.start.into()).await;
            }
            Ok(Box::new(slot) as Box<dyn Send>)
        })
    }

    fn has_more_coming(&self, waiting: usize) -> bool {
        self.0.stats.held.load(Relaxed) > waiting as u64 && waiting < self.0.options.concurrency as usize
    }
}

impl Visitor {
    /// The job has given its slot back. If the session has ended, the job starts again, and uses no attempt.
    pub(crate) async fn confirm(&self, job: &mut Job, session: &SessionId) -> Result<(), Stop> {
        if self.fetcher.confirm(session, &Beside(self, job)).await? {
            return Ok(());
        }
        job.stamp.lost_sessions += 1;
        if job.stamp.lost_sessions >= MOST_LOST {
            let detail = format!(
                "the session ended each of the {MOST_LOST} times that it was fetched; another client may log in with the same account"
            );
            return Err(Stop::for_good(Failure::new(Reason::Login, detail)));
        }
        self.targets.settle(job, false).await?;
        job.start_again();
        Err(Stop::Wait(Duration::ZERO))
    }
}
