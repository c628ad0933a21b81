//! Takes messages from queues, and settles them by hand.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use lapin::options::QueueDeclareOptions;
use lapin::{BasicProperties, Channel, Consumer};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::link::{CALL_TIME, Link};
use super::settler::{ACK_PACE, Order, Settlement, settle};
use super::{Broker, Message, Queue, Route};
use crate::Result;

/// Hosted brokers allow no more.
pub(super) const CONSUMERS_A_CHANNEL: usize = 10;
/// A quorum queue stalls for seconds while it hands tens of thousands of messages to one consumer.
pub const LOOK_STEP: usize = 2000;
/// After this long with no message, a look asks whether there are any left.
const LULL: Duration = Duration::from_millis(300);

/// A message that the broker keeps until it is settled. Dropping it hands it back.
pub struct Delivery {
    pub body: Vec<u8>,
    pub queue: Queue,
    pub redelivered: bool,
    /// Kept only of a dead letter, whose headers say why the broker moved it.
    properties: Option<Box<BasicProperties>>,
    receipt: Receipt,
}

struct Receipt {
    queue: Queue,
    tag: u64,
    settlement: Settlement,
    settler: mpsc::UnboundedSender<Order>,
}

impl Drop for Receipt {
    fn drop(&mut self) {
        // If the channel is gone, the broker has taken the message back already.
        let _ = self.settler.send(Order::Settle(self.queue, self.tag, self.settlement));
    }
}

impl Delivery {
    /// A message that can take this one's place in its queue. The body moves to that.
    pub(crate) fn take_copy(&mut self) -> Message {
        Message {
            properties: self.properties.take(),
            ..Message::new(Route::To(self.queue), std::mem::take(&mut self.body))
        }
    }

    pub fn ack(mut self) {
        self.receipt.settlement = Settlement::Ack;
    }

    /// Nacks without requeue, which moves the message to `failed_urls`.
    pub fn dead_letter(mut self) {
        self.receipt.settlement = Settlement::DeadLetter;
    }

    pub fn hand_back(mut self) {
        self.receipt.settlement = Settlement::HandBack;
    }
}

pub struct Subscription {
    link: Arc<Link>,
    prefix: String,
    lanes: Vec<Lane>,
}

/// One channel, with its consumers.
struct Lane {
    channel: Channel,
    consumers: Vec<(Queue, Consumer)>,
    settler: mpsc::UnboundedSender<Order>,
    settling: AbortOnDropHandle<()>,
}

impl Lane {
    fn new(channel: Channel) -> Self {
        let (settler, orders) = mpsc::unbounded_channel();
        let settling = AbortOnDropHandle::new(tokio::spawn(settle(channel.clone(), orders)));
        Self { channel, consumers: Vec::new(), settler, settling }
    }

    /// The queues that a message has been acked or dead-lettered from, once all of that has been sent.
    async fn settled_queues(&self) -> Vec<Queue> {
        let (flushed, wait) = oneshot::channel();
        let _ = self.settler.send(Order::Flush(flushed));
        wait.await.unwrap_or_default()
    }
}

impl Subscription {
    pub async fn open(broker: &Broker, purpose: &str) -> Result<Self> {
        let link = Arc::new(broker.link(purpose).await?);
        Ok(Self { lanes: vec![Lane::new(link.channel.clone())], link, prefix: broker.inner.prefix.clone() })
    }

    /// Another subscription on the same connection. Close it before this one.
    pub async fn beside(&self) -> Result<Self> {
        Ok(Self { lanes: vec![self.new_lane().await?], link: self.link.clone(), prefix: self.prefix.clone() })
    }

    async fn new_lane(&self) -> Result<Lane> {
        self.link.node.call(self.link.connection.create_channel()).await.map(Lane::new)
    }

    /// Starts a consumer that holds up to `prefetch` messages. Earlier consumers' messages are handed out first.
    pub async fn consume(&mut self, queue: Queue, prefetch: u16) -> Result<()> {
        let lane = self.lanes.iter().map(|lane| lane.consumers.len()).sum::<usize>() / CONSUMERS_A_CHANNEL;
        if lane == self.lanes.len() {
            self.lanes.push(self.new_lane().await?);
        }
        let (Lane { channel, consumers, .. }, node) = (&mut self.lanes[lane], &self.link.node);
        node.call(channel.basic_qos(prefetch, Default::default())).await?;
        let name = queue.name(&self.prefix);
        consumers
            .push((queue, node.call(channel.basic_consume(&name, "", Default::default(), Default::default())).await?));
        Ok(())
    }

