//! The queues of a crawl: their names, their arguments, and which one a task waits in.

use std::time::{Duration, Instant};

use lapin::ExchangeKind;
use lapin::options::{BasicNackOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use tokio::time::timeout;

use super::link::Link;
use crate::task::MAX_PRIORITY;
use crate::{Error, Result};

/// A marker exchange names it. A later version must also declare every marker from 2 up to its own.
const TOPOLOGY_FORMAT: u32 = 1;
/// The wait queues hold a task for 1 s, 2 s, 4 s … about nine hours.
pub const WAITS: u8 = 16;
/// A quorum queue younger than this can vanish in a broker crash, with messages that were confirmed.
const AGE_OF_SAFETY: Duration = Duration::from_secs(2);
/// A quorum queue that is too busy to count its messages in this time is reported as empty, so it is asked again.
const COUNT_TIME: Duration = Duration::from_millis(250);
const LEADER_TIME: Duration = Duration::from_secs(5);
const MOST_COUNTS: usize = 40;
/// Brokers disagree on how to say "no limit", and every look at a queue counts as a delivery.
const DELIVERY_LIMIT: i64 = 2_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// The tasks of one priority.
    Ready(u8),
    /// Holds a task for two to this power, in seconds.
    Wait(u8),
    /// Links that wait, many to a message, until the backlog has room for them.
    Packed,
    /// Tasks that a worker without a browser has left to one that has.
    Browser,
    Failed,
    Results,
    /// One message, with a copy of the operator's orders.
    Orders,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    To(Queue),
    /// Through a wait queue, and then to the ready queue of `level`.
    After {
        wait: u8,
        level: u8,
    },
}

/// The longest wait queue that is no longer than `wait`, or else the shortest.
pub fn wait_queue(wait: Duration) -> u8 {
    wait.as_secs().max(1).ilog2().min(u32::from(WAITS) - 1) as u8
}

impl Queue {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        [Self::Failed, Self::Orders, Self::Packed, Self::Browser]
            .into_iter()
            .chain((0..=MAX_PRIORITY).map(Self::Ready))
            .chain((0..WAITS).map(Self::Wait))
    }

    pub(super) fn name(self, prefix: &str) -> String {
        match self {
            Self::Ready(0) => format!("{prefix}url_tasks"),
            Self::Ready(level) => format!("{prefix}url_tasks.p{level}"),
            Self::Wait(power) => format!("{prefix}url_tasks.wait.{}s", 1u32 << power),
            Self::Packed => format!("{prefix}url_tasks.packed"),
            Self::Browser => format!("{prefix}url_tasks.browser"),
            Self::Orders => format!("{prefix}url_tasks.orders"),
            Self::Failed => format!("{prefix}failed_urls"),
            Self::Results => format!("{prefix}url_results"),
        }
    }

    pub(super) fn arguments(self, prefix: &str) -> FieldTable {
        let text = |text: &str| AMQPValue::LongString(text.into());
        let mut arguments = vec![("x-queue-type", text("quorum")), ("x-delivery-limit", DELIVERY_LIMIT.into())];
        match self {
            Self::Ready(_) | Self::Browser => {
                arguments.push(("x-dead-letter-routing-key", text(&Self::Failed.name(prefix))))
            }
            Self::Wait(power) => arguments.push(("x-message-ttl", (1000i64 << power).into())),
            Self::Packed => arguments.push(("x-overflow", text("reject-publish"))),
            Self::Failed | Self::Results | Self::Orders => {}
        }
        if matches!(self, Self::Ready(_) | Self::Browser | Self::Wait(_)) {
            arguments.push(("x-dead-letter-exchange", text("")));
            arguments.push(("x-dead-letter-strategy", text("at-least-once")));
            arguments.push(("x-overflow", text("reject-publish")));
        }
        let mut table = FieldTable::default();
        for (key, value) in arguments {
            table.insert(key.into(), value);
        }
        table
    }
}

impl Route {
    /// The queue that a message gets to first.
    pub(super) fn queue(self) -> Queue {
        match self {
            Self::To(queue) => queue,
            Self::After { wait, .. } => Queue::Wait(wait),
        }
    }

