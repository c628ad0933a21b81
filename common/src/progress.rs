//! Decides whether a crawl has finished.

use std::time::{Duration, Instant};

use crate::broker::{Depth, Depths, Presence, Queue};
use crate::store::{Report, Survey};
use crate::task::Run;
use crate::{Crawl, Result, orders};

/// Workers report twice a second. One that takes much longer is dead or frozen, and may hold tasks.
pub const REPORT_TIME: Duration = Duration::from_secs(2);

pub const AWAITS_BEAT: &str =
    "a tick of `leveret beat` was cut short, and the run lacks some of its seeds; start `leveret beat` again";

#[derive(Clone, Debug, Default)]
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
        let mut survey = crawl.store.survey().await?;
        // A producer that Redis has not heard from may be one that alone cannot reach it.
        if survey.silent_producers > 0 || survey.lost {
            let present = Presence::count(&crawl.broker).await?;
            if present == 0 {
                crawl.store.forget_silent_producers().await?;
            }
            survey.producers = survey.producers.max(present);
        }
        Ok(Self { survey, depths: crawl.broker.depths().await? })
    }

    /// Tasks that have not ended. The ledger misses other clients' tasks, and the broker those between two queues.
    pub fn unfinished(&self) -> u64 {
        self.survey.total_open().max(self.depths.total_ready() + self.depths.total_waiting())
    }

    /// The queues are empty, and no worker holds anything.
    pub fn is_quiet(&self) -> bool {
        self.depths.occupied().next().is_none()
            && self.depths.packed.messages == 0
            && self.survey.workers.iter().all(|worker| worker.held == 0)
    }

    /// A consumer belongs to no worker that reports. It may be a frozen one that holds tasks; or it was on a node of
    /// a cluster that has died, and stays listed, with nothing, until that node is back.
    pub(crate) fn has_strangers(&self) -> bool {
        let consuming = self.survey.workers.iter().filter(|worker| worker.consuming).count();
        self.depths.ready.iter().chain([&self.depths.browser]).any(|depth| depth.consumers as usize > consuming)
            || self.depths.waits.iter().chain([&self.depths.packed]).any(|depth| depth.consumers > 0)
    }

    /// The queues that may only seem empty for want of a leader. One that counts anything has answered. While the
    /// ledger vouches for our own tasks, only the ready queues can hold others.
    pub(crate) fn unproven(&self, is_doubtful: bool) -> Vec<Queue> {
        let is_unproven = |(queue, depth): &(Queue, Depth)| {
            *depth == Depth::default() && (is_doubtful || matches!(queue, Queue::Ready(_)))
        };
        let ready = (0..).map(Queue::Ready).zip(self.depths.ready);
        let others = (0..)
            .map(Queue::Wait)
            .zip(self.depths.waits)
            .chain([(Queue::Packed, self.depths.packed), (Queue::Browser, self.depths.browser)]);
        ready.chain(others).filter(is_unproven).map(|(queue, _)| queue).collect()
    }

    /// Nothing has moved from this snapshot to `later`.
    fn agrees_with(&self, later: &Self) -> bool {
        let moves = |snapshot: &Self| {
            let received = snapshot.survey.workers.iter().filter(|worker| worker.received > 0);
            received.map(|worker| (worker.id.clone(), worker.received)).collect::<Vec<_>>()
        };
        let earlier = moves(self);
        later.is_quiet()
            && later.survey.producers + later.survey.open_ticks == 0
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
    if !first.is_quiet() || first.survey.producers + first.survey.open_ticks > 0 || !fresh_reports(crawl).await? {
        return Ok((first, Progress::Working));
    }
    let second = Snapshot::take(crawl).await?;
    let judged = judge(&first, &second);
    if judged == Some(Progress::Working) || !crawl.broker.confirm_empty(second.unproven(judged.is_none())).await? {
        return Ok((second, Progress::Working));
    }
    if let Some(progress) = judged {
        return Ok((second, progress));
    }
    let progress = wait_out_doubt(crawl, &second.survey).await?;
    Ok((Snapshot { survey: crawl.store.survey().await?, ..second }, progress))
}

