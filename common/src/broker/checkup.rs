//! Examines RabbitMQ for `doctor`. AMQP cannot ask for limits or policies, so this tries them on a scratch queue.

use std::io::{Read, Write};
use std::sync::Mutex;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use lapin::options::{BasicNackOptions, QueueDeclareOptions};
use lapin::{BasicProperties, Event};

use super::link::{Link, dial, message_limit};
use super::subscription::CONSUMERS_A_CHANNEL;
use super::{Broker, Queue, topology};
use crate::checkup::{Finding, Level};
use crate::text::thousands;
use crate::{Error, Result};

const TRIED_LENGTH: u64 = 2000;
const TRIED_DELIVERIES: usize = 25;
const TRIED_LIFE: Duration = Duration::from_secs(5);
const TRIED_BYTES: usize = 2 * 1024 * 1024;
const NEEDED_BYTES: usize = 512 * 1024;

impl Broker {
    /// It declares the crawl's queues, as a crawl would.
    pub async fn checkup(&self) -> Vec<Finding> {
        let declared = self.declare().await.map(|()| "the crawl's queues exist, and this user may use them");
        let mut findings = vec![Finding::of("RabbitMQ's queues", declared)];
        if findings[0].level == Level::Error {
            return findings;
        }
        findings.push(self.version().await);
        let links = tokio::try_join!(self.link("doctor"), self.link("doctor"));
        let allowed = links.as_ref().map(|_| "it allows the three that a worker needs");
        findings.push(Finding::of("RabbitMQ's connections", allowed));
        let Ok((first, mut second)) = links else { return findings };
        let alarm = alarm(&first).await;
        findings.push(Finding::of("RabbitMQ's alarms", alarm.clone()));
        if alarm.is_ok() {
            findings.extend([message_size(&first).await, self.policies(&mut second).await]);
            first.close().await;
        }
        second.close().await;
        findings
    }

    async fn version(&self) -> Finding {
        let broker = self.clone();
        let version = tokio::task::spawn_blocking(move || broker.greeted_version()).await.ok().flatten();
        let numbers = |version: &str| version.split('.').map_while(|part| part.parse().ok()).collect::<Vec<u32>>();
        let (level, detail) = match version {
            None => (Level::Warning, "it does not say; Leveret needs 3.10 or later".to_owned()),
            Some(version) if numbers(&version) < vec![3, 10] => {
                (Level::Error, format!("{version} can lose tasks between two queues; upgrade it to 3.10 or later"))
            }
            Some(version) => (Level::Ok, version),
        };
        Finding::new("RabbitMQ's version", level, detail)
    }

    /// lapin keeps the server's greeting to itself, so this asks for another.
    fn greeted_version(&self) -> Option<String> {
        let node = &self.inner.nodes[self.inner.preferred.load(std::sync::atomic::Ordering::Relaxed)];
        let mut stream = dial(node, &self.inner.tls, &Mutex::default()).ok()?;
        stream.set_nonblocking(false).and(stream.set_read_timeout(Some(Duration::from_secs(3)))).ok()?;
        let mut head = [0; 7];
        stream.write_all(b"AMQP\0\0\x09\x01").and_then(|()| stream.read_exact(&mut head)).ok()?;
        let mut greeting = vec![0; u16::from_be_bytes([head[5], head[6]]).into()];
        stream.read_exact(&mut greeting).ok()?;
        let key = b"\x07versionS\0\0\0";
        let value = greeting.get(greeting.windows(key.len()).position(|bytes| bytes == key)? + key.len()..)?;
        let version = value.get(1..=usize::from(*value.first()?))?;
        Some(crate::text::excerpt(&String::from_utf8_lossy(version)))
    }

    /// Its name starts like that of `failed_urls`, so that most patterns which cover that queue cover this one.
    async fn policies(&self, link: &mut Link) -> Finding {
        let name = format!("{}.doctor", self.queue_name(Queue::Failed));
        let (durable, arguments) =
            (QueueDeclareOptions { durable: true, ..Default::default() }, Queue::Failed.arguments(""));
        if let Err(error) = link.node.declare(&name, link.channel.queue_declare(&name, durable, arguments)).await {
            let detail = format!("not tried, since the scratch queue `{name}` was refused: {error}");
            return Finding::new("RabbitMQ's policies", Level::Warning, detail);
        }
        let tried = try_policies(link, &name).await;
        let delete = |link: &Link| {
            let (channel, node, name) = (link.channel.clone(), link.node.clone(), name.clone());
            async move { node.call(channel.queue_delete(&name, Default::default())).await }
        };
        let _ = self.control(|link, _| Box::pin(delete(link))).await;
        Finding::of("RabbitMQ's policies", tried)
    }
}