    /// The exchange and the routing key. A wait queue's fanout exchange keeps the key for the way back.
    pub(super) fn address(self, prefix: &str) -> (String, String) {
        match self {
            Self::To(queue) => (String::new(), queue.name(prefix)),
            Self::After { wait, level } => (Queue::Wait(wait).name(prefix), Queue::Ready(level).name(prefix)),
        }
    }
}

/// Messages that a consumer holds unacked are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Depth {
    pub messages: u64,
    pub consumers: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Depths {
    pub ready: [Depth; MAX_PRIORITY as usize + 1],
    pub waits: [Depth; WAITS as usize],
    pub packed: Depth,
    pub browser: Depth,
    pub failed: Depth,
}

impl Depths {
    pub fn total_ready(&self) -> u64 {
        self.ready.iter().chain([&self.browser]).map(|depth| depth.messages).sum()
    }

    pub fn total_waiting(&self) -> u64 {
        self.waits.iter().map(|depth| depth.messages).sum()
    }

    /// The queues that hold tasks, in the order in which those come up.
    pub fn occupied(&self) -> impl Iterator<Item = (Queue, u64)> {
        let ready = (0..=MAX_PRIORITY).rev().map(|level| (Queue::Ready(level), self.ready[usize::from(level)]));
        let waits = (0..WAITS).map(|power| (Queue::Wait(power), self.waits[usize::from(power)]));
        ready
            .chain([(Queue::Browser, self.browser)])
            .chain(waits)
            .map(|(queue, depth)| (queue, depth.messages))
            .filter(|(_, messages)| *messages > 0)
    }
}

pub(super) async fn depth(link: &mut Link, name: &str) -> Result<Option<Depth>> {
    let (channel, passive) = (link.channel.clone(), QueueDeclareOptions { passive: true, ..Default::default() });
    let mut depth = None;
    for _ in 0..MOST_COUNTS {
        let start = Instant::now();
        let queue = link.probe(channel.queue_declare(name, passive, FieldTable::default())).await?;
        let took = start.elapsed();
        depth = queue.map(|queue| Depth { messages: queue.message_count().into(), consumers: queue.consumer_count() });
        if took < COUNT_TIME + link.round_trip / 2
            || depth.is_none_or(|depth| depth.messages > 0 || depth.consumers > 0)
        {
            break;
        }
    }
    Ok(depth)
}

pub(super) async fn depths(link: &mut Link, prefix: &str) -> Result<Depths> {
    refuse_newer(link, prefix).await?;
    let mut depths = Depths::default();
    for queue in Queue::all().filter(|queue| *queue != Queue::Orders) {
        let depth = depth(link, &queue.name(prefix)).await?.unwrap_or_default();
        match queue {
            Queue::Ready(level) => depths.ready[usize::from(level)] = depth,
            Queue::Wait(power) => depths.waits[usize::from(power)] = depth,
            Queue::Packed => depths.packed = depth,
            Queue::Browser => depths.browser = depth,
            Queue::Failed => depths.failed = depth,
            Queue::Results | Queue::Orders => {}
        }
    }
    Ok(depths)
}

/// Whether `queues` are really empty. One that has no leader counts its messages as none, and only fails to answer a get.
pub(super) async fn confirm_empty(link: &mut Link, prefix: &str, queues: Vec<Queue>) -> Result<bool> {
    for name in queues.into_iter().map(|queue| queue.name(prefix)) {
        let channel = link.channel.clone();
        match timeout(LEADER_TIME, link.probe(channel.basic_get(&name, Default::default()))).await {
            Ok(Ok(Some(Some(message)))) => {
                let back = BasicNackOptions { multiple: false, requeue: true };
                return link.node.call(channel.basic_nack(message.delivery_tag, back)).await.map(|()| false);
            }
            Ok(Ok(_)) => {}
            Ok(Err(fatal @ Error::Fatal(_))) => return Err(fatal),
            Ok(Err(_)) | Err(_) => {
                let cause = format!("`{name}` {}", super::NO_LEADER);
                return Err(link.node.away(cause));
            }
        }
    }
    Ok(true)
}

fn marker(prefix: &str, format: u32) -> String {
    format!("{prefix}url_tasks.topology.v{format}")
}

async fn has_exchange(link: &mut Link, name: &str) -> Result<bool> {
    let (channel, passive) = (link.channel.clone(), ExchangeDeclareOptions { passive: true, ..Default::default() });
    let declare = channel.exchange_declare(name, ExchangeKind::Fanout, passive, FieldTable::default());
    Ok(link.probe(declare).await?.is_some())
}

