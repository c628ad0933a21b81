//! Publishes persistent messages and waits for their confirms, through any number of reconnects.

use std::pin::Pin;

use bytes::Bytes;
use futures_util::stream::FuturesOrdered;
use futures_util::{Stream, StreamExt};
use lapin::options::BasicPublishOptions;
use lapin::publisher_confirm::Confirmation;
use lapin::{BasicProperties, Event};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use super::link::{CALL_TIME, Link, message_limit};
use super::{Broker, Queue, Route};
use crate::retry::{Outage, Patience, Service, Trouble};
use crate::text::thousands;
use crate::{Error, Result};

const PERSISTENT: u8 = 2;
/// Requests are merged up to this many messages, which are all sent before the first confirm is awaited.
const WINDOW: usize = 4096;

#[derive(Clone, Debug)]
pub struct Message {
    pub route: Route,
    pub body: Bytes,
    /// Those of the dead letter that this is a copy of.
    pub(super) properties: Option<Box<BasicProperties>>,
}

impl Message {
    pub fn new(route: Route, body: impl Into<Bytes>) -> Self {
        Self { route, body: body.into(), properties: None }
    }
}

struct Request {
    /// Those that are not yet confirmed.
    messages: Vec<Message>,
    confirmed: oneshot::Sender<Result<()>>,
}

enum Order {
    Publish(Request),
    Connect(oneshot::Sender<Result<()>>),
    Disconnect,
}

/// Why the broker takes no messages.
#[derive(Clone, Copy, Default)]
struct Refusal {
    alarm: bool,
    full_queue: bool,
}

/// A handle to the task that owns the channel: lapin numbers confirms and queues frames in two steps.
#[derive(Clone)]
pub struct Publisher {
    orders: mpsc::UnboundedSender<Order>,
    refusal: watch::Receiver<Refusal>,
}

async fn answer(wait: oneshot::Receiver<Result<()>>) -> Result<()> {
    wait.await.unwrap_or_else(|_| Err(Error::Fatal("the publisher has stopped".to_owned())))
}

impl Publisher {
    /// It has a connection of its own, since one that the broker blocks cannot even ack.
    pub fn start(broker: &Broker) -> Self {
        let ((orders, inbox), (report, refusal)) = (mpsc::unbounded_channel(), watch::channel(Refusal::default()));
        let (broker, alarm) = (broker.impatient(), Alarm { report, trouble: None });
        tokio::spawn(Owner { broker, open: None, alarm, pending: Vec::new(), largest: usize::MAX }.run(inbox));
        Self { orders, refusal }
    }

    /// Queues the messages now, in order. The future ends when the broker has confirmed them all, however long that
    /// takes; after a lost connection some may be in their queue twice. If one is too large for the broker, that is
    /// the error, and any of the others may have been published.
    pub fn publish(&self, messages: Vec<Message>) -> impl Future<Output = Result<()>> + use<> {
        let (confirmed, confirmation) = oneshot::channel();
        if messages.is_empty() {
            let _ = confirmed.send(Ok(()));
        } else {
            let _ = self.orders.send(Order::Publish(Request { messages, confirmed }));
        }
        answer(confirmation)
    }

    /// Tries once to connect now, and not only when there is something to publish.
    pub async fn connect(&self) -> Result<()> {
        let (connected, wait) = oneshot::channel();
        let _ = self.orders.send(Order::Connect(connected));
        answer(wait).await
    }

    /// Gives the connection back if it is idle, for when the broker has too few to go round.
    pub fn disconnect(&self) {
        let _ = self.orders.send(Order::Disconnect);
    }

    pub fn is_blocked(&self) -> bool {
        let Refusal { alarm, full_queue } = *self.refusal.borrow();
        alarm || full_queue
    }

    /// Ends when an alarm or a full queue holds up publishing.
    pub async fn blocked(&self) {
        let _ = self.refusal.clone().wait_for(|refusal| refusal.alarm || refusal.full_queue).await;
    }

    pub async fn queue_full(&self) {
        let _ = self.refusal.clone().wait_for(|refusal| refusal.full_queue).await;
    }
}

struct Owner {
    broker: Broker,
    open: Option<Open>,
    alarm: Alarm,
    pending: Vec<Request>,
    /// The most bytes of a message, once the broker has said so.
    largest: usize,
}

struct Open {
    link: Link,
    events: Pin<Box<dyn Stream<Item = Event> + Send>>,
}

