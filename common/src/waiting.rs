//! Looks at the tasks that wait. Each look into a queue counts against a policy's delivery limit, so this reads the
//! sample in Redis. Only tasks that Redis knows nothing of are looked at in the broker, and only once.

use std::time::Duration;

use url::Url;

use crate::broker::{LOOK_STEP, Queue, Subscription};
use crate::pack::unpack;
use crate::progress::Snapshot;
pub use crate::store::Sampled;
use crate::task::Task;
use crate::{Crawl, Result};

/// So many open tasks are all in the sample. Beyond that, a task's chance falls as the backlog grows.
const ALL_SAMPLED: u64 = 5000;
/// A pack holds a few thousand links.
const PACKS: u64 = 2;
/// Workers may take the tasks that a look was waiting for.
const PEEK_TIME: Duration = Duration::from_secs(3);

pub struct Sample {
    /// In the order in which they come up.
    pub tasks: Vec<Sampled>,
    /// It holds every task that waits.
    pub is_whole: bool,
}

/// How many tasks one stands for that joins so many `open` ones, if it is picked for the sample.
pub(crate) fn pick(open: u64) -> Option<u64> {
    let weight = open / ALL_SAMPLED + 1;
    (fastrand::u64(..weight) == 0).then_some(weight)
}

pub async fn sample(crawl: &Crawl, snapshot: &Snapshot) -> Result<Sample> {
    let Snapshot { survey, depths } = snapshot;
    let (mut tasks, count) =
        (crawl.store.sample().await?, depths.total_ready() + depths.total_waiting() + survey.packed);
    let known = |tasks: &[Sampled]| tasks.iter().map(|task| task.weight).sum::<u64>();
    let held: u64 = survey.workers.iter().map(|worker| worker.held).sum();
    if 4 * count > 5 * (known(&tasks) + held)
        && crawl.store.is_first_to_look(&format!("{} {count}", survey.activity)).await?
    {
        look(crawl, snapshot).await?;
        tasks = crawl.store.sample().await?;
    }
    // What the ledger still awaits after a purge is in no queue.
    tasks.retain(|_| count + held > 0);
    tasks.sort_unstable_by_key(|task| (std::cmp::Reverse(task.level), task.place));
    Ok(Sample { is_whole: known(&tasks) == tasks.len() as u64 && known(&tasks) + held >= count, tasks })
}

/// Makes the sample anew, from the head of each queue in proportion to its length.
async fn look(crawl: &Crawl, Snapshot { survey, depths }: &Snapshot) -> Result<()> {
    let queued: u64 = depths.occupied().map(|(_, count)| count).sum();
    let share = |(queue, count): (Queue, u64)| (queue, count.min((count * ALL_SAMPLED).div_ceil(queued)), count);
    let packs =
        (depths.packed.messages > 0).then_some((Queue::Packed, depths.packed.messages.min(PACKS), survey.packed));
    let mut sample = Vec::new();
    for (queue, wanted, count) in depths.occupied().map(share).chain(packs).collect::<Vec<_>>() {
        let head = head_of(crawl, queue, wanted as usize).await?;
        let (seen, count) = (head.len() as u64, count.max(head.len() as u64));
        for ((task, url), index) in head.into_iter().zip(0..) {
            let key = task
                .stamp
                .as_ref()
                .map_or_else(|| crawl.fingerprint(&task, &url), |stamp| stamp.ledger_key(task.force));
            let level = if let Queue::Ready(level) = queue { level } else { task.priority.unwrap_or(0) };
            sample.push((key.into(), Sampled::new(&task, level, (count + index) / seen, sample.len() as u64)));
        }
    }
    crawl.store.replace_sample(&sample).await
}

/// Copies of the tasks in the first `wanted` messages of a queue. They stay where they are.
pub(crate) async fn head_of(crawl: &Crawl, queue: Queue, wanted: usize) -> Result<Vec<(Task, Url)>> {
    let (mut subscription, mut tasks, mut seen) = (Subscription::open(&crawl.broker, "look").await?, Vec::new(), 0);
    while seen < wanted {
        let held = subscription.look(queue, wanted - seen, PEEK_TIME).await?;
        seen = if held.len() < (wanted - seen).min(LOOK_STEP) { wanted } else { seen + held.len() };
        for delivery in held {
            match queue {
                Queue::Packed => tasks.extend(unpack(&delivery.body).unwrap_or_default()),
                _ => tasks.extend(Task::from_message(&delivery.body)),
            }
        }
    }
    subscription.close().await.map(|()| tasks)
}
