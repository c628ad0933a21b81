//! A page is crawled once however it is reached, so a task that is led to another URL must first claim that.

use std::time::{Duration, Instant};

use leveret_common::Crawl;
use leveret_common::record::{Failure, Reason};
use leveret_common::store::{Onward, TargetClaim};
use leveret_common::task::{Task, host_of};
use leveret_common::text::without_user;
use url::Url;

use crate::job::Job;
use crate::stop::Stop;

/// After so many waits of a second for another task's answer, a task rather fetches the page again.
const MOST_WAITS: u32 = 30;
/// After so many for a task that may be far back in the queue, one task goes and looks on behalf of all.
const WAITS_FOR_QUEUED: u32 = 5;
/// A page's links take milliseconds to land. If one is to the target, that task should be the one to fetch it.
const EARLY_FOR: Duration = Duration::from_secs(2);

pub(crate) struct Targets {
    /// `None` where no page adds a task, so that every task is a seed.
    pub crawl: Option<Crawl>,
}

impl Targets {
    /// Ends the job's reservations. Only once its record is safe do those URLs count as `fetched`.
    pub(crate) async fn settle(&self, job: &mut Job, fetched: bool) -> leveret_common::Result<()> {
        let urls: Vec<Url> = job.target.hop.reserved.drain(..).filter_map(|url| url.parse().ok()).collect();
        let Some(crawl) = self.crawl.as_ref().filter(|_| !urls.is_empty()) else { return Ok(()) };
        let targets: Vec<_> =
            urls.iter().map(|url| (crawl.fingerprint(&Task::default(), url).into(), host_of(url))).collect();
        let task = job.stamp.ledger_key(job.task.force).into();
        Box::pin(crawl.store.settle_targets(task, job.stamp.depth, &targets, fetched)).await
    }

    /// `to` is the job's target, or what its page calls its canonical URL. After a move that `may_return`, the job
    /// waits to hear whether `to` is a page, or a check that sends each visitor back.
    pub(crate) async fn claim(&self, job: &mut Job, from: &Url, to: &Url, may_return: bool) -> Result<(), Stop> {
        let waits = std::mem::take(&mut job.target.hop.waits);
        let is_apart = job.is_route() || job.task.options.key.is_some();
        let Some(crawl) = self.crawl.as_ref().filter(|_| job.target.method(&job.task) == "GET" && !is_apart) else {
            return Ok(());
        };
        let key = |url: &Url| crawl.fingerprint(&Task::default(), url).into();
        let task = job.stamp.ledger_key(job.task.force).into();
        let (from, target) = (key(from), key(to));
        // A seed carries the user's own meta, and so always gets its own record.
        let is_link = job.stamp.depth > 0 && !job.task.force;
        let parent = job.stamp.parent.as_deref().and_then(|parent| Url::parse(parent).ok());
        let (parent, mut onward, start) = (parent.as_ref().map(key), Onward::Early, Instant::now());
        while onward == Onward::Early && from != target {
            tokio::time::sleep(start.elapsed().min(EARLY_FOR / 10)).await;
            let parent = parent.filter(|_| start.elapsed() < EARLY_FOR);
            let (depth, insists) = (job.stamp.depth, waits >= WAITS_FOR_QUEUED);
            onward = crawl.store.claim_target(&TargetClaim { task, depth, parent, from, to: target, insists }).await?;
        }
        match onward {
            Onward::Reserved => {
                job.target.hop.reserved.push(to.to_string());
                Ok(())
            }
            Onward::Awaited if is_link && waits < MOST_WAITS => {
                job.target.hop.waits = waits + 1;
                Err(Stop::Wait(Duration::from_secs(1)))
            }
            Onward::Undecided if is_link && may_return && waits < MOST_WAITS => {
                job.target.hop.waits = waits + 1;
                Err(Stop::Wait(Duration::from_secs(1)))
            }
            Onward::Undecided if may_return => Ok(()),
            Onward::Taken | Onward::Undecided if is_link => {
                let detail = format!("it leads to {}, which another task has", without_user(to.as_str()));
                Err(Stop::Skipped(Failure::new(Reason::Duplicate, detail)))
            }
            _ => Ok(()),
        }
    }
}
