//! Calls parked tasks back from the long wait queues, after their hosts' plans have changed.

use std::time::Duration;

use leveret_common::Result;
use leveret_common::broker::{Broker, Message, Publisher, Queue, Route, Subscription, WAITS, wait_queue};
use leveret_common::retry::{Patience, Service, patiently};
use leveret_common::task::Task;
use leveret_common::text::counted;
use tracing::info;

use crate::options::Order;

/// Tasks in shorter queues are about to come back anyway.
const SHORTEST: Duration = Duration::from_secs(4);
/// A task that was told to park just before the change may still be on its way to its queue.
const PARKING_TIME: Duration = Duration::from_secs(1);
const BATCH: u16 = 1000;

#[derive(Clone)]
pub(super) struct Recaller {
    pub broker: Broker,
    pub publisher: Publisher,
    pub order: Order,
}

impl Recaller {
    pub(super) async fn run(self) -> Result<()> {
        tokio::time::sleep(PARKING_TIME).await;
        // Tasks that park again join the back of these queues, and are not among those counted now.
        let depths = self.broker.depths().await?;
        let queues = (wait_queue(SHORTEST)..WAITS).map(|power| (power, depths.waits[usize::from(power)].messages));
        let queues: Vec<(u8, u64)> = queues.filter(|(_, count)| *count > 0).collect();
        if !queues.is_empty() {
            let total = queues.iter().map(|(_, count)| count).sum();
            info!("calling back {}, because a host's limits or state changed", counted(total, "waiting task"));
        }
        for (power, count) in queues {
            patiently(Service::Broker, Patience::Forever, || self.drain(Queue::Wait(power), count)).await?;
        }
        Ok(())
    }

    async fn drain(&self, queue: Queue, mut left: u64) -> Result<()> {
        let mut subscription = Subscription::open(&self.broker, "recall").await?;
        subscription.consume(queue, BATCH).await?;
        while left > 0 {
            let mut deliveries = Vec::new();
            match tokio::time::timeout(Duration::from_millis(500), subscription.receive(&mut deliveries)).await {
                Ok(received) => received?,
                Err(_) if subscription.count(queue).await? == 0 => break,
                Err(_) => {}
            }
            left = left.saturating_sub(deliveries.len() as u64);
            let message = |body: Vec<u8>| {
                let level = |task: Task| self.order.level(task.priority, task.stamp.map_or(0, |stamp| stamp.depth));
                let level = Task::from_message(&body).map_or(0, |(task, _)| level(task));
                Message { route: Route::To(Queue::Ready(level)), body: body.into() }
            };
            let messages = deliveries.iter_mut().map(|delivery| message(std::mem::take(&mut delivery.body))).collect();
            self.publisher.publish(messages).await?;
            deliveries.into_iter().for_each(|delivery| delivery.ack());
        }
        subscription.close().await
    }
}