async fn publish(link: &Link, queue: &str, body: &[u8]) -> lapin::Result<bool> {
    let sent = link.channel.basic_publish("", queue, Default::default(), body, BasicProperties::default()).await?;
    Ok(sent.await?.is_ack())
}

/// The broker tells only a publisher of an alarm, so this publishes to no queue.
async fn alarm(link: &Link) -> Result<&'static str> {
    let mut events = std::pin::pin!(link.connection.events_listener());
    link.node.call(link.channel.confirm_select(Default::default())).await?;
    let blocked = async {
        while let Some(event) = events.next().await {
            if let Event::ConnectionBlocked(reason) = event {
                return reason;
            }
        }
        std::future::pending().await
    };
    let twice = async { publish(link, "", b"x").await.and(publish(link, "", b"x").await) };
    tokio::select! {
        biased;
        reason = blocked => Err(link.node.away(format!("it blocks publishers, because it is {reason}; give it more"))),
        published = link.node.call(twice) => published.map(|_| "none"),
    }
}

async fn message_size(link: &Link) -> Finding {
    let tried = link.node.call(async { Ok(publish(link, "", &vec![0; TRIED_BYTES]).await) }).await;
    let (level, remedy, limit) = match tried.map(|published| published.err().as_ref().and_then(message_limit)) {
        Err(error) => return Finding::of("RabbitMQ's message size", Err::<&str, _>(error)),
        Ok(None) => (Level::Ok, " or more", TRIED_BYTES),
        Ok(Some(limit @ NEEDED_BYTES..)) => (
            Level::Warning,
            ", so with --output amqp a larger record is a dead letter; raise max_message_size to keep those",
            limit,
        ),
        Ok(Some(limit)) => (Level::Error, "; raise max_message_size to 524288 or more", limit),
    };
    Finding::new("RabbitMQ's message size", level, format!("it takes {} bytes{remedy}", thousands(limit as u64)))
}

async fn try_policies(link: &mut Link, name: &str) -> Result<String> {
    let deletes = |policy: &str| {
        Error::Fatal(format!(
            "a policy's {policy} deletes messages without a word; take the queues url_tasks*, failed_urls and \
             url_results out of its pattern (see `rabbitmqctl list_policies` and `list_operator_policies`)"
        ))
    };
    let (channel, node) = (link.channel.clone(), link.node.clone());
    node.call(channel.confirm_select(Default::default())).await?;
    node.call(channel.queue_purge(name, Default::default())).await?;
    node.call(publish(link, name, b"x")).await?;
    for _ in 0..TRIED_DELIVERIES {
        let got = node.call(channel.basic_get(name, Default::default())).await?;
        let tag = got.ok_or_else(|| deletes("delivery-limit or message-ttl"))?.delivery_tag;
        node.call(channel.basic_nack(tag, BasicNackOptions { multiple: false, requeue: true })).await?;
    }
    let taken = node.call(try_join_all((1..TRIED_LENGTH).map(|_| publish(link, name, b"x")))).await?;
    let mut count = async || topology::depth(link, name).await.map(|depth| depth.unwrap_or_default().messages);
    if taken.contains(&false) || count().await? < TRIED_LENGTH {
        return Err(deletes("max-length"));
    }
    tokio::time::sleep(TRIED_LIFE).await;
    if count().await? < TRIED_LENGTH {
        return Err(deletes("message-ttl"));
    }
    for _ in 0..CONSUMERS_A_CHANNEL {
        node.call(channel.basic_qos(1, Default::default())).await?;
        node.call(channel.basic_consume(name, "", Default::default(), Default::default())).await?;
    }
    let (length, life) = (thousands(TRIED_LENGTH), TRIED_LIFE.as_secs());
    Ok(format!(
        "a scratch queue kept {length} messages for {life} s and through {TRIED_DELIVERIES} deliveries; `leveret audit` finds what a looser policy deletes"
    ))
}
