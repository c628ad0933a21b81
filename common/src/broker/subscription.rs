//! Takes messages from queues, and settles them by hand.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use lapin::options::{BasicAckOptions, BasicNackOptions};
use lapin::{Channel, Consumer};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::link::{CALL_TIME, Link};
use super::{Broker, Queue, topology};
use crate::Result;

/// Each group of acks costs a quorum queue a write to its log, so under load they keep this distance.
const ACK_PACE: Duration = Duration::from_millis(10);

/// A quorum queue stalls for seconds while it hands tens of thousands of messages to one consumer.
const LOOK_STEP: usize = 2000;

/// A message that the broker keeps until it is settled. Dropping it hands it back.
pub struct Delivery {
    pub body: Vec<u8>,
    pub queue: Queue,
    pub redelivered: bool,
    receipt: Receipt,
}

struct Receipt {
    queue: Queue,
    tag: u64,
    settlement: Settlement,
    settler: mpsc::UnboundedSender<Order>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Settlement {
    Ack,
    DeadLetter,
    HandBack,
    /// The broker takes it back when the channel closes, which is much quicker for many at once.
    Leave,
}

enum Order {
    Settle(Queue, u64, Settlement),
    Flush(oneshot::Sender<Vec<Queue>>),
}

impl Drop for Receipt {
    fn drop(&mut self) {
        // If the channel is gone, the broker has taken the message back already.
        let _ = self.settler.send(Order::Settle(self.queue, self.tag, self.settlement));
    }
}

impl Delivery {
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
    link: Link,
    prefix: String,
    consumers: Vec<(Queue, Consumer)>,
    settler: mpsc::UnboundedSender<Order>,
    settling: JoinHandle<()>,
}

impl Subscription {
    pub async fn open(broker: &Broker, purpose: &str) -> Result<Self> {
        let link = broker.link(purpose).await?;
        let (settler, orders) = mpsc::unbounded_channel();
        let settling = tokio::spawn(settle(link.channel.clone(), orders));
        Ok(Self { link, prefix: broker.inner.prefix.clone(), consumers: Vec::new(), settler, settling })
    }

    /// Starts a consumer that holds up to `prefetch` messages. Earlier consumers' messages are handed out first.
    pub async fn consume(&mut self, queue: Queue, prefetch: u16) -> Result<()> {
        let Link { channel, node, .. } = &self.link;
        node.call(channel.basic_qos(prefetch, Default::default())).await?;
        let name = queue.name(&self.prefix);
        let consumer = node.call(channel.basic_consume(&name, "", Default::default(), Default::default())).await?;
        self.consumers.push((queue, consumer));
        Ok(())
    }

    /// Stops every consumer. Returns the messages that had arrived and were not yet handed out.
    pub async fn cancel(&mut self) -> Result<Vec<Delivery>> {
        let mut rest = Vec::new();
        for (queue, mut consumer) in std::mem::take(&mut self.consumers) {
            let Link { channel, node, .. } = &self.link;
            node.call(channel.basic_cancel(consumer.tag().as_str(), Default::default())).await?;
            while let Some(delivery) = node.call(async { consumer.next().await.transpose() }).await? {
                rest.push(wrap(delivery, queue, &self.settler));
            }
        }
        Ok(rest)
    }