    /// Stops every consumer. Returns the messages that had arrived and were not yet handed out.
    pub async fn cancel(&mut self) -> Result<Vec<Delivery>> {
        let (mut rest, node) = (Vec::new(), &self.link.node);
        for Lane { channel, consumers, settler, .. } in &mut self.lanes {
            for (queue, mut consumer) in std::mem::take(consumers) {
                node.call(channel.basic_cancel(consumer.tag().as_str(), Default::default())).await?;
                while let Some(delivery) = node.call(async { consumer.next().await.transpose() }).await? {
                    rest.push(wrap(delivery, queue, settler));
                }
            }
        }
        Ok(rest)
    }

    /// Waits for messages, and adds all that have arrived to `into`. It is safe to cancel.
    pub async fn receive(&mut self, into: &mut Vec<Delivery>) -> Result<()> {
        poll_fn(|context| {
            let (before, node) = (into.len(), &self.link.node);
            for Lane { consumers, settler, .. } in &mut self.lanes {
                for (queue, consumer) in consumers {
                    while let Poll::Ready(next) = consumer.poll_next_unpin(context) {
                        match next {
                            Some(Ok(delivery)) => into.push(wrap(delivery, *queue, settler)),
                            Some(Err(error)) => return Poll::Ready(Err(node.error(&error))),
                            None => return Poll::Ready(Err(node.away("a queue or its channel was closed"))),
                        }
                    }
                }
            }
            if into.len() > before { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    /// The queue must exist, because a miss closes the channel.
    pub async fn count(&self, queue: Queue) -> Result<u64> {
        let (name, passive) = (queue.name(&self.prefix), QueueDeclareOptions { passive: true, ..Default::default() });
        let counted =
            self.link.node.call(self.lanes[0].channel.queue_declare(&name, passive, Default::default())).await?;
        Ok(counted.message_count().into())
    }

    /// Holds the next `wanted` messages of `queue`, up to [`LOOK_STEP`], or fewer if it runs out or none comes for
    /// `patience`. Those that are not acked go back, in order, at the close.
    pub async fn look(&mut self, queue: Queue, wanted: usize, patience: Duration) -> Result<Vec<Delivery>> {
        let (wanted, mut held, mut heard, mut seems_empty) =
            (wanted.clamp(1, LOOK_STEP), Vec::new(), Instant::now(), false);
        self.consume(queue, wanted as u16).await?;
        while held.len() < wanted && heard.elapsed() < patience {
            match timeout(LULL, self.receive(&mut held)).await {
                Ok(received) => (heard, seems_empty) = received.map(|()| (Instant::now(), false))?,
                // Messages that were on their way at the count have had a lull to arrive in.
                Err(_) if seems_empty => break,
                Err(_) => seems_empty = self.count(queue).await? == 0,
            }
        }
        held.extend(self.cancel().await?);
        held.iter_mut().for_each(|delivery| delivery.receipt.settlement = Settlement::Leave);
        Ok(held)
    }

    /// Ends when the broker has been sent every settlement so far.
    pub async fn flush(&self) {
        for lane in &self.lanes {
            let _ = timeout(CALL_TIME, lane.settled_queues()).await;
        }
    }

    /// The broker takes back whatever is still unsettled. After an error, that may include the latest acks' messages.
    pub async fn close(self) -> Result<()> {
        let confirmed = timeout(CALL_TIME, self.confirm_acks()).await.unwrap_or_else(|_| Err(self.link.node.silent()));
        for lane in self.lanes.into_iter().filter(|lane| lane.channel.id() != self.link.channel.id()) {
            lane.settling.abort();
            let _ = self.link.node.call(lane.channel.close(200, "done")).await;
        }
        if let Some(link) = Arc::into_inner(self.link) {
            link.close().await;
        }
        confirmed
    }

    /// A channel holds acks back while 32 of its commands await the queue, and drops them if it is closed. A get
    /// waits for all earlier commands, which lets the rest go.
    async fn confirm_acks(&self) -> Result<()> {
        for lane in &self.lanes {
            let queues = lane.settled_queues().await;
            if lane.settling.is_finished() {
                return Err(self.link.node.away("the channel was closed"));
            }
            for queue in queues.iter().flat_map(|queue| [queue; 3]) {
                // A message that it gets goes back at the close.
                self.link.node.call(lane.channel.basic_get(&queue.name(&self.prefix), Default::default())).await?;
                tokio::time::sleep(ACK_PACE).await;
            }
        }
        Ok(())
    }
}

fn wrap(delivery: lapin::message::Delivery, queue: Queue, settler: &mpsc::UnboundedSender<Order>) -> Delivery {
    let receipt =
        Receipt { queue, tag: delivery.delivery_tag, settlement: Settlement::HandBack, settler: settler.clone() };

    let headers = delivery.properties.headers().as_ref().filter(|_| queue == Queue::Failed);
    let properties = headers.map(|headers| {
        let mut headers = headers.inner().clone();
        headers.remove("x-delivery-count");
        Box::new(BasicProperties::default().with_headers(headers.into()))
    });
    Delivery { body: delivery.data, properties, queue, redelivered: delivery.redelivered, receipt }
}