/// What two snapshots say, of which the first was quiet. `None` if nothing is in sight, but a task may be out of it.
fn judge(first: &Snapshot, second: &Snapshot) -> Option<Progress> {
    let (is_open, strangers) = (second.survey.total_open() > 0, first.has_strangers() || second.has_strangers());
    if !first.agrees_with(second) || strangers && is_open && !second.survey.lost {
        Some(Progress::Working)
    } else {
        (!is_open && !second.survey.lost && !strangers).then_some(Progress::Finished)
    }
}

async fn wait_out_doubt(crawl: &Crawl, survey: &Survey) -> Result<Progress> {
    let left = crawl.store.doubt(survey.activity, crawl.settle_time).await?;
    if !left.is_zero() {
        return Ok(Progress::Doubtful(left));
    }
    if survey.lost {
        // Redis may have forgotten a tick that has more seeds to give.
        orders::restore(crawl).await?;
        if crawl.store.survey().await?.open_ticks > 0 {
            return Ok(Progress::Working);
        }
    }
    // A ledger that has lost data awaits tasks that were done long ago, so it cannot call any missing.
    let is_missing = !survey.lost && survey.total_open() > 0;
    Ok(if crawl.store.write_off(survey.activity, is_missing).await? { Progress::Finished } else { Progress::Working })
}

/// Waits until each worker has sent a report that it began after this call did.
async fn fresh_reports(crawl: &Crawl) -> Result<bool> {
    let (start, before) = (Instant::now(), crawl.store.survey().await?.workers);
    // The very next report may have been on its way already. A worker that has sent none has taken no task.
    let is_stale =
        |now: &Report| now.beat > 0 && before.iter().any(|then| then.id == now.id && now.beat < then.beat + 2);
    while crawl.store.survey().await?.workers.iter().any(is_stale) {
        if start.elapsed() > REPORT_TIME {
            return Ok(false);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    type Change = fn(&mut Snapshot);

    /// One worker has done ten tasks, and holds nothing.
    fn at_rest() -> Snapshot {
        let mut snapshot = Snapshot::default();
        snapshot.survey.workers.push(Report { id: "one".into(), consuming: true, received: 10, ..Report::default() });
        snapshot.depths.ready.iter_mut().for_each(|depth| depth.consumers = 1);
        snapshot
    }

    fn judge_after(change: Change) -> Option<Progress> {
        let mut second = at_rest();
        change(&mut second);
        judge(&at_rest(), &second)
    }

    #[test]
    fn a_crawl_at_rest_has_finished_even_if_its_workers_leave() {
        assert_eq!(judge_after(|_| ()), Some(Progress::Finished));
        assert_eq!(judge_after(|second| *second = Snapshot::default()), Some(Progress::Finished));
    }

    #[test]
    fn any_sign_of_life_between_the_snapshots_is_work() {
        let signs: [(&str, Change); 11] = [
            ("a pack of links", |second| second.depths.packed.messages = 1),
            ("a ready task", |second| second.depths.ready[7].messages = 1),
            ("a waiting task", |second| second.depths.waits[15].messages = 1),
            ("a held delivery", |second| second.survey.workers[0].held = 1),
            ("a delivery that came and went", |second| second.survey.workers[0].received += 1),
            ("a producer", |second| second.survey.producers = 1),
            ("a tick that Redis knows of again", |second| second.survey.open_ticks = 1),
            ("a claim or a verdict", |second| second.survey.activity += 1),
            ("a new dead letter", |second| second.depths.failed.messages += 1),
            ("a new run", |second| second.survey.run = Run(9)),
            ("a frozen worker with a task", |second| {
                (second.depths.ready[0].consumers, second.survey.open[0]) = (2, 1)
            }),
        ];
        for (sign, change) in signs {
            assert_eq!(judge_after(change), Some(Progress::Working), "{sign}");
        }
    }

    #[test]
    fn empty_queues_are_doubted_when_the_ledger_cannot_vouch_for_them() {
        let doubts: [(&str, Change); 3] = [
            ("a task between two queues, or purged", |second| second.survey.open[3] = 1),
            ("Redis lost data", |second| second.survey.lost = true),
            ("a consumer of no live worker", |second| second.depths.ready[0].consumers = 2),
        ];
        for (doubt, change) in doubts {
            assert_eq!(judge_after(change), None, "{doubt}");
        }
    }
}
