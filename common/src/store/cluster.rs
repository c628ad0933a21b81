//! Redis Cluster. A crawl's keys share one slot, so all that is needed is the master of that slot.

use redis::aio::MultiplexedConnection;
use redis::{ErrorKind, RedisResult, Value, from_redis_value_ref};

/// A node's host and port. The host is empty where the cluster says "the one that you asked".
pub(super) type Node = (String, u16);

/// An empty tag would be none, so the default crawl has one that is no crawl's name.
pub(super) fn prefix(name: &str) -> String {
    format!("leveret:{{{}}}:", if name.is_empty() { "~" } else { name })
}

pub(super) struct Layout {
    pub master: Node,
    /// Replicas too.
    pub nodes: Vec<Node>,
}

/// Asks a server where `key` is. `None` if it is no cluster, or will not say.
pub(super) async fn locate(connection: &mut MultiplexedConnection, key: &str) -> RedisResult<Option<Layout>> {
    let slot: u16 = match redis::cmd("CLUSTER").arg("KEYSLOT").arg(key).query_async(connection).await {
        Err(error) if matches!(error.code(), Some("ERR" | "NOPERM")) && !error.to_string().contains("max number") => {
            return Ok(None);
        }
        slot => slot?,
    };
    let ranges: Vec<Vec<Value>> = redis::cmd("CLUSTER").arg("SLOTS").query_async(connection).await?;
    let (mut master, mut nodes) = (None, Vec::new());
    for range in &ranges {
        let [first, last, servers @ ..] = &range[..] else { continue };
        let servers: Vec<Node> = servers.iter().filter_map(node).collect();
        if (from_redis_value_ref(first)?..=from_redis_value_ref(last)?).contains(&slot) {
            master = servers.first().cloned();
        }
        nodes.extend(servers);
    }
    nodes.sort();
    nodes.dedup();
    let master = master.ok_or((ErrorKind::Io, "no node of the cluster serves the slot"))?;
    Ok(Some(Layout { master, nodes }))
}

fn node(server: &Value) -> Option<Node> {
    let [host, port, ..] = server.as_sequence()? else { return None };
    Some((from_redis_value_ref(host).unwrap_or_default(), from_redis_value_ref(port).ok()?))
}
