//! Keeps the queues short enough for the broker. Each message costs it memory, so links beyond `--max-queued` wait in
//! packs, and come out as the queues drain.

use std::sync::Arc;
use std::time::Duration;

use leveret_common::broker::{Broker, Publisher, Queue, Subscription};
use leveret_common::intake::{Intake, Offer};
use leveret_common::pack::unpack;
use leveret_common::record::{Failure, Reason};
use leveret_common::store::Orders;
use leveret_common::task::{Run, TaskError};
use leveret_common::{Crawl, Error, Result, crash};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::options::WorkerOptions;
use crate::spec::Order;
use crate::stats::Stats;

const PACKS_AT_ONCE: usize = 4;
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// A Redis that has lost data knows of no packs, so the broker is asked this often.
const LOOK_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Backlog {
    pub(super) intake: Intake,
    broker: Broker,
    publisher: Publisher,
    most: u64,
    order: Order,
}

/// How many links went to their queues, and how many into packs.
pub(super) struct Added {
    queued: usize,
    packed: usize,
}

impl Backlog {
    pub(crate) fn new(crawl: &Crawl, publisher: Publisher, options: &WorkerOptions) -> Self {
        let intake = Intake::new(crawl, publisher.clone(), options.page.spec.max_depth.is_some());
        Self {
            intake,
            broker: crawl.broker.clone(),
            publisher,
            most: options.max_queued,
            order: options.page.spec.order,
        }
    }

    /// For links that the ledger has just been asked about. Ends when the broker has confirmed them all.
    pub(super) async fn add(&self, run: Run, offers: Vec<Offer>) -> Result<Added> {
        let is_roomy = self.intake.backlog() + offers.len() as u64 <= self.most;
        let (fitting, rest) = if is_roomy || offers.is_empty() {
            (offers, Vec::new())
        } else {
            self.intake.room(self.most, 0, offers).await?
        };
        self.send(run, fitting, rest).await
    }

    async fn send(&self, run: Run, fitting: Vec<Offer>, mut rest: Vec<Offer>) -> Result<Added> {
        let count = fitting.len() + rest.len();
        rest.extend(self.intake.send(run, fitting).land_unless(self.publisher.queue_full()).await?);
        let packed = self.intake.send_packed(run, rest).land().await? as usize;
        Ok(Added { queued: count - packed, packed })
    }

    /// Opens packs for ever. While the queues are full it goes through them slowly, for hosts that have few tasks there.
    pub(crate) async fn unpack(
        &self,
        packs: &mut Subscription,
        mut orders: watch::Receiver<Orders>,
        stats: &Arc<Stats>,
    ) -> Result<()> {
        let (mut pause, mut elsewhere) = (Duration::ZERO, 0);
        loop {
            if !pause.is_zero() {
                let drained = async {
                    while orders.changed().await.is_ok() && !self.has_room(&orders.borrow_and_update(), elsewhere) {}
                };
                let _ = timeout(pause, drained).await;
            }
            let count = packs.count(Queue::Packed).await?;
            if count == 0 {
                pause = LOOK_EVERY;
                continue;
            }
            let _held = stats.hold();
            pause = match self.unpack_some(packs, PACKS_AT_ONCE.min(count as usize), elsewhere).await? {
                Added { packed: 0, .. } => Duration::ZERO,
                Added { queued: 0, .. } => {
                    elsewhere = self.count_elsewhere(&orders).await?;
                    (pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
                }
                Added { .. } => SHORTEST_PAUSE,
            };
        }
    }

    fn has_room(&self, orders: &Orders, elsewhere: u64) -> bool {
        orders.packed > 0 && orders.ahead_of_packs <= self.most / 10 * 9 + elsewhere
    }

    /// The tasks that the ledger awaits and no queue holds. After a purge, or a Redis that went back in time, they never
    /// end, and would keep the packs shut for ever.
    async fn count_elsewhere(&self, orders: &watch::Receiver<Orders>) -> Result<u64> {
        let depths = self.broker.depths().await?;
        let orders = orders.borrow();
        Ok(orders.open.saturating_sub(orders.packed + depths.total_ready() + depths.total_waiting()))
    }

    /// What has no room yet is packed again, since to hand a pack back would count against a policy's delivery limit.
    async fn unpack_some(&self, packs: &mut Subscription, wanted: usize, elsewhere: u64) -> Result<Added> {
        let held = packs.look(Queue::Packed, wanted, LOOK_EVERY).await?;
        let (mut run, mut offers) = (Run::default(), Vec::new());
        for delivery in &held {
            let tasks = match unpack(&delivery.body) {
                Ok(tasks) => tasks,
                Err(TaskError::Invalid(cause)) => {
                    self.intake.reject(vec![(delivery.body.clone(), Failure::new(Reason::InvalidTask, cause))]).await?;
                    continue;
                }
                Err(newer) => return Err(Error::Fatal(newer.to_string())),
            };
            for (mut task, url) in tasks {
                let Some(stamp) = task.stamp.take() else { continue };
                let level = self.order.level(task.priority, stamp.depth);
                run = run.max(stamp.run);
                offers.push(Offer::new(task, &url, stamp, level));
            }
        }
        let (fitting, rest) = self.intake.room(self.most, elsewhere, offers).await?;
        let added = self.send(run, fitting, rest).await?;
        crash::point("unpacked", "");
        held.into_iter().for_each(|delivery| delivery.ack());
        packs.flush().await;
        Ok(added)
    }
}