async fn refuse_newer(link: &mut Link, prefix: &str) -> Result<()> {
    // The broker logs each miss as an error, so a connection asks only once.
    if !std::mem::replace(&mut link.version_checked, true)
        && has_exchange(link, &marker(prefix, TOPOLOGY_FORMAT + 1)).await?
    {
        return Err(Error::Fatal(
            "a newer Leveret made this crawl's queues, and they were left untouched; upgrade Leveret".to_owned(),
        ));
    }
    Ok(())
}

async fn declare_exchange(link: &Link, name: &str) -> Result<()> {
    let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
    link.node
        .declare(name, link.channel.exchange_declare(name, ExchangeKind::Fanout, durable, Default::default()))
        .await
}

async fn declare_queue(link: &Link, queue: Queue, prefix: &str) -> Result<()> {
    let (name, durable) = (queue.name(prefix), QueueDeclareOptions { durable: true, ..Default::default() });
    link.node.declare(&name, link.channel.queue_declare(&name, durable, queue.arguments(prefix))).await?;
    if let Queue::Wait(_) = queue {
        declare_exchange(link, &name).await?;
        link.node.call(link.channel.queue_bind(&name, &name, "", Default::default(), Default::default())).await?;
    }
    Ok(())
}

/// Checks the arguments of the queues that exist, before anything is changed, and returns the others.
async fn missing(link: &mut Link, prefix: &str, queues: Vec<Queue>) -> Result<Vec<Queue>> {
    refuse_newer(link, prefix).await?;
    let mut missing = Vec::new();
    for queue in queues {
        match depth(link, &queue.name(prefix)).await? {
            Some(_) => declare_queue(link, queue, prefix).await?,
            None => missing.push(queue),
        }
    }
    Ok(missing)
}

/// Declares, waits until the new queues are safe, then sets `marker`. Whoever finds the marker need not wait.
async fn ensure(link: &mut Link, prefix: &str, queues: Vec<Queue>, marker: &str) -> Result<()> {
    let missing = missing(link, prefix, queues).await?;
    if missing.is_empty() && has_exchange(link, marker).await? {
        return Ok(());
    }
    link.node.call(link.channel.exchange_delete(marker, Default::default())).await?;
    for queue in missing {
        declare_queue(link, queue, prefix).await?;
    }
    tokio::time::sleep(AGE_OF_SAFETY).await;
    declare_exchange(link, marker).await
}

pub(super) async fn declare(link: &mut Link, prefix: &str) -> Result<()> {
    ensure(link, prefix, Queue::all().collect(), &marker(prefix, TOPOLOGY_FORMAT)).await
}

pub(super) async fn declare_results(link: &mut Link, prefix: &str) -> Result<()> {
    ensure(link, prefix, vec![Queue::Results], &format!("{prefix}url_results.topology.v{TOPOLOGY_FORMAT}")).await
}

pub(super) async fn check(link: &mut Link, prefix: &str) -> Result<()> {
    missing(link, prefix, Queue::all().collect()).await.map(drop)
}

pub(super) async fn erase(link: &mut Link, prefix: &str) -> Result<()> {
    link.node.call(link.channel.exchange_delete(&marker(prefix, TOPOLOGY_FORMAT), Default::default())).await?;
    for queue in Queue::all().collect::<Vec<_>>().into_iter().rev() {
        let name = queue.name(prefix);
        link.node.call(link.channel.queue_delete(&name, Default::default())).await?;
        if let Queue::Wait(_) = queue {
            link.node.call(link.channel.exchange_delete(&name, Default::default())).await?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_wait_is_never_overslept_and_takes_few_trips(seconds in 1u64..65_536) {
            let (mut left, mut trips) = (seconds, 0);
            while left > 0 {
                let parked = 1u64 << wait_queue(Duration::from_secs(left));
                prop_assert!(parked <= left && left < parked * 2);
                (left, trips) = (left - parked, trips + 1);
            }
            prop_assert!(trips <= WAITS);
        }

        #[test]
        fn every_wait_has_a_queue(millis in prop_oneof![0u64..2000, any::<u64>()]) {
            let queue = Queue::Wait(wait_queue(Duration::from_millis(millis)));
            prop_assert!(Queue::all().any(|declared| declared == queue));
        }
    }
}
