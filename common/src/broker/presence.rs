//! Lets a producer that cannot reach Redis show through the broker that it is still at work.

use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};

use super::link::Link;
use super::{Broker, topology};
use crate::Result;

/// A consumer of a queue that never holds a message, and that goes with its last consumer.
pub(crate) struct Presence {
    link: Link,
    _consumer: lapin::Consumer,
}

fn name(prefix: &str) -> String {
    format!("{prefix}url_tasks.producers")
}

impl Presence {
    pub(crate) async fn show(broker: &Broker) -> Result<Self> {
        let (link, name, mut classic) =
            (broker.link("presence").await?, name(&broker.inner.prefix), FieldTable::default());
        classic.insert("x-queue-type".into(), AMQPValue::LongString("classic".into()));
        // RabbitMQ 4.3 refuses a queue that is neither durable nor exclusive.
        let options = QueueDeclareOptions { durable: true, auto_delete: true, ..Default::default() };
        link.node.declare(&name, link.channel.queue_declare(&name, options, classic)).await?;
        let consume = link.channel.basic_consume(&name, "", Default::default(), Default::default());
        Ok(Self { _consumer: link.node.call(consume).await?, link })
    }

    pub(crate) fn is_shown(&self) -> bool {
        self.link.channel.status().connected()
    }

    pub(crate) async fn count(broker: &Broker) -> Result<u64> {
        let depth =
            broker.control(|link, prefix| Box::pin(async { topology::depth(link, &name(prefix)).await })).await?;
        Ok(depth.map_or(0, |depth| depth.consumers.into()))
    }
}
