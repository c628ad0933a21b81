//! A look at the tasks that wait in the broker.

use anyhow::Result;
use leveret_common::broker::Queue;
use leveret_common::progress::Snapshot;
use leveret_common::{Crawl, intake};
use url::Url;

/// A pack holds a few thousand links.
const PACKS: u64 = 2;

pub(super) struct Waiting {
    pub url: Url,
    pub label: String,
    /// How many tasks it stands for.
    pub weight: f64,
}

pub(super) struct Sample {
    pub tasks: Vec<Waiting>,
    /// It holds every task that the broker did.
    pub is_whole: bool,
}

impl Sample {
    /// About `most` tasks, from the head of each queue in proportion to its length.
    pub(super) async fn take(crawl: &Crawl, Snapshot { survey, depths }: &Snapshot, most: u64) -> Result<Self> {
        let queued: u64 = depths.occupied().map(|(_, count)| count).sum();
        let share = |(queue, count): (Queue, u64)| (queue, count.min((count * most).div_ceil(queued)), count);
        let packs =
            (depths.packed.messages > 0).then_some((Queue::Packed, depths.packed.messages.min(PACKS), survey.packed));
        let mut sample = Self { tasks: Vec::new(), is_whole: queued <= most && depths.packed.messages <= PACKS };
        for (queue, wanted, count) in depths.occupied().map(share).chain(packs).collect::<Vec<_>>() {
            let head = intake::head_of(crawl, queue, wanted as usize).await?;
            let weight = if sample.is_whole { 1.0 } else { (count as f64 / head.len() as f64).max(1.0) };
            sample.tasks.extend(head.into_iter().map(|(task, url)| Waiting { url, label: task.label, weight }));
        }
        Ok(sample)
    }
}

pub(super) fn total<'a>(tasks: impl IntoIterator<Item = &'a Waiting>) -> u64 {
    tasks.into_iter().map(|task| task.weight).sum::<f64>().round() as u64
}
