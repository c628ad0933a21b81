//! An operator's standing orders: a pause, a drop, a tick of `beat`. Workers read them from Redis. The broker holds a
//! copy of them all in one message, so that they outlast Redis.

use std::time::Duration;

use tokio::time::timeout;
use tracing::warn;

use crate::broker::{Message, Publisher, Queue, Route, Subscription};
use crate::drops::Choice;
pub use crate::store::Order;
use crate::task::Run;
use crate::{Crawl, Error, Result};

const COPY_TIME: Duration = Duration::from_secs(8);

impl Order {
    pub fn pause(is_paused: bool) -> Self {
        Self::new("paused", Run::default(), if is_paused { "yes" } else { "" })
    }

    pub fn drop(run: Run, choice: &Choice, undo: bool) -> Self {
        let rule = serde_json::json!(choice).to_string();
        Self::new(format!("drop:{}:{rule}", run.0), run, if undo { String::new() } else { rule })
    }
}

/// The order holds at once, even if the broker is away. The next worker to start then makes the copy.
pub async fn give(crawl: &Crawl, order: Order) -> Result<()> {
    crawl.store.merge_orders(&[order], false).await?;
    let copy = async {
        crawl.broker.declare().await?;
        exchange(crawl).await
    };
    match timeout(COPY_TIME, copy).await.unwrap_or(Ok(false)) {
        Ok(true) => {}
        Ok(false) | Err(Error::Away(_)) => {
            warn!("RabbitMQ has not taken its copy of this order, so for now only Redis has it")
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

/// Makes good whatever either service has lost. The queues must have been declared.
pub async fn restore(crawl: &Crawl) -> Result<()> {
    let once = || async {
        // The lock must not be held through an outage of the broker, since an operator may be waiting for it.
        exchange(&Crawl { broker: crawl.broker.impatient(), ..crawl.clone() }).await.map(drop)
    };
    crate::retry::patiently(crate::retry::Service::Broker, crawl.broker.patience, once).await
}

/// Every order, as Redis has it.
pub async fn all(crawl: &Crawl) -> Result<Vec<Order>> {
    crawl.store.merge_orders(&[], false).await
}

/// Returns whether the broker has a copy of every order.
async fn exchange(crawl: &Crawl) -> Result<bool> {
    // The broker does not count a message that another process is reading.
    let has_none = crawl.broker.depth(Queue::Orders).await? == Default::default();
    if has_none
        && all(crawl).await?.is_empty()
        && !crawl.store.is_locked("orders").await?
        && crawl.broker.depth(Queue::Orders).await? == Default::default()
    {
        return Ok(crawl.store.merge_orders(&[], true).await?.is_empty());
    }
    let lock = crawl.store.lock("orders", || ()).await?;
    let exchanged = exchange_alone(crawl).await;
    lock.release().await;
    exchanged
}

/// The copy is replaced each time, since handing it back would count against a policy's delivery limit.
async fn exchange_alone(crawl: &Crawl) -> Result<bool> {
    let mut subscription = Subscription::open(&crawl.broker, "orders").await?;
    let held = match crawl.broker.depth(Queue::Orders).await?.messages {
        0 => Vec::new(),
        count => subscription.look(Queue::Orders, count as usize, COPY_TIME).await?,
    };
    let copies = held.iter().filter_map(|copy| serde_json::from_slice::<Vec<Order>>(&copy.body).ok());
    let orders = crawl.store.merge_orders(&copies.flatten().collect::<Vec<_>>(), true).await?;
    let (publisher, copy) = (Publisher::start(&crawl.broker), serde_json::json!(orders).to_string());
    let is_copied = orders.is_empty()
        || tokio::select! {
            confirmed = timeout(COPY_TIME, publisher.publish(vec![Message::new(Route::To(Queue::Orders), copy)])) => confirmed.is_ok_and(|result| result.is_ok()),
            () = publisher.blocked() => false,
        };
    held.into_iter().filter(|_| is_copied).for_each(|copy| copy.ack());
    subscription.close().await.map(|()| is_copied)
}
