//! The limits that the fleet holds to for each host, and what the gate knows of one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Store;
use super::script::script;
use crate::ByHost;
use crate::Result;
use crate::task::{Render, Run};

pub const DEFAULT_HOST_RATE: f64 = 4.0;

/// Zero is no limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    pub rate: f64,
    pub concurrency: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostLimits {
    pub rate: Option<f64>,
    pub concurrency: Option<u32>,
}

/// What shares one rate and concurrency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum LimitBy {
    /// Each name
    Host,
    /// All names under one registered domain
    Domain,
    /// All names on one address
    Ip,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub all: HostLimits,
    pub hosts: ByHost<HostLimits>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<LimitBy>,
    /// `--render`, which a worker without a browser must know of, so that it leaves those pages to others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub render: Option<Render>,
}

impl Limits {
    pub fn are_shared(&self) -> bool {
        self.by.is_some_and(|by| by != LimitBy::Host)
    }

    /// What the hosts' tables say of a host, or of a group.
    pub fn own(&self, host: &str) -> HostLimits {
        self.hosts.all_of(host).fold(HostLimits::default(), |near, (_, far)| HostLimits {
            rate: near.rate.or(far.rate),
            concurrency: near.concurrency.or(far.concurrency),
        })
    }

    pub fn of(&self, host: &str) -> Limit {
        let own = self.own(host);
        Limit {
            rate: own.rate.or(self.all.rate).unwrap_or(DEFAULT_HOST_RATE),
            concurrency: own.concurrency.or(self.all.concurrency).unwrap_or(4),
        }
    }

    /// These limits, with the fleet's wherever they say nothing.
    pub fn over(&self, fleet: &Self) -> Self {
        let all = HostLimits {
            rate: self.all.rate.or(fleet.all.rate),
            concurrency: self.all.concurrency.or(fleet.all.concurrency),
        };
        Self {
            all,
            hosts: fleet.hosts.clone().into_iter().chain(self.hosts.clone()).collect(),
            by: self.by.or(fleet.by),
            render: self.render.or(fleet.render),
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub fn from_json(json: Option<&str>) -> Self {
        json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct HostState {
    pub host: String,
    /// How many names share this allowance.
    #[serde(skip)]
    pub names: u64,
    /// Its tasks that have not ended.
    pub backlog: u64,
    pub latency_ms: Option<f64>,
    pub crawl_delay_ms: Option<f64>,
    /// The time between requests, after the host asked for a slower pace.
    pub slowed_ms: Option<f64>,
    pub blocked_ms: f64,
    pub down: bool,
    /// The reason of its last failure, if it is down or has never answered.
    pub failing: Option<String>,
    pub given_up: bool,
    pub has_parked: bool,
}

fn largest(sums: &BTreeMap<String, (u64, u64)>, most: usize) -> impl Iterator<Item = (&String, &(u64, u64))> {
    let mut sums: Vec<_> = sums.iter().collect();
    sums.sort_by_key(|(_, (backlog, _))| std::cmp::Reverse(*backlog));
    sums.into_iter().take(most)
}

impl Store {
    pub async fn set_limits(&self, limits: &Limits) -> Result<()> {
        self.run(script!("set_limits"; runs_when_full), limits.to_json()).await
    }

    /// The `most` hosts with the largest backlog among about `sample` hosts, and as many that have parked tasks.
    /// The largest backlog comes first. Only names `containing` a text count. Hosts that share a gate count as one.
    /// Also returns how many hosts have a backlog at all.
    pub async fn busiest_hosts(
        &self,
        run: Run,
        containing: &str,
        most: usize,
        sample: usize,
    ) -> Result<(Vec<HostState>, u64)> {
        let key = self.key(&format!("run:{}:backlog", run.0)).await?;
        let pattern = format!("*{}*", containing.replace(['*', '?', '[', '\\'], "?"));
        let groups = self.key(&format!("run:{}:groups", run.0)).await?;
        let are_grouped: bool = self.query(redis::cmd("EXISTS").arg(&groups)).await?;
        // The backlog and the number of names.
        let (mut sums, mut cursor, mut seen) = (BTreeMap::<String, (u64, u64)>::new(), 0u64, 0);
        loop {
            let (next, hosts): (u64, Vec<(String, u64)>) = self
                .query(redis::cmd("HSCAN").arg(&key).arg(cursor).arg("MATCH").arg(&pattern).arg("COUNT").arg(2000))
                .await?;
            (cursor, seen) = (next, seen + hosts.len());
            let mut gates: Vec<Option<String>> = vec![None; hosts.len()];
            if are_grouped && !hosts.is_empty() {
                let names: Vec<_> = hosts.iter().map(|(host, _)| host).collect();
                gates = self.query(redis::cmd("HMGET").arg(&groups).arg(names)).await?;
            }
            for ((host, backlog), gate) in hosts.into_iter().zip(gates) {
                let sum = sums.entry(gate.unwrap_or(host)).or_default();
                *sum = (sum.0 + backlog, sum.1 + 1);
            }
            if !are_grouped && sums.len() > most {
                sums = largest(&sums, most).map(|(host, sum)| (host.clone(), *sum)).collect();
            }
            if cursor == 0 || seen >= sample {
                break;
            }
        }
        let mut commands = redis::pipe();
        commands.cmd("ZREVRANGE").arg(self.key("throttled").await?).arg(0).arg(most.saturating_sub(1)).hlen(&key);
        let (mut names, total): (Vec<String>, u64) = self.pipeline(&commands).await?;
        names.extend(largest(&sums, most).map(|(host, _)| host.clone()));
        names.retain(|name| name.contains(containing) || sums.contains_key(name));
        names.sort();
        names.dedup();
        let mut hosts: Vec<HostState> = self.run(script!("hosts"; runs_when_full), names).await?;
        for host in &mut hosts {
            (host.backlog, host.names) = sums.get(&host.host).copied().unwrap_or((host.backlog, 1));
        }
        hosts.retain(|host| host.backlog > 0 || host.has_parked && !host.given_up);
        hosts.sort_by_key(|host| std::cmp::Reverse(host.backlog));
        Ok((hosts, total))
    }
}
