//! Takes deliveries from the broker and starts a task for each, for as long as the worker may.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use leveret_common::Result;
use leveret_common::broker::{Delivery, Queue, Subscription};
use leveret_common::retry::{Outage, Patience, Service};
use leveret_common::task::MAX_PRIORITY;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Worker;
use crate::task;

/// Ends when the worker is stopping and every task that it started has been settled.
pub(super) async fn consume(worker: Arc<Worker>) -> Result<()> {
    let (tasks, mut outage) = (TaskTracker::new(), Outage::new(Service::Broker, Patience::Forever));
    let mut subscription = None;
    while let Some(()) = worker.stopping.run_until_cancelled(until_held_back(&worker, false)).await {
        let halt = worker.stopping.child_token();
        let result = spell(&worker, &mut subscription, &tasks, &halt, &mut outage).await;
        worker.consuming.store(false, Relaxed);
        halt.cancel();
        if let Err(error) = result {
            // Tasks in flight go on. Their acks are lost with the channel, and the ledger drops their next delivery.
            if subscription.take().is_some() {
                Service::Broker.count_reconnect();
            }
            if let Some(Err(fatal)) = worker.stopping.run_until_cancelled(outage.wait(error)).await {
                worker.stop(Err(fatal));
            }
        }
    }
    tasks.close();
    tasks.wait().await;
    if let Some(subscription) = subscription {
        // The ledger drops the next delivery of a task whose ack is lost.
        let _ = subscription.close().await;
    }
    Ok(())
}

/// Consumes until the worker is paused, stalled or stopping, and then cancels its consumers.
async fn spell(
    worker: &Arc<Worker>,
    subscription: &mut Option<Subscription>,
    tasks: &TaskTracker,
    halt: &CancellationToken,
    outage: &mut Outage,
) -> Result<()> {
    let subscription = match subscription {
        Some(subscription) => subscription,
        closed => {
            let open = async {
                worker.crawl.broker.declare().await?;
                Subscription::open(&worker.crawl.broker, "worker").await
            };
            let Some(opened) = halt.run_until_cancelled(open).await else { return Ok(()) };
            closed.insert(opened?)
        }
    };
    for level in (0..=MAX_PRIORITY).rev() {
        subscription.consume(Queue::Ready(level), worker.options.prefetch()).await?;
    }
    worker.consuming.store(true, Relaxed);
    outage.end();
    let (mut deliveries, mut held_back) =
        (Vec::new(), std::pin::pin!(halt.run_until_cancelled(until_held_back(worker, true))));
    loop {
        tokio::select! {
            biased;
            _ = &mut held_back => break,
            received = subscription.receive(&mut deliveries) => received?,
        }
        deliveries.drain(..).for_each(|delivery| start(worker, delivery, tasks, halt));
    }
    // Dropped deliveries go back to the broker, so that a pause can outlast its consumer timeout.
    subscription.cancel().await.map(drop)
}

/// Waits until "paused, or an output cannot be written" is as `wanted`.
async fn until_held_back(worker: &Worker, wanted: bool) {
    let (mut orders, mut stalls) = (worker.orders.subscribe(), worker.outputs.stalls.watch());
    while (orders.borrow_and_update().paused || *stalls.borrow_and_update() > 0) != wanted {
        tokio::select! {
            _ = orders.changed() => {}
            _ = stalls.changed() => {}
        }
    }
}

fn start(worker: &Arc<Worker>, delivery: Delivery, tasks: &TaskTracker, halt: &CancellationToken) {
    worker.stats.held.fetch_add(1, Relaxed);
    let (worker, halt, serial) = (worker.clone(), halt.clone(), worker.stats.received.fetch_add(1, Relaxed));
    let mut task = Box::pin(async move {
        if let Err(error) = task::live(&worker, delivery, serial, &halt).await {
            worker.stop(Err(error));
        }
        worker.count_settled();
    });
    // Spawned tasks start in any order. Its first step here puts the claim in line in the order of delivery.
    if (&mut task).now_or_never().is_none() {
        tasks.spawn(task);
    }
}
