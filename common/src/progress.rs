//! Decides whether a crawl has finished.

use std::time::{Duration, Instant};

use tracing::warn;

use crate::broker::Depths;
use crate::store::{Report, Survey};
use crate::task::Run;
use crate::text::counted;
use crate::{Crawl, Result};

/// Workers report twice a second. One that takes much longer is dead or frozen, and may hold tasks.
pub const REPORT_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub survey: Survey,
    pub depths: Depths,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// No task has ever entered.
    Unseeded,
    Working,
    /// Nothing is in sight, but the ledger cannot vouch for that. If it stays so for this long, it has finished.
    Doubtful(Duration),
    Finished,
}

impl Snapshot {
    pub async fn take(crawl: &Crawl) -> Result<Self> {
        Ok(Self { survey: crawl.store.survey().await?, depths: crawl.broker.depths().await? })
    }

    /// Tasks that have not ended. The ledger misses other clients' tasks, and the broker those between two queues.
    pub fn unfinished(&self) -> u64 {
        self.survey.total_open().max(self.depths.total_ready() + self.depths.total_waiting())
    }

    /// The queues are empty, and no worker holds anything.
    pub fn is_quiet(&self) -> bool {
        self.depths.occupied().next().is_none() && self.survey.workers.iter().all(|worker| worker.held == 0)
    }

    /// A consumer belongs to no worker that reports. It may be a frozen one that holds tasks; or it was on a node of
    /// a cluster that has died, and stays listed, with nothing, until that node is back.
    fn has_strangers(&self) -> bool {
        let consuming = self.survey.workers.iter().filter(|worker| worker.consuming).count();
        self.depths.ready.iter().any(|depth| depth.consumers as usize > consuming)
            || self.depths.waits.iter().any(|depth| depth.consumers > 0)
    }

    /// Nothing has moved from this snapshot to `later`.
    fn agrees_with(&self, later: &Self) -> bool {
        let moves = |snapshot: &Self| {
            let received = snapshot.survey.workers.iter().filter(|worker| worker.received > 0);
            received.map(|worker| (worker.id.clone(), worker.received)).collect::<Vec<_>>()
        };
        let earlier = moves(self);
        later.is_quiet()
            && later.survey.producers == 0
            && (later.survey.run, later.survey.activity) == (self.survey.run, self.survey.activity)
            && later.depths.failed.messages <= self.depths.failed.messages
            && moves(later).iter().all(|worker| earlier.contains(worker))
    }
}

/// Takes a snapshot and, if that shows nothing to do, a second one after every worker has reported again.
pub async fn look(crawl: &Crawl) -> Result<(Snapshot, Progress)> {
    let first = Snapshot::take(crawl).await?;
    if first.is_quiet() && first.survey.run == Run::default() {
        return Ok((first, Progress::Unseeded));
    }
    if !first.is_quiet() || first.survey.producers > 0 || !fresh_reports(crawl).await? {
        return Ok((first, Progress::Working));
    }
    let second = Snapshot::take(crawl).await?;
    let (is_open, strangers) = (second.survey.total_open() > 0, first.has_strangers() || second.has_strangers());
    let progress = if !first.agrees_with(&second) || strangers && is_open && !second.survey.lost {
        Progress::Working
    } else if !is_open && !second.survey.lost && !strangers {
        Progress::Finished
    } else {
        match crawl.store.doubt(second.survey.activity, crawl.settle_time).await? {
            Duration::ZERO => {
                if let (false, open @ 1..) = (second.survey.lost, second.survey.total_open()) {
                    warn!(
                        "{} left the queues without being done, as in a purge; `enqueue --force` or --fresh queues such URLs again",
                        counted(open, "task")
                    );
                }
                Progress::Finished
            }
            left => Progress::Doubtful(left),
        }
    };
    Ok((second, progress))
}

/// Waits until each worker has sent a report that it began after this call did.
async fn fresh_reports(crawl: &Crawl) -> Result<bool> {
    let (start, before) = (Instant::now(), crawl.store.survey().await?.workers);
    // The very next report may have been on its way already.
    let is_stale = |now: &Report| before.iter().any(|then| then.id == now.id && now.beat < then.beat + 2);
    while crawl.store.survey().await?.workers.iter().any(is_stale) {
        if start.elapsed() > REPORT_TIME {
            return Ok(false);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(true)
}
