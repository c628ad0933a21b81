//! The workers of a crawl: how they join, what they report, and how an operator steers them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::script::script;
use super::{RunNotes, Store};
use crate::task::{MAX_PRIORITY, Run};
use crate::{Result, clock};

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
    /// It has a browser.
    #[serde(default)]
    pub browser: bool,
    /// What holds it up, each with its remedy.
    #[serde(default)]
    pub waiting_for: Vec<String>,
    /// Why its latest attempt failed, while none succeeds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// When Redis received this, in milliseconds since 1970.
    #[serde(default, skip_serializing)]
    pub seen: u64,
}

#[derive(Serialize)]
pub struct Beat<'a> {
    pub report: &'a Report,
    /// In milliseconds.
    pub lease_time: u64,
    /// What the worker knows, which Redis takes back if it has lost its own.
    pub run: Run,
    pub rules: &'a str,
    pub limits: &'a str,
    /// To add to the fleet's totals, and to the run's notes.
    pub totals: &'a BTreeMap<String, u64>,
    pub notes: &'a RunNotes,
    pub recalling: bool,
    /// The latest recall that the worker has carried out.
    pub recalled: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Orders {
    /// Redis's clock, in milliseconds since 1970.
    now: u64,
    pub run: Run,
    /// False if Redis may have lost a pause or a drop.
    pub are_whole: bool,
    pub paused: bool,
    /// Grows with each `leveret stop`.
    pub stop: u64,
    /// Grows with each `leveret forget`.
    pub epoch: u64,
    pub limits: String,
    pub recall: Option<Recall>,
    pub open: u64,
    /// Links that wait in packs, and the tasks in the queues that go before the first of those.
    pub packed: u64,
    pub ahead_of_packs: u64,
    pub activity: u64,
    /// In a large fleet it may still count some that have died.
    pub workers: u64,
    /// A producer holds the lock `recrawl`.
    pub is_recrawl_coming_in: bool,
    /// The rules of `queue drop`, each as JSON with its run.
    pub drops: Vec<(Run, String)>,
}

/// An order to one worker to call parked tasks back.
#[derive(Clone, Debug, Deserialize)]
pub struct Recall {
    pub number: u64,
    hosts: BTreeSet<String>,
}

impl Recall {
    pub fn cover_all(&mut self) {
        self.hosts.clear();
    }

    pub fn covers(&self, host: &str) -> bool {
        self.hosts.is_empty() || self.hosts.contains("*") || self.hosts.contains(host)
    }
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
    pub has_max_depth: bool,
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
    /// Redis's clock, in milliseconds since 1970.
    pub now: u64,
    pub run: Run,
    pub previous: Run,
    /// Tasks that have not ended, by priority, apart from those in packs.
    pub open: [u64; MAX_PRIORITY as usize + 1],
    pub packed: u64,
    pub fetched: u64,
    pub skipped: u64,
    /// Tasks that have failed in this run, whatever became of their dead letters.
    pub failed: u64,
    /// Those of them that an operator has had tried again.
    pub revived: u64,
    /// Grows whenever a task is queued, claimed or ended.
    pub activity: u64,
    /// Tasks that left the queues without being done, and dead letters that left `failed_urls` unreviewed.
    pub missing: u64,
    pub missing_letters: u64,
    /// How many dead letters Redis has the details of.
    pub explained: u64,
    /// Redis has lost data since the queues last stayed empty.
    pub lost: bool,
    /// Redis has lost data in this run.
    pub forgot: bool,
    pub paused: bool,
    pub rules: Option<String>,
    pub limits: Option<String>,
    pub workers: Vec<Report>,
    pub producers: u64,
    /// Those that have neither reported of late nor said that they have ended.
    pub silent_producers: u64,
    /// Dead letters that an operator holds at the moment, which the broker does not count.
    pub under_review: u64,
    /// Ticks of `beat` that have begun this run, and have not enqueued all of their seeds.
    pub open_ticks: u64,
    /// The rules of `queue drop`, each as JSON with its run.
    pub drops: Vec<(Run, String)>,
    /// Redis has lost data since `failed_urls` was last gone through.
    pub doubts_letters: bool,
}

impl Survey {
    pub fn awaits_beat(&self) -> bool {
        self.open_ticks > 0 && self.producers == 0
    }

    pub fn total_open(&self) -> u64 {
        self.open.iter().sum::<u64>() + self.packed
    }
}

impl Store {
    pub async fn join(&self, join: &Join<'_>) -> Result<Joined> {
        self.run(script!("fleet", "join"; runs_when_full), join).await
    }

    pub async fn beat(&self, beat: &Beat<'_>) -> Result<Orders> {
        let orders: Orders = self.run(script!("fleet", "orders", "keep_notes", "beat"; runs_when_full), beat).await?;
        clock::set(orders.now);
        Ok(orders)
    }

    pub async fn announce(&self, report: &Report, lease_time: Duration) -> Result<()> {
        let input = json!({ "report": report, "lease_time": lease_time.as_millis() as u64 });
        self.run(script!("fleet", "announce"; runs_when_full), input).await
    }

    /// Says that a producer is at work for the next `time`, or with none that it has ended.
    pub(crate) async fn say_producing(&self, id: &str, time: Duration) -> Result<()> {
        let input = json!({ "id": id, "lease_time": time.as_millis() as u64 });
        self.run(script!("fleet", "producing"; runs_when_full), input).await
    }

    pub(crate) async fn forget_silent_producers(&self) -> Result<()> {
        self.run(script!("fleet", "forget_producers"; runs_when_full), ()).await
    }

    pub async fn leave(&self, worker: &str) -> Result<()> {
        self.query(redis::cmd("HDEL").arg(self.key("workers").await?).arg(worker)).await
    }

    pub async fn survey(&self) -> Result<Survey> {
        let mut survey: Survey = self.run(script!("fleet", "orders", "survey"; runs_when_full), ()).await?;
        clock::set(survey.now);
        survey.workers.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(survey)
    }

    /// Asks the workers that are running now to finish what they hold and exit.
    pub async fn stop_workers(&self) -> Result<()> {
        self.run(script!("stop"; runs_when_full), ()).await
    }

    /// The sums of what workers have reported, over all runs.
    pub async fn totals(&self) -> Result<BTreeMap<String, u64>> {
        self.query(redis::cmd("HGETALL").arg(self.key("totals").await?)).await
    }

    /// Dropped tasks leave their places empty, so these hosts' other tasks come back and line up afresh.
    pub async fn line_up_afresh(&self, hosts: &BTreeSet<&str>) -> Result<()> {
        self.run(script!("line_up_afresh"; runs_when_full), hosts).await
    }
}
