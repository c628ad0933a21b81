//! Calls parked tasks back from the long wait queues, after their hosts' plans have changed.

use std::time::Duration;

use leveret_common::Result;
use leveret_common::broker::{Broker, Delivery, Message, Publisher, Queue, Route, Subscription, WAITS, wait_queue};
use leveret_common::retry::{Patience, Service, patiently};
use leveret_common::store::Recall;
use leveret_common::task::{Task, host_of};
use leveret_common::text::counted;
use tracing::info;
use url::Url;

use crate::spec::Order;

/// Tasks in shorter queues are about to come back anyway.
const SHORTEST: Duration = Duration::from_secs(4);
/// A task that was told to park just before the change may still be on its way to its queue.
const PARKING_TIME: Duration = Duration::from_secs(1);
const LONGEST_SILENCE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub(super) struct Recaller {
    pub broker: Broker,
    pub publisher: Publisher,
    pub order: Order,
}

impl Recaller {
    pub(super) async fn run(self, recall: Recall) -> Result<()> {
        tokio::time::sleep(PARKING_TIME).await;
        // Tasks that park again join the back of these queues, and are not among those counted now.
        let (depths, mut called) = (self.broker.depths().await?, 0);
        let queues = (wait_queue(SHORTEST)..WAITS).map(|power| (power, depths.waits[usize::from(power)].messages));
        for (power, count) in queues.filter(|(_, count)| *count > 0) {
            let sift = || self.sift(Queue::Wait(power), count as usize, &recall);
            called += patiently(Service::Broker, Patience::Forever, sift).await?;
        }
        if called > 0 {
            info!("called back {}, because a host's limits or state changed", counted(called, "waiting task"));
        }
        Ok(())
    }

    /// Returns how many it called back. The tasks of other hosts keep their places and their times.
    async fn sift(&self, queue: Queue, mut unseen: usize, recall: &Recall) -> Result<u64> {
        let (mut subscription, mut called) = (Subscription::open(&self.broker, "recall").await?, 0);
        while unseen > 0 {
            let held = subscription.look(queue, unseen, LONGEST_SILENCE).await?;
            unseen = if held.is_empty() { 0 } else { unseen.saturating_sub(held.len()) };
            let with_message = |mut delivery: Delivery| {
                let route = Route::To(Queue::Ready(self.level_if_covered(&delivery.body, recall)?));
                Some((Message::new(route, std::mem::take(&mut delivery.body)), delivery))
            };
            let (messages, deliveries): (Vec<_>, Vec<_>) = held.into_iter().filter_map(with_message).unzip();
            called += messages.len() as u64;
            self.publisher.publish(messages).await?;
            deliveries.into_iter().for_each(Delivery::ack);
        }
        subscription.close().await.map(|()| called)
    }

    fn level_if_covered(&self, message: &[u8], recall: &Recall) -> Option<u8> {
        let (task, url) = Task::from_message(message).ok()?;
        let stamp = task.stamp.as_ref();
        let hop = stamp.and_then(|stamp| stamp.robots_hop.as_ref().map(|robots| &robots.hop).or(stamp.hop.as_deref()));
        let next = hop.and_then(|hop| Url::parse(&hop.url).ok());
        let is_covered = next.iter().chain([&url]).any(|url| recall.covers(host_of(url)));
        is_covered.then(|| self.order.level(task.priority, stamp.map_or(0, |stamp| stamp.depth)))
    }
}