    /// Waits for messages, and adds all that have arrived to `into`. It is safe to cancel.
    pub async fn receive(&mut self, into: &mut Vec<Delivery>) -> Result<()> {
        poll_fn(|context| {
            let before = into.len();
            for (queue, consumer) in &mut self.consumers {
                while let Poll::Ready(next) = consumer.poll_next_unpin(context) {
                    match next {
                        Some(Ok(delivery)) => into.push(wrap(delivery, *queue, &self.settler)),
                        Some(Err(error)) => return Poll::Ready(Err(self.link.node.error(&error))),
                        None => return Poll::Ready(Err(self.link.node.away("a queue or its channel was closed"))),
                    }
                }
            }
            if into.len() > before { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    /// The queue must exist, because a miss closes the channel.
    pub async fn count(&mut self, queue: Queue) -> Result<u64> {
        let depth = topology::depth(&mut self.link, &queue.name(&self.prefix)).await?;
        depth.map(|depth| depth.messages).ok_or_else(|| self.link.node.away("a queue was deleted"))
    }

    /// Holds the first `wanted` messages of `queue`, or fewer if none comes for `patience`. Those that are not acked
    /// go back, in order, at the close.
    pub async fn look(&mut self, queue: Queue, wanted: usize, patience: Duration) -> Result<Vec<Delivery>> {
        let (mut held, mut asked) = (Vec::with_capacity(wanted), 0);
        while held.len() < wanted {
            if held.len() >= asked {
                let prefetch = (wanted - asked).min(LOOK_STEP);
                self.consume(queue, prefetch as u16).await?;
                asked += prefetch;
            }
            match timeout(patience, self.receive(&mut held)).await {
                Ok(received) => received?,
                Err(_) => break,
            }
        }
        held.extend(self.cancel().await?);
        held.iter_mut().for_each(|delivery| delivery.receipt.settlement = Settlement::Leave);
        Ok(held)
    }

    /// Ends when the broker has been sent every settlement so far.
    pub async fn flush(&self) {
        let _ = timeout(CALL_TIME, self.settled_queues()).await;
    }

    /// The queues that a message has been acked or dead-lettered from, once all of that has been sent.
    async fn settled_queues(&self) -> Vec<Queue> {
        let (flushed, wait) = oneshot::channel();
        let _ = self.settler.send(Order::Flush(flushed));
        wait.await.unwrap_or_default()
    }

    /// The broker takes back whatever is still unsettled. After an error, that may include the latest acks' messages.
    pub async fn close(self) -> Result<()> {
        let confirmed = timeout(CALL_TIME, self.confirm_acks()).await.unwrap_or_else(|_| Err(self.link.node.silent()));
        self.settling.abort();
        self.link.close().await;
        confirmed
    }

    /// A channel holds acks back while 32 of its commands await the queue, and drops them if it is closed. A get
    /// waits for all earlier commands, which lets the rest go.
    async fn confirm_acks(&self) -> Result<()> {
        let (Link { channel, node, .. }, queues) = (&self.link, self.settled_queues().await);
        if self.settling.is_finished() {
            return Err(node.away("the channel was closed"));
        }
        for queue in queues.iter().flat_map(|queue| [queue; 3]) {
            // A message that it gets goes back at the close.
            node.call(channel.basic_get(&queue.name(&self.prefix), Default::default())).await?;
            tokio::time::sleep(ACK_PACE).await;
        }
        Ok(())
    }
}

fn wrap(delivery: lapin::message::Delivery, queue: Queue, settler: &mpsc::UnboundedSender<Order>) -> Delivery {
    let receipt =
        Receipt { queue, tag: delivery.delivery_tag, settlement: Settlement::HandBack, settler: settler.clone() };
    Delivery { body: delivery.data, queue, redelivered: delivery.redelivered, receipt }
}

/// Sends settlements in batches, with one frame for a whole run of acks where it can.
async fn settle(channel: Channel, mut inbox: mpsc::UnboundedReceiver<Order>) {
    let (mut orders, mut tags, mut queues) = (Vec::new(), Tags::default(), Vec::new());
    while inbox.recv_many(&mut orders, 4096).await > 0 {
        let (mut acks, mut nacks, mut flushes) = (Vec::new(), Vec::new(), Vec::new());
        for order in orders.drain(..) {
            if let Order::Settle(queue, _, Settlement::Ack | Settlement::DeadLetter) = order
                && !queues.contains(&queue)
            {
                queues.push(queue);
            }
            match order {
                Order::Settle(.., Settlement::Leave) => {}
                Order::Settle(_, tag, Settlement::Ack) => acks.push(tag),
                Order::Settle(_, tag, other) => nacks.push((tag, other == Settlement::HandBack)),
                Order::Flush(flushed) => flushes.push(flushed),
            }
        }
        let is_busy = acks.len() > 1 && flushes.is_empty();
        nacks.sort_unstable();
        let acks = tags.group(acks, nacks.iter().map(|(tag, _)| *tag));
        let nack = |(tag, requeue)| channel.basic_nack(tag, BasicNackOptions { multiple: false, requeue });
        let ack = |(tag, multiple)| channel.basic_ack(tag, BasicAckOptions { multiple });
        // The nacks go first, or an ack of many would cover them.
        if try_join_all(nacks.into_iter().map(nack)).await.is_err()
            || try_join_all(acks.into_iter().map(ack)).await.is_err()
        {
            return;
        }
        for flushed in flushes {
            let _ = flushed.send(queues.clone());
        }
        if is_busy {
            tokio::time::sleep(ACK_PACE).await;
        }
    }
}

/// Which delivery tags are settled: all up to `floor`, and those in `above`.
#[derive(Default)]
struct Tags {
    floor: u64,
    above: BTreeSet<u64>,
}

impl Tags {
    /// The ack frames to send, each a tag and whether it covers the earlier ones too.
    fn group(&mut self, acks: Vec<u64>, nacks: impl Iterator<Item = u64>) -> Vec<(u64, bool)> {
        self.above.extend(acks.iter().copied().chain(nacks));
        while self.above.first() == Some(&(self.floor + 1)) {
            self.above.pop_first();
            self.floor += 1;
        }
        let run = acks.iter().filter(|tag| **tag <= self.floor).max().map(|tag| (*tag, true));
        run.into_iter().chain(acks.iter().filter(|tag| **tag > self.floor).map(|tag| (*tag, false))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ack_of_many_never_covers_an_unsettled_delivery() {
        let mut tags = Tags::default();
        assert_eq!(tags.group(vec![2, 1, 4], [].into_iter()), [(2, true), (4, false)]);
        assert_eq!(tags.group(vec![6], [].into_iter()), [(6, false)]);
        assert_eq!(tags.group(vec![3, 5, 9], [7].into_iter()), [(5, true), (9, false)]);
    }
}
