//! Redis, which only coordinates: the ledger, leases, host gates and the fleet. Anything that must be atomic is a
//! script in `lua/`.

mod address;
mod checkup;
mod claim;
mod cluster;
mod connection;
mod failures;
mod feed;
mod fleet;
#[cfg(test)]
mod gate_tests;
mod hosts;
mod jar;
mod ledger;
mod lock;
mod notes;
mod orders;
mod redirects;
mod robots;
mod round;
#[cfg(test)]
mod round_tests;
mod rows;
mod sample;
mod script;
#[cfg(test)]
mod test_redis;

use std::sync::Arc;

use redis::{Cmd, FromRedisValue, Pipeline};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use claim::{Answer, Check, Claim, Claimant, RobotsState, SlotWanted, TOP_LINE};
use connection::Connector;
pub(crate) use failures::Why;
pub use failures::{FailedAttempt, HISTORY_DAYS, Lettered};
pub use feed::{Feed, FeedKind};
pub use fleet::{Beat, Join, Joined, LATENCY_BOUNDS, Orders, Recall, Report, Survey};
pub use hosts::{DEFAULT_HOST_RATE, HostLimits, HostState, Limit, LimitBy, Limits};
pub use jar::CookieChange;
pub(crate) use ledger::Mark;
pub use ledger::{Edit, Edited, Known, LedgerEntry, LedgerKey, Standing, TaskState};
pub use lock::Hold;
pub use notes::RunNotes;
pub use orders::Order;
pub use redirects::{Onward, TargetClaim};
pub use round::{HostRound, Release, Round, RoundReply, SlotReport, Subject, Verdict};
pub use sample::Sampled;
use script::{Rows, Script, disagreement};

use crate::Result;
use crate::retry::{Patience, Service, patiently};
use crate::tls::ServiceTls;

#[derive(Clone)]
pub struct Store {
    connector: Arc<Connector>,
    /// The crawl's, which is empty for the default one.
    name: Arc<str>,
    pub(crate) patience: Patience,
}

impl Store {
    /// `name` is the crawl's.
    pub fn new(url: &str, name: &str, tls: ServiceTls) -> anyhow::Result<Self> {
        let connector = Arc::new(Connector::new(url, tls, cluster::prefix(name))?);
        Ok(Self { connector, name: name.into(), patience: Patience::Brief })
    }

    /// The same store, for work that outlasts any outage.
    pub fn patient(self) -> Self {
        Self { patience: Patience::Forever, ..self }
    }

    /// The same store, for a call that may as well fail.
    fn impatient(&self) -> Self {
        Self { patience: Patience::Brief, ..self.clone() }
    }

    /// The default crawl's keys depend on whether Redis is a cluster, so this may have to connect.
    async fn key(&self, rest: &str) -> Result<String> {
        let is_cluster = || self.connector.is_cluster();
        Ok(if self.name.is_empty() && !patiently(Service::Redis, self.patience, is_cluster).await? {
            format!("leveret:{{}}:{rest}")
        } else {
            cluster::prefix(&self.name) + rest
        })
    }

    async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let attempt = || self.connector.call(|mut redis| async move { command.query_async(&mut redis).await });
        patiently(Service::Redis, self.patience, attempt).await
    }

    async fn pipeline<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T> {
        let attempt = || self.connector.call(|mut redis| async move { commands.query_async(&mut redis).await });
        patiently(Service::Redis, self.patience, attempt).await
    }

    async fn run<T: DeserializeOwned>(&self, script: &Script, input: impl Serialize) -> Result<T> {
        self.run_on(script, input, &[]).await
    }

    /// The script reads each of `lists` by its name.
    async fn run_on<T: DeserializeOwned>(&self, script: &Script, input: impl Serialize, lists: &[Rows]) -> Result<T> {
        let mut call = script.loaded(lists).prepare_invoke();
        call.key(self.key("").await?).arg(rmp_serde::to_vec_named(&input).map_err(disagreement)?);
        for rows in lists {
            call.arg(&rows.packed);
        }
        let call = &call;
        let attempt = || self.connector.call(|mut redis| async move { call.invoke_async::<Vec<u8>>(&mut redis).await });
        let output = patiently(Service::Redis, self.patience, attempt).await?;
        rmp_serde::from_slice(&output).map_err(disagreement)
    }

    /// Connects once, to see whether Redis is there and has loaded its data.
    pub async fn ping(&self) -> Result<()> {
        let key = cluster::prefix(&self.name);
        self.connector.call(|mut redis| async move { redis::cmd("EXISTS").arg(key).exec_async(&mut redis).await }).await
    }

    /// Deletes the crawl's keys that start with `start` and that `doomed` picks by the rest of their name.
    async fn delete_where(&self, start: &str, doomed: impl Fn(&[u8]) -> bool) -> Result<()> {
        let (start, mut cursor) = (self.key(start).await?, 0u64);
        loop {
            let mut scan = redis::cmd("SCAN");
            scan.arg(cursor).arg("MATCH").arg(format!("{start}*")).arg("COUNT").arg(5000);
            let (next, mut keys): (u64, Vec<Vec<u8>>) = self.query(&scan).await?;
            keys.retain(|key| doomed(&key[start.len()..]));
            if !keys.is_empty() {
                self.query::<()>(redis::cmd("UNLINK").arg(keys)).await?;
            }
            if next == 0 {
                return Ok(());
            }
            cursor = next;
        }
    }

    /// Deletes everything that Redis holds of the crawl.
    pub async fn erase(&self) -> Result<()> {
        self.delete_where("", |_| true).await
    }
}
