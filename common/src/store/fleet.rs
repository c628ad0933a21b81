//! The workers of a crawl: how they join, what they report, and how an operator steers them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Store;
use super::script::script;
use crate::Result;
use crate::task::{MAX_PRIORITY, Run};

/// The upper bounds of the totals `latency:N`, which count requests by the milliseconds that they took.
pub const LATENCY_BOUNDS: [u64; 12] = [5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000];

/// What a worker says of itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub id: String,
    /// `working`, `idle`, `paused`, `connecting`, `output_stalled` or `stopping`.
    pub state: String,
    /// Counts reports, so that a reader can tell a new one.
    pub beat: u64,
    pub consuming: bool,
    /// Deliveries so far, and those not yet settled.
    pub received: u64,
    pub held: u64,
    /// Tasks whose lease it holds.
    pub in_flight: u64,
    pub fetched: u64,
    pub skipped: u64,
    pub failed: u64,
    /// Tasks ended each second, lately.
    pub rate: f64,
    /// The hosts that it has asked most lately, with requests a second.
    pub busiest: Vec<(String, f64)>,
    pub uptime_s: u64,
}

#[derive(Serialize)]
pub struct Beat<'a> {
    pub report: &'a Report,
    /// In milliseconds.
    pub lease_time: u64,
    /// What the worker knows, which Redis takes back if it has lost its own.
    pub run: Run,
    pub paused: bool,
    pub rules: &'a str,
    pub limits: &'a str,
    /// To add to the fleet's totals, and to the run's counts for extracted fields.
    pub totals: &'a BTreeMap<String, u64>,
    pub fields: &'a BTreeMap<String, u64>,
    pub recalling: bool,
    /// The latest recall that the worker has carried out.
    pub recalled: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Orders {
    /// Redis's clock, in milliseconds since 1970.
    pub now: u64,
    pub run: Run,
    pub paused: bool,
    /// Grows with each `leveret stop`.
    pub stop: u64,
    /// Grows with each `leveret forget`.
    pub epoch: u64,
    pub limits: String,
    /// This worker is to call the parked tasks back.
    pub recall: Option<u64>,
    pub open: u64,
    pub activity: u64,
    /// In a large fleet it may still count some that have died.
    pub workers: u64,
}

#[derive(Serialize)]
pub struct Join<'a> {
    pub report: &'a Report,
    /// In milliseconds.
    pub lease_time: u64,
    pub rules: &'a str,
    /// The worker's rules are to replace those of the live fleet.
    pub change: bool,
    /// It has a depth limit.
    pub revisit: bool,
}

#[derive(Deserialize)]
pub struct Joined {
    pub refused: bool,
    /// The other workers that are alive.
    pub fleet: u64,
    pub rules: Option<String>,
    pub limits: Option<String>,
    pub stop: u64,
    /// The run has both tasks that ended and tasks to come.
    pub within_run: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Survey {
    pub run: Run,
    /// Tasks that have not ended, by priority.
    pub open: [u64; MAX_PRIORITY as usize + 1],
    pub fetched: u64,
    pub skipped: u64,
    /// Tasks that have failed in this run, whatever became of their dead letters.
    pub failed: u64,
    /// Grows whenever a task is queued, claimed or ended.
    pub activity: u64,
    /// Redis has lost data in this run.
    pub lost: bool,
    pub paused: bool,
    pub limits: Option<String>,
    pub workers: Vec<Report>,
    pub producers: u64,
    /// Dead letters that an operator holds at the moment, which the broker does not count.
    pub under_review: u64,
}

impl Survey {
    pub fn total_open(&self) -> u64 {
        self.open.iter().sum()
    }
}

impl Store {
    pub async fn join(&self, join: &Join<'_>) -> Result<Joined> {
        self.run(script!("fleet", "join"; runs_when_full), join).await
    }

    pub async fn beat(&self, beat: &Beat<'_>) -> Result<Orders> {
        self.run(script!("fleet", "beat"; runs_when_full), beat).await
    }

    pub async fn leave(&self, worker: &str) -> Result<()> {
        self.query(redis::cmd("HDEL").arg(self.key("workers")).arg(worker)).await
    }

    pub async fn survey(&self) -> Result<Survey> {
        let mut survey: Survey = self.run(script!("fleet", "survey"; runs_when_full), ()).await?;
        survey.workers.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(survey)
    }

    pub async fn set_paused(&self, paused: bool) -> Result<()> {
        self.run(script!("steer"; runs_when_full), if paused { "pause" } else { "resume" }).await
    }

    /// Asks the workers that are running now to finish what they hold and exit.
    pub async fn stop_workers(&self) -> Result<()> {
        self.run(script!("steer"; runs_when_full), "stop").await
    }

    /// The sums of what workers have reported, over all runs.
    pub async fn totals(&self) -> Result<BTreeMap<String, u64>> {
        self.query(redis::cmd("HGETALL").arg(self.key("totals"))).await
    }

    /// For each extracted field, how often it was tried in `run` and how often it came out empty.
    pub async fn fields(&self, run: Run) -> Result<BTreeMap<String, (u64, u64)>> {
        let key = self.key(format_args!("run:{}:fields", run.0));
        let counts: BTreeMap<String, u64> = self.query(redis::cmd("HGETALL").arg(key)).await?;
        let empty = |field: &str| counts.get(&format!("empty:{field}")).copied().unwrap_or(0);
        let tried = counts.iter().filter_map(|(name, tried)| Some((name.strip_prefix("tried:")?, *tried)));
        Ok(tried.map(|(field, tried)| (field.to_owned(), (tried, empty(field)))).collect())
    }
}