impl Owner {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Order>) {
        let mut outage = Outage::new(Service::Broker, Patience::Forever);
        loop {
            if self.pending.is_empty() {
                outage.end();
                let Some(order) = self.next_order(&mut inbox).await else { break };
                self.obey(order).await;
            }
            let mut size = 0;
            while let Some(order) = (size < WINDOW).then(|| inbox.try_recv().ok()).flatten() {
                size += self.obey(order).await;
            }
            let result = self.deliver().await;
            self.settle(|request| request.messages.is_empty().then_some(Ok(())));
            if let Err(error) = result
                && let Err(fatal) = outage.wait(error).await
            {
                self.settle(|_| Some(Err(fatal.clone())));
            }
        }
        if let Some(open) = self.open {
            open.link.close().await;
        }
    }

    /// Returns how many messages it added.
    async fn obey(&mut self, order: Order) -> usize {
        match order {
            Order::Publish(request) => {
                let count = request.messages.len();
                self.pending.push(request);
                return count;
            }
            Order::Connect(connected) => _ = connected.send(connect(&mut self.open, &self.broker).await.map(drop)),
            Order::Disconnect if self.pending.is_empty() => self.disconnect(),
            Order::Disconnect => {}
        }
        0
    }

    /// Answers the requests that `result` has an answer for, and forgets those that nobody waits for.
    fn settle(&mut self, result: impl Fn(&Request) -> Option<Result<()>>) {
        for request in std::mem::take(&mut self.pending).into_iter().filter(|request| !request.confirmed.is_closed()) {
            match result(&request) {
                Some(result) => _ = request.confirmed.send(result),
                None => self.pending.push(request),
            }
        }
        if self.pending.is_empty() {
            self.alarm.note_full_queue(false);
        }
    }

    /// Alarms come and go, and connections break, while there is nothing to publish too.
    async fn next_order(&mut self, inbox: &mut mpsc::UnboundedReceiver<Order>) -> Option<Order> {
        while let Some(open) = &mut self.open {
            tokio::select! {
                order = inbox.recv() => return order,
                Some(event) = open.events.next() => {
                    if let Some(Event::Error(_)) = self.alarm.note(event) {
                        Service::Broker.count_reconnect();
                        self.disconnect();
                    }
                }
            }
        }
        inbox.recv().await
    }

    fn disconnect(&mut self) {
        self.open = None;
        self.alarm.set(None);
    }

    /// One try at all that is pending.
    async fn deliver(&mut self) -> Result<()> {
        let largest = self.largest;
        self.settle(|request| {
            let size = request.messages.iter().map(|message| message.body.len()).find(|size| *size > largest)?;
            let [size, largest] = [size, largest].map(|bytes| thousands(bytes as u64));
            Some(Err(Error::TooLarge(format!(
                "a message has {size} bytes, and RabbitMQ takes {largest}; raise its max_message_size"
            ))))
        });
        if self.pending.is_empty() {
            return Ok(());
        }
        let mut taken = match self.send().await {
            Ok(taken) => taken.into_iter(),
            Err(error) => return self.recover(error).await,
        };
        self.pending.iter_mut().for_each(|request| request.messages.retain(|_| taken.next() == Some(false)));
        let refused = self.pending.iter().find_map(|request| request.messages.first()).map(|message| message.route);
        self.alarm.note_full_queue(refused.is_some());
        let Some(queue) = refused.map(Route::queue) else { return Ok(()) };
        if let Err(error) = self.renew_channel().await {
            return self.recover(error).await;
        }
        Err(Error::Away(format!(
            "RabbitMQ refuses messages for `{}`, which is full or has no leader; lift any policy's max-length from it",
            self.broker.queue_name(queue)
        )))
    }

    /// On RabbitMQ 3, a channel that first meets a queue just after its leader died asks that node for ever.
    async fn renew_channel(&mut self) -> Result<()> {
        let Open { link, .. } = connect(&mut self.open, &self.broker).await?;
        link.node.call(link.channel.close(200, "refused")).await?;
        link.channel = link.node.call(link.connection.create_channel()).await?;
        link.node.call(link.channel.confirm_select(Default::default())).await
    }

    async fn recover(&mut self, error: Error) -> Result<()> {
        let was_open = self.open.is_some();
        self.disconnect();
        if let Error::TooLarge(_) = error {
            return Ok(());
        }
        if was_open {
            Service::Broker.count_reconnect();
            // Whatever failed may have been a deleted queue.
            let mut messages = self.pending.iter().flat_map(|request| &request.messages);
            if messages.any(|message| message.route == Route::To(Queue::Results)) {
                self.broker.declare_results().await?;
            }
            self.broker.declare().await?;
        }
        Err(error)
    }

    /// Says of each pending message whether its queue took it. lapin cannot tell which message a return belongs to, so
    /// after one of those none counts.
    async fn send(&mut self) -> Result<Vec<bool>> {
        let Open { link, events } = connect(&mut self.open, &self.broker).await?;
        let (channel, prefix) = (&link.channel, &self.broker.inner.prefix);
        let publish = |message: &Message| {
            let (message, options) = (message.clone(), BasicPublishOptions { mandatory: true, immediate: false });
            async move {
                let (exchange, key) = message.route.address(prefix);
                let properties = message
                    .properties
                    .map_or_else(BasicProperties::default, |given| *given)
                    .with_delivery_mode(PERSISTENT);
                channel.basic_publish(&exchange, &key, options, &message.body, properties).await?.await
            }
        };
        let mut confirms: FuturesOrdered<_> =
            self.pending.iter().flat_map(|request| &request.messages).map(publish).collect();
        let (mut taken, mut heard) = (Vec::new(), false);
        let mut deadline = std::pin::pin!(sleep_until(Instant::now() + CALL_TIME));
        let error = loop {
            tokio::select! {
                biased;
                confirm = confirms.next() => match confirm {
                    None => return Ok(taken),
                    Some(Ok(confirm @ (Confirmation::Ack(None) | Confirmation::Nack(None)))) => {
                        taken.push(confirm.is_ack());
                        heard = true;
                    }
                    Some(Ok(_)) => return Err(link.node.away("a queue is missing")),
                    Some(Err(error)) => break error,
                },
                Some(event) = events.next() => match self.alarm.note(event) {
                    Some(Event::Error(error)) => break error,
                    _ => heard = true,
                },
                () = &mut deadline => {
                    let is_awaited = self.pending.iter().any(|request| !request.confirmed.is_closed());
                    if !(std::mem::take(&mut heard) || self.alarm.trouble.is_some() && is_awaited) {
                        return Err(link.node.silent());
                    }
                    deadline.as_mut().reset(Instant::now() + CALL_TIME);
                }
            }
        };
        // The messages behind the one that closed the channel fail for that alone, and may be heard of first.
        let mut errors = vec![error];
        while let Some(Some(event)) = futures_util::FutureExt::now_or_never(events.next()) {
            errors.extend(if let Event::Error(error) = event { Some(error) } else { None });
        }
        let error = link.node.error(&errors[0]);
        let Some(largest) = errors.iter().find_map(message_limit) else { return Err(error) };
        self.largest = largest;
        Err(Error::TooLarge(error.to_string()))
    }
}

