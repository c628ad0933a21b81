//! Takes deliveries from the broker and starts a task for each, for as long as the worker may.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use leveret_common::broker::{Delivery, Queue, Subscription};
use leveret_common::retry::{Outage, Patience, Service};
use leveret_common::task::MAX_PRIORITY;
use leveret_common::{Error, Result};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::task::Pipeline;

pub(super) struct Consumer {
    pipeline: Arc<Pipeline>,
    tasks: TaskTracker,
    outage: Outage,
}

impl Consumer {
    pub(super) fn new(pipeline: Arc<Pipeline>) -> Self {
        Self { pipeline, tasks: TaskTracker::new(), outage: Outage::new(Service::Broker, Patience::Forever) }
    }

    /// Ends when the worker is stopping and every task that it started has been settled.
    pub(super) async fn run(mut self) -> Result<()> {
        let (control, mut subscription) = (self.pipeline.control.clone(), None);
        while let Some(()) = control.stopping.run_until_cancelled(self.until_held_back(false)).await {
            let halt = control.stopping.child_token();
            let result = self.consume(&mut subscription, &halt).await;
            self.pipeline.stats.consuming.store(false, Relaxed);
            halt.cancel();
            if let Err(error) = result {
                // Tasks in flight go on. Their acks are lost with the channel, and the ledger drops their next delivery.
                if subscription.take().is_some() {
                    Service::Broker.count_reconnect();
                }
                if let Some(Err(fatal)) = control.stopping.run_until_cancelled(self.outage.wait(error)).await {
                    control.stop(Err(fatal));
                }
            }
        }
        self.tasks.close();
        self.tasks.wait().await;
        if let Some(subscription) = subscription {
            // The ledger drops the next delivery of a task whose ack is lost.
            let _ = subscription.close().await;
        }
        Ok(())
    }

    /// Consumes until the worker is paused, stalled or stopping, and then cancels its consumers.
    async fn consume(&mut self, subscription: &mut Option<Subscription>, halt: &CancellationToken) -> Result<()> {
        let subscription = match subscription {
            Some(subscription) => subscription,
            closed => {
                let Some(opened) = halt.run_until_cancelled(self.open()).await else { return Ok(()) };
                closed.insert(opened?)
            }
        };
        if self.pipeline.renderer.browser.is_some() {
            subscription.consume(Queue::Browser, self.pipeline.options.concurrency).await?;
        }
        for level in (0..=MAX_PRIORITY).rev() {
            subscription.consume(Queue::Ready(level), self.pipeline.options.prefetch()).await?;
        }
        let mut unpacking = self.tasks.spawn(unpack(self.pipeline.clone(), subscription.beside().await?, halt.clone()));
        self.pipeline.stats.consuming.store(true, Relaxed);
        self.outage.end();
        let mut deliveries = Vec::new();
        let mut held_back = std::pin::pin!(halt.run_until_cancelled(self.until_held_back(true)));
        loop {
            tokio::select! {
                biased;
                _ = &mut held_back => break,
                unpacked = &mut unpacking => {
                    unpacked.map_err(|_| Error::Fatal("the unpacking of links panicked".into()))??;
                    break;
                }
                received = subscription.receive(&mut deliveries) => received?,
            }
            deliveries.drain(..).for_each(|delivery| self.start(delivery, halt));
        }
        // Dropped deliveries go back to the broker, so that a pause can outlast its consumer timeout.
        subscription.cancel().await.map(drop)
    }

    /// Takes all three of the worker's connections, or none. Workers that each kept some would, at the broker's
    /// connection limit, wait for each other for ever.
    async fn open(&self) -> Result<Subscription> {
        let Pipeline { crawl, publisher, stats, .. } = &*self.pipeline;
        stats.connecting.store(true, Relaxed);
        let opened = async {
            let broker = crawl.broker.impatient();
            broker.declare().await?;
            tokio::select! {
                connected = publisher.connect() => connected?,
                () = publisher.blocked() => {}
            }
            Subscription::open(&broker, "worker").await
        };
        let opened = opened.await;
        if opened.is_ok() {
            stats.connecting.store(false, Relaxed);
        } else {
            publisher.disconnect();
            crawl.broker.close().await;
        }
        opened
    }

    /// Waits until "paused, or an output cannot be written" is as `wanted`.
    async fn until_held_back(&self, wanted: bool) {
        let (mut orders, mut stalls) = (self.pipeline.control.orders.subscribe(), self.pipeline.outputs.stalls.watch());
        while (orders.borrow_and_update().paused || *stalls.borrow_and_update() > 0) != wanted {
            tokio::select! {
                _ = orders.changed() => {}
                _ = stalls.changed() => {}
            }
        }
    }

    fn start(&self, delivery: Delivery, halt: &CancellationToken) {
        let (pipeline, halt, held) = (self.pipeline.clone(), halt.clone(), self.pipeline.stats.hold());
        let mut task = Box::pin(async move {
            if let Err(error) = pipeline.run(delivery, held.serial, &halt).await {
                pipeline.control.stop(Err(error));
            }
            drop(held);
        });
        // Spawned tasks start in any order. Its first step here puts the claim in line in the order of delivery.
        if (&mut task).now_or_never().is_none() {
            self.tasks.spawn(task);
        }
    }
}

async fn unpack(pipeline: Arc<Pipeline>, mut packs: Subscription, halt: CancellationToken) -> Result<()> {
    let Pipeline { backlog, control, stats, .. } = &*pipeline;
    halt.run_until_cancelled(backlog.unpack(&mut packs, control.orders.subscribe(), stats)).await.transpose()?;
    // A pack whose ack is lost is opened again, and the ledger drops its tasks.
    let _ = packs.close().await;
    Ok(())
}
