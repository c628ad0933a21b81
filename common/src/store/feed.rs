//! The user's own keys: one that other programs fill with start URLs, as for scrapy-redis, and one that takes results.

use redis::{Cmd, FromRedisValue};

use super::Store;
use crate::retry::{Service, patiently};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FeedKind {
    List,
    Set,
    SortedSet,
}

/// Entries that have been read, and are still in their key.
pub struct Feed {
    pub kind: FeedKind,
    pub entries: Vec<Vec<u8>>,
}

impl Store {
    /// On a cluster, the user's `key` may be on another shard than the crawl.
    async fn query_beside<T: FromRedisValue>(&self, key: &str, command: &Cmd) -> Result<T> {
        let attempt =
            || self.connector.call_beside(key, |mut redis| async move { command.query_async(&mut redis).await });
        patiently(Service::Redis, self.patience, attempt).await
    }

    /// Pushes results on the right of a list of the user's.
    pub async fn push(&self, key: &str, values: &[&[u8]]) -> Result<()> {
        self.query_beside(key, redis::cmd("RPUSH").arg(key).arg(values)).await
    }

    /// Reads up to `most` entries in the order in which scrapy-redis pops them. `None` when there are none.
    pub async fn peek_feed(&self, key: &str, most: usize) -> Result<Option<Feed>> {
        let kind: String = self.query_beside(key, redis::cmd("TYPE").arg(key)).await?;
        let (kind, read) = match kind.as_str() {
            "none" => return Ok(None),
            "list" => (FeedKind::List, redis::cmd("LRANGE").arg(key).arg(0).arg(most - 1).clone()),
            "set" => (FeedKind::Set, redis::cmd("SRANDMEMBER").arg(key).arg(most).clone()),
            "zset" => (FeedKind::SortedSet, redis::cmd("ZREVRANGE").arg(key).arg(0).arg(most - 1).clone()),
            other => {
                return Err(Error::Fatal(format!("`{key}` is a Redis {other}; name a list, a set or a sorted set")));
            }
        };
        let entries: Vec<Vec<u8>> = self.query_beside(key, &read).await?;
        Ok((!entries.is_empty()).then_some(Feed { kind, entries }))
    }

    /// Removes entries by their value, since others may have been pushed on either side meanwhile.
    ///
    /// It is tried once: sent again after a lost answer, it could remove equal entries that were never read. Entries
    /// that stay are only read again.
    pub async fn remove_fed(&self, key: &str, feed: &Feed) -> Result<()> {
        let mut commands = redis::pipe();
        for entry in &feed.entries {
            match feed.kind {
                FeedKind::List => commands.lrem(key, 1, entry),
                FeedKind::Set => commands.srem(key, entry),
                FeedKind::SortedSet => commands.zrem(key, entry),
            };
        }
        match self.connector.call_beside(key, |mut redis| async move { commands.exec_async(&mut redis).await }).await {
            Err(Error::Away(_)) => Ok(()),
            result => result,
        }
    }
}
