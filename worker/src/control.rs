//! What steers a worker: the fleet's orders, limits and clock, and its own reason to stop.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use leveret_common::Result;
use leveret_common::drops::{Choice, Chooser};
use leveret_common::record::{Failure, Reason};
use leveret_common::store::{Limits, Orders};
use leveret_common::task::{Render, Run};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use url::Url;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitReason {
    Finished,
    IdleTimeout,
    MaxRequests,
    Signal,
    Stopped,
    /// The spider has closed itself.
    Closed,
}

impl ExitReason {
    pub fn name(self) -> &'static str {
        ["finished", "idle_timeout", "max_requests", "signal", "stopped", "closed"][self as usize]
    }
}

#[derive(Default)]
pub(crate) struct Control {
    /// What the latest heartbeat heard.
    pub orders: watch::Sender<Orders>,
    pub limits: watch::Sender<Limits>,
    drops: watch::Sender<Vec<(Run, Chooser)>>,
    pub stopping: CancellationToken,
    exit: OnceLock<Result<ExitReason>>,

    /// Requests for pages.
    requests: AtomicU64,
    max_requests: Option<u64>,
}

impl Control {
    pub(crate) fn new(limits: Limits, max_requests: Option<u64>) -> Self {
        Self { limits: watch::Sender::new(limits), max_requests, ..Self::default() }
    }

    /// Begins to stop. The first reason is the one that counts.
    pub(crate) fn stop(&self, why: Result<ExitReason>) {
        let _ = self.exit.set(why);
        self.stopping.cancel();
    }

    pub(crate) fn exit(&self) -> Option<Result<ExitReason>> {
        self.exit.get().cloned()
    }

    /// Waits until the recrawl that began `run` has enqueued all its pages. Before that, a link would bring one in
    /// without its validators. Returns false if the task should go back instead, which the broker wants now and then.
    pub(crate) async fn recrawl_is_in(&self, run: Run, halt: &CancellationToken) -> bool {
        let mut orders = self.orders.subscribe();
        let is_in = orders.wait_for(|orders| orders.run >= run && !orders.is_recrawl_coming_in);
        match halt
            .run_until_cancelled(tokio::time::timeout(Duration::from_secs(45), is_in))
            .await
            .map(|waited| waited.is_ok())
        {
            // A Redis that has lost its data learns of the run only from a claim.
            Some(has_come) => has_come || !self.orders.borrow().is_recrawl_coming_in,
            None => false,
        }
    }

    /// The fleet's `--render`.
    pub(crate) fn render(&self) -> Render {
        self.limits.borrow().render.unwrap_or_default()
    }

    /// Takes the rules of `queue drop` as Redis holds them.
    pub(crate) fn set_drops(&self, rules: &[(Run, String)]) {
        let compile =
            |(run, rule): &(Run, String)| Some((*run, serde_json::from_str::<Choice>(rule).ok()?.compile().ok()?));
        self.drops.send_replace(rules.iter().filter_map(compile).collect());
    }

    /// Why a task is to be skipped, if an operator has dropped it from its run.
    pub(crate) fn dropped(&self, url: &Url, label: &str, run: Run) -> Option<Failure> {
        let rules = self.drops.borrow();
        let (_, rule) =
            rules.iter().find(|(of, rule)| *of >= run.max(self.orders.borrow().run) && rule.takes(url, label))?;
        Some(Failure::new(Reason::Dropped, format!("by `leveret queue drop {}`", rule.choice)))
    }

    /// Counts a request that is about to go, unless `--max-requests` forbids it.
    pub(crate) fn take_request(&self) -> bool {
        let most = self.max_requests.unwrap_or(u64::MAX);
        let taken = self.requests.fetch_update(Relaxed, Relaxed, |count| (count < most).then_some(count + 1));
        if taken == Ok(most - 1) {
            self.stop(Ok(ExitReason::MaxRequests));
        }
        taken.is_ok()
    }

    pub(crate) fn requests(&self) -> u64 {
        self.requests.load(Relaxed)
    }
}
