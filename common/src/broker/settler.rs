//! Sends one channel's acks and nacks.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::try_join_all;
use lapin::Channel;
use lapin::options::{BasicAckOptions, BasicNackOptions};
use tokio::sync::{mpsc, oneshot};

use super::Queue;

/// Each group of acks costs a quorum queue a write to its log, so under load they keep this distance.
pub(super) const ACK_PACE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Settlement {
    Ack,
    DeadLetter,
    HandBack,
    /// The broker takes it back when the channel closes, which is much quicker for many at once.
    Leave,
}

pub(super) enum Order {
    Settle(Queue, u64, Settlement),
    Flush(oneshot::Sender<Vec<Queue>>),
}

/// Sends settlements in batches, with one frame for a whole run of acks where it can.
pub(super) async fn settle(channel: Channel, mut inbox: mpsc::UnboundedReceiver<Order>) {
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
