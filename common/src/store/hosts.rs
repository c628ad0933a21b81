//! The limits that the fleet holds to for each host, and what the gate knows of one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Store;
use super::script::script;
use crate::Result;
use crate::settings::SiteOptions;
use crate::task::Run;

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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub all: HostLimits,
    pub hosts: BTreeMap<String, HostLimits>,
}

impl Limits {
    pub fn of(&self, host: &str) -> Limit {
        let own = self.hosts.get(host).copied().unwrap_or_default();
        Limit {
            rate: own.rate.or(self.all.rate).unwrap_or(SiteOptions::DEFAULT_HOST_RATE),
            concurrency: own.concurrency.or(self.all.concurrency).unwrap_or(4),
        }
    }

    /// These limits, with the fleet's wherever they say nothing.
    pub fn over(&self, fleet: &Self) -> Self {
        let all = HostLimits {
            rate: self.all.rate.or(fleet.all.rate),
            concurrency: self.all.concurrency.or(fleet.all.concurrency),
        };
        Self { all, hosts: fleet.hosts.clone().into_iter().chain(self.hosts.clone()).collect() }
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

impl Store {
    pub async fn set_limits(&self, limits: &Limits) -> Result<()> {
        self.run(script!("set_limits"; runs_when_full), limits.to_json()).await
    }

    /// The `most` hosts with the largest backlog among about `sample` hosts, and as many that have parked tasks.
    /// The largest backlog comes first. Only names `containing` a text count. Also returns how many hosts have a
    /// backlog at all.
    pub async fn busiest_hosts(
        &self,
        run: Run,
        containing: &str,
        most: usize,
        sample: usize,
    ) -> Result<(Vec<HostState>, u64)> {
        let key = self.key(format_args!("run:{}:backlog", run.0));
        let pattern = format!("*{}*", containing.replace(['*', '?', '[', '\\'], "?"));
        let (mut largest, mut cursor, mut seen) = (Vec::new(), 0u64, 0);
        loop {
            let (next, hosts): (u64, Vec<(String, u64)>) = self
                .query(redis::cmd("HSCAN").arg(&key).arg(cursor).arg("MATCH").arg(&pattern).arg("COUNT").arg(2000))
                .await?;
            (cursor, seen) = (next, seen + hosts.len());
            largest.extend(hosts);
            largest.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
            largest.truncate(most);
            if cursor == 0 || seen >= sample {
                break;
            }
        }
        let mut commands = redis::pipe();
        commands.cmd("ZREVRANGE").arg(self.key("throttled")).arg(0).arg(most.saturating_sub(1)).hlen(&key);
        let (mut names, total): (Vec<String>, u64) = self.pipeline(&commands).await?;
        names.extend(largest.into_iter().map(|(host, _)| host));
        names.retain(|name| name.contains(containing));
        names.sort();
        names.dedup();
        let mut hosts: Vec<HostState> = self.run(script!("hosts"; runs_when_full), names).await?;
        hosts.retain(|host| host.backlog > 0 || host.has_parked && !host.given_up);
        hosts.sort_by_key(|host| std::cmp::Reverse(host.backlog));
        Ok((hosts, total))
    }
}
