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

use super::link::{CALL_TIME, Link};
use super::{Broker, Queue, Route, topology};
use crate::retry::{Outage, Patience, Service};
use crate::{Error, Result};

const PERSISTENT: u8 = 2;
/// Requests are merged up to this many messages, which are all sent before the first confirm is awaited.
const WINDOW: usize = 4096;

#[derive(Clone, Debug)]
pub struct Message {
    pub route: Route,
    pub body: Bytes,
}

struct Request {
    messages: Vec<Message>,
    confirmed: oneshot::Sender<Result<()>>,
}

/// A handle to the task that owns the channel: lapin numbers confirms and queues frames in two steps.
#[derive(Clone)]
pub struct Publisher {
    requests: mpsc::UnboundedSender<Request>,
    blocked: watch::Receiver<bool>,
}

impl Publisher {
    /// It has a connection of its own, since one that the broker blocks cannot even ack.
    pub fn start(broker: &Broker) -> Self {
        let (requests, inbox) = mpsc::unbounded_channel();
        let (report, blocked) = watch::channel(false);
        tokio::spawn(Owner { broker: broker.clone(), open: None, blocked: report }.run(inbox));
        Self { requests, blocked }
    }

    /// Queues the messages now, in order. The future ends when the broker has confirmed them all, however long that
    /// takes; after a lost connection some may be in their queue twice.
    pub fn publish(&self, messages: Vec<Message>) -> impl Future<Output = Result<()>> + use<> {
        let (confirmed, confirmation) = oneshot::channel();
        if messages.is_empty() {
            let _ = confirmed.send(Ok(()));
        } else {
            let _ = self.requests.send(Request { messages, confirmed });
        }
        async { confirmation.await.unwrap_or_else(|_| Err(Error::Fatal("the publisher has stopped".to_owned()))) }
    }

    pub fn is_blocked(&self) -> bool {
        *self.blocked.borrow()
    }

    /// Ends when a memory or disk alarm blocks publishing.
    pub async fn blocked(&self) {
        let _ = self.blocked.clone().wait_for(|blocked| *blocked).await;
    }
}

struct Owner {
    broker: Broker,
    open: Option<Open>,
    blocked: watch::Sender<bool>,
}

struct Open {
    link: Link,
    events: Pin<Box<dyn Stream<Item = Event> + Send>>,
}

impl Owner {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Request>) {
        while let Some(first) = self.next_request(&mut inbox).await {
            let mut size = first.messages.len();
            let mut requests = vec![first];
            while let Some(next) = (size < WINDOW).then(|| inbox.try_recv().ok()).flatten() {
                size += next.messages.len();
                requests.push(next);
            }
            requests.retain(|request| !request.confirmed.is_closed());
            let messages = requests.iter_mut().flat_map(|request| request.messages.drain(..)).collect();
            let result = self.deliver(messages).await;
            for request in requests {
                let _ = request.confirmed.send(result.clone());
            }
        }
        if let Some(open) = self.open {
            open.link.close().await;
        }
    }

    /// Alarms come and go, and connections break, while there is nothing to publish too.
    async fn next_request(&mut self, inbox: &mut mpsc::UnboundedReceiver<Request>) -> Option<Request> {
        while let Some(open) = &mut self.open {
            tokio::select! {
                request = inbox.recv() => return request,
                Some(event) = open.events.next() => {
                    if let Some(Event::Error(_)) = note_alarm(event, &self.blocked) {
                        self.disconnect();
                    }
                }
            }
        }
        inbox.recv().await
    }

    fn disconnect(&mut self) {
        if self.open.take().is_some() {
            Service::Broker.count_reconnect();
        }
        self.blocked.send_replace(false);
    }

    async fn deliver(&mut self, messages: Vec<Message>) -> Result<()> {
        let mut outage = Outage::new(Service::Broker, Patience::Forever);
        while let Err(error) = self.try_deliver(&messages).await {
            self.disconnect();
            outage.wait(error).await?;
            // Whatever failed may have been a deleted queue.
            match self.declare(&messages).await {
                Ok(()) | Err(Error::Away(_)) => {}
                fatal => return fatal,
            }
        }
        outage.end();
        Ok(())
    }

    async fn declare(&mut self, messages: &[Message]) -> Result<()> {
        let (mut link, prefix) = (self.broker.link("control").await?, &self.broker.inner.prefix);
        if messages.iter().any(|message| message.route == Route::To(Queue::Results)) {
            topology::declare_results(&mut link, prefix).await?;
        }
        topology::declare(&mut link, prefix).await?;
        link.close().await;
        Ok(())
    }

    /// lapin cannot tell which message a return belongs to, so a window counts as a whole or not at all.
    async fn try_deliver(&mut self, messages: &[Message]) -> Result<()> {
        let Open { link, events } = match &mut self.open {
            Some(open) => open,
            closed => {
                let link = self.broker.link("publisher").await?;
                link.node.call(link.channel.confirm_select(Default::default())).await?;
                closed.insert(Open { events: Box::pin(link.connection.events_listener()), link })
            }
        };
        let (channel, prefix) = (&link.channel, &self.broker.inner.prefix);
        let publish = |message: &Message| {
            let (message, options) = (message.clone(), BasicPublishOptions { mandatory: true, immediate: false });
            async move {
                let (exchange, key) = message.route.address(prefix);
                let properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
                channel.basic_publish(&exchange, &key, options, &message.body, properties).await?.await
            }
        };
        let mut confirms: FuturesOrdered<_> = messages.iter().map(publish).collect();
        let (mut heard, mut deadline) = (false, std::pin::pin!(sleep_until(Instant::now() + CALL_TIME)));
        loop {
            tokio::select! {
                biased;
                confirm = confirms.next() => match confirm {
                    None => return Ok(()),
                    Some(Ok(Confirmation::Ack(None))) => heard = true,
                    Some(Ok(_)) => return Err(link.node.away("a queue is missing or refused a message")),
                    Some(Err(error)) => return Err(link.node.error(&error)),
                },
                Some(event) = events.next() => match note_alarm(event, &self.blocked) {
                    Some(Event::Error(error)) => return Err(link.node.error(&error)),
                    _ => heard = true,
                },
                () = &mut deadline => {
                    if !std::mem::take(&mut heard) && !*self.blocked.borrow() {
                        return Err(link.node.silent());
                    }
                    deadline.as_mut().reset(Instant::now() + CALL_TIME);
                }
            }
        }
    }
}

/// Takes note of an alarm's start or end. Returns any other event.
fn note_alarm(event: Event, blocked: &watch::Sender<bool>) -> Option<Event> {
    match &event {
        Event::ConnectionBlocked(reason) => {
            warn!("RabbitMQ is blocking publishers, because it is {reason}; waiting until that clears");
        }
        Event::ConnectionUnblocked => info!("RabbitMQ takes messages again"),
        _ => return Some(event),
    }
    blocked.send_replace(matches!(event, Event::ConnectionBlocked(_)));
    None
}
