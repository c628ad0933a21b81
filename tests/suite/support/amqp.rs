//! Another program's view of the broker.

use lapin::options::{BasicGetOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties, ExchangeKind};

use super::{RUNTIME, Rig};

pub(crate) fn with_channel<T>(rig: &Rig, work: impl AsyncFnOnce(&Channel) -> lapin::Result<T>) -> lapin::Result<T> {
    RUNTIME.block_on(async {
        let properties = ConnectionProperties::default().with_executor(tokio_executor_trait::Tokio::current());
        let properties = properties.with_reactor(tokio_reactor_trait::Tokio::current());
        let connection = Connection::connect(&rig.endpoints.amqp_url, properties).await?;
        let channel = connection.create_channel().await?;
        let result = work(&channel).await?;
        channel.close(200, "done").await?;
        connection.close(200, "done").await?;
        Ok(result)
    })
}

pub(crate) fn publish(rig: &Rig, queue: &str, bodies: &[impl AsRef<[u8]>]) {
    let published = with_channel(rig, async |channel| {
        channel.confirm_select(Default::default()).await?;
        let (mut confirms, queue) = (Vec::new(), rig.queue(queue));
        for body in bodies {
            let persistent = BasicProperties::default().with_delivery_mode(2);
            confirms.push(channel.basic_publish("", &queue, Default::default(), body.as_ref(), persistent).await?);
        }
        for confirm in confirms {
            assert!(confirm.await?.is_ack());
        }
        Ok(())
    });
    published.unwrap();
}

/// Removes and returns every message.
pub(crate) fn take_all(rig: &Rig, queue: &str) -> Vec<String> {
    let taken = with_channel(rig, async |channel| {
        let mut bodies = Vec::new();
        while let Some(message) = channel.basic_get(&rig.queue(queue), BasicGetOptions { no_ack: true }).await? {
            bodies.push(String::from_utf8(message.delivery.data).unwrap());
        }
        Ok(bodies)
    });
    taken.unwrap()
}

/// The text of what the queues of tasks and dead letters hold. It all stays there.
pub(crate) fn contents(rig: &Rig) -> String {
    let queues =
        (0..8).map(|power| format!("url_tasks.wait.{}s", 1 << power)).chain(["url_tasks".into(), "failed_urls".into()]);
    let read = with_channel(rig, async |channel| {
        let mut text = String::new();
        for queue in queues {
            while let Some(message) = channel.basic_get(&rig.queue(&queue), Default::default()).await? {
                text += &String::from_utf8_lossy(&message.delivery.data);
            }
        }
        Ok(text)
    });
    read.unwrap()
}

pub(crate) fn declare_queue(rig: &Rig, queue: &str, arguments: FieldTable) -> lapin::Result<()> {
    let durable = QueueDeclareOptions { durable: true, ..Default::default() };
    with_channel(rig, async |channel| channel.queue_declare(&rig.queue(queue), durable, arguments).await.map(drop))
}

/// Holds a message of its own until the broker closes the channel for that.
pub(crate) fn await_consumer_timeout(rig: &Rig) {
    let mut quorum = FieldTable::default();
    quorum.insert("x-queue-type".into(), lapin::types::AMQPValue::LongString("quorum".into()));
    declare_queue(rig, "witness", quorum).unwrap();
    publish(rig, "witness", &["held"]);
    let _closed = with_channel(rig, async |channel| {
        assert!(channel.basic_get(&rig.queue("witness"), Default::default()).await?.is_some());
        super::until("the broker's consumer timeout has passed", || !channel.status().connected());
        Ok(())
    });
}

pub(crate) fn declare_exchange(rig: &Rig, name: &str) {
    let (name, durable) = (rig.queue(name), ExchangeDeclareOptions { durable: true, ..Default::default() });
    with_channel(rig, async |channel| {
        channel.exchange_declare(&name, ExchangeKind::Fanout, durable, Default::default()).await
    })
    .unwrap();
}

pub(crate) fn delete_queues(rig: &Rig) {
    let waits = (0..16).map(|power| format!("url_tasks.wait.{}s", 1 << power));
    let ready = (1..=10).map(|level| format!("url_tasks.p{level}"));
    let _ = with_channel(rig, async |channel| {
        for queue in waits.chain(ready).chain(
            ["url_tasks", "url_tasks.packed", "url_tasks.browser", "url_tasks.orders", "failed_urls", "url_results"]
                .map(String::from),
        ) {
            channel.queue_delete(&rig.queue(&queue), Default::default()).await?;
        }
        Ok(())
    });
}