async fn connect<'a>(open: &'a mut Option<Open>, broker: &Broker) -> Result<&'a mut Open> {
    Ok(match open {
        Some(open) => open,
        closed => {
            let link = broker.link("publisher").await?;
            link.node.call(link.channel.confirm_select(Default::default())).await?;
            closed.insert(Open { events: Box::pin(link.connection.events_listener()), link })
        }
    })
}

struct Alarm {
    report: watch::Sender<Refusal>,
    trouble: Option<Trouble>,
}

impl Alarm {
    /// Takes note of an alarm's start or end. Returns any other event.
    fn note(&mut self, event: Event) -> Option<Event> {
        match event {
            Event::ConnectionBlocked(reason) => {
                let cause = format!("RabbitMQ is blocking publishers, because it is {reason}");
                warn!("{cause}; waiting until that clears");
                self.set(Some(Trouble::new(cause + "; give it more")));
            }
            Event::ConnectionUnblocked => {
                info!("RabbitMQ takes messages again");
                self.set(None);
            }
            other => return Some(other),
        }
        None
    }

    fn set(&mut self, trouble: Option<Trouble>) {
        self.report.send_modify(|refusal| refusal.alarm = trouble.is_some());
        self.trouble = trouble;
    }

    fn note_full_queue(&self, is_full: bool) {
        self.report.send_if_modified(|refusal| std::mem::replace(&mut refusal.full_queue, is_full) != is_full);
    }
}
