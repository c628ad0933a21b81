//! What a worker counts about itself.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use leveret_common::Locked;
use leveret_common::record::Outcome;
use leveret_common::retry::Service;
use leveret_common::store::LATENCY_BOUNDS;
use tokio::sync::Notify;

use crate::run_stats::RunStats;

/// Longer than a task waits before it meets the same obstacle again.
const OBSTACLE_TIME: Duration = Duration::from_secs(8);
const FAILING_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Stats {
    /// It lacks its connections to the broker.
    pub connecting: AtomicBool,
    pub consuming: AtomicBool,
    pub received: AtomicU64,
    /// Deliveries that are not yet settled.
    pub held: AtomicU64,
    emptied: Notify,
    pub retries: AtomicU64,
    pub items: AtomicU64,
    pub unchanged: AtomicU64,
    pub run: RunStats,
    outcomes: [AtomicU64; 3],
    recent: Mutex<Recent>,
    obstacle: Mutex<Option<(Instant, String)>>,
}

/// What has happened since it was last taken.
#[derive(Default)]
struct Recent {
    latency: [u64; LATENCY_BOUNDS.len() + 1],
    latency_sum: Duration,
    bytes: u64,
    fetched_at: Option<Instant>,
    error: Option<String>,
    hosts: HashMap<Arc<str>, u64>,
    /// Outcomes, retries and items as the fleet's totals know them.
    reported: [u64; 5],
}

/// Counts a delivery as held until this is dropped.
pub(crate) struct Held {
    /// Counts the worker's deliveries.
    pub serial: u64,
    stats: Arc<Stats>,
}

impl Drop for Held {
    fn drop(&mut self) {
        if self.stats.held.fetch_sub(1, Relaxed) == 1 {
            self.stats.emptied.notify_one();
        }
    }
}

impl Stats {
    pub(crate) fn hold(self: &Arc<Self>) -> Held {
        self.held.fetch_add(1, Relaxed);
        Held { serial: self.received.fetch_add(1, Relaxed), stats: self.clone() }
    }

    /// Ends when every delivery has been settled. Only one task may wait for that.
    pub(crate) async fn holds_nothing(&self) {
        while self.held.load(Relaxed) > 0 {
            self.emptied.notified().await;
        }
    }

    pub(crate) fn count(&self, outcome: Outcome) {
        self.outcomes[outcome as usize].fetch_add(1, Relaxed);
        if outcome == Outcome::Fetched {
            let mut recent = self.recent.locked();
            (recent.fetched_at, recent.error) = (Some(Instant::now()), None);
        }
    }

    /// Fetched, skipped and failed.
    pub(crate) fn outcomes(&self) -> [u64; 3] {
        self.outcomes.each_ref().map(|count| count.load(Relaxed))
    }

    pub(crate) fn count_request(&self, host: &Arc<str>, took: Duration, bytes: u64) {
        let mut recent = self.recent.locked();
        recent.latency[LATENCY_BOUNDS.partition_point(|bound| Duration::from_millis(*bound) < took)] += 1;
        recent.latency_sum += took;
        recent.bytes += bytes;
        *recent.hosts.entry(host.clone()).or_default() += 1;
    }

    /// Returns whether nothing has been fetched of late.
    pub(crate) fn note_error(&self, error: String) -> bool {
        self.recent.locked().error = Some(error);
        self.last_error().is_some()
    }

    /// Why the latest attempt failed, if nothing has been fetched since, nor of late.
    pub(crate) fn last_error(&self) -> Option<String> {
        let recent = self.recent.locked();
        recent.error.clone().filter(|_| recent.fetched_at.is_none_or(|at| at.elapsed() > FAILING_AFTER))
    }

    /// Something on this machine has made a task wait.
    pub(crate) fn note_obstacle(&self, cause: String) {
        *self.obstacle.locked() = Some((Instant::now(), cause));
    }

    pub(crate) fn obstacle(&self) -> Option<String> {
        self.obstacle.locked().clone().filter(|(at, _)| at.elapsed() < OBSTACLE_TIME).map(|(_, cause)| cause)
    }

    /// The requests to each host since the last call.
    pub(crate) fn take_hosts(&self) -> HashMap<Arc<str>, u64> {
        std::mem::take(&mut self.recent.locked().hosts)
    }

    /// What to add to the fleet's totals.
    pub(crate) fn take_changes(&self) -> BTreeMap<String, u64> {
        let [fetched, skipped, failed] = self.outcomes();
        let now = [fetched, skipped, failed, self.retries.load(Relaxed), self.items.load(Relaxed)];
        let mut recent = self.recent.locked();
        let before = std::mem::replace(&mut recent.reported, now);
        let names = ["fetched", "skipped", "failed", "retries", "items"];
        let mut totals: BTreeMap<String, u64> = (0..5).map(|i| (names[i].to_owned(), now[i] - before[i])).collect();
        let bounds = LATENCY_BOUNDS.iter().map(u64::to_string).chain(["inf".to_owned()]);
        totals.extend(bounds.map(|bound| format!("latency:{bound}")).zip(std::mem::take(&mut recent.latency)));
        totals.extend([
            ("latency_us".to_owned(), std::mem::take(&mut recent.latency_sum).as_micros() as u64),
            ("bytes".to_owned(), std::mem::take(&mut recent.bytes)),
            ("reconnects:rabbitmq".to_owned(), Service::Broker.take_reconnects()),
            ("reconnects:redis".to_owned(), Service::Redis.take_reconnects()),
        ]);
        totals.retain(|_, change| *change > 0);
        totals
    }
}
