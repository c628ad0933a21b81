//! A worker process, from joining the fleet to its last log line.

mod consume;
mod heartbeat;
mod join;
mod recall;
mod watch;
mod worker;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use leveret_common::Crawl;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use heartbeat::Heartbeat;
pub(crate) use worker::Worker;

use crate::gate::Rounds;
use crate::plan::Plan;

/// How long the goodbyes to Redis may take. What they would say, it finds out by itself a little later.
const GOODBYE_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitReason {
    Finished,
    IdleTimeout,
    MaxRequests,
    Signal,
    Stopped,
}

impl ExitReason {
    pub fn name(self) -> &'static str {
        ["finished", "idle_timeout", "max_requests", "signal", "stopped"][self as usize]
    }
}

/// Why a worker ended, and its own totals.
#[derive(Clone, Copy, Debug)]
pub struct Exit {
    pub reason: ExitReason,
    pub fetched: u64,
    pub skipped: u64,
    pub failed: u64,
    pub requests: u64,
    pub items: u64,
}

impl Exit {
    /// The worker's last log line.
    pub fn log(&self) {
        let Self { fetched, skipped, failed, requests, items, .. } = *self;
        info!(reason = %self.reason.name(), fetched, skipped, failed, requests, items, "worker exits");
    }
}

/// Works until there is a reason to stop, then finishes what is in flight. `signal` is one such reason.
/// Until `seeded` is cancelled, the crawl does not count as finished.
pub async fn run(
    plan: Plan,
    crawl: &Crawl,
    signal: CancellationToken,
    seeded: Option<CancellationToken>,
) -> Result<Exit> {
    raise_file_limit();
    let Some(started) = signal.run_until_cancelled(start(plan, crawl.patient())).await else {
        return Ok(Exit { reason: ExitReason::Signal, fetched: 0, skipped: 0, failed: 0, requests: 0, items: 0 });
    };
    let (worker, rounds, mut heartbeat) = started?;
    let _rounds = spawn(&worker, rounds.run());
    let _watch = spawn(&worker, watch::watch(worker.clone(), seeded));
    let mut consuming = spawn(&worker, consume::consume(worker.clone()));

    let working = async {
        tokio::select! {
            () = signal.cancelled() => worker.stop(Ok(ExitReason::Signal)),
            () = worker.stopping.cancelled() => {}
        }
        // Anything that takes longer than a request and its parser is waiting for a service that is away.
        let patience = worker.reader.fetcher.timeout() + worker.options.page.exec_timeout;
        timeout(patience, &mut consuming).await.is_ok()
    };
    let drained = tokio::select! {
        drained = working => drained,
        never = heartbeat.run() => match never {},
    };
    let goodbye = async {
        if drained {
            worker.gate.close().await;
        }
        heartbeat.leave().await
    };
    let _ = timeout(GOODBYE_TIME, goodbye).await;
    worker.reader.close().await;
    let ([fetched, skipped, failed], stats) = (worker.stats.outcomes(), &worker.stats);
    if worker.reader.is_itemized() && fetched > 0 && stats.items.load(Relaxed) == 0 {
        warn!("no page gave an item; check the rules' `on` and `match` with `leveret try`");
    }
    if !drained {
        warn!("tasks that could not be settled in time are left to the broker, which hands them out again");
    }
    let reason = worker.exit.get().cloned().context("the worker stopped for no reason")??;
    Ok(Exit {
        reason,
        fetched,
        skipped,
        failed,
        requests: stats.requests.load(Relaxed),
        items: stats.items.load(Relaxed),
    })
}

async fn start(plan: Plan, crawl: Crawl) -> Result<(Arc<Worker>, Rounds, Heartbeat)> {
    // A wrong password for either service must end the worker even while the other one is away.
    let checks = async { crawl.store.check_server().await.and(crawl.store.survey().await) };
    tokio::try_join!(checks, crawl.broker.declare())?;
    let member = join::join(&plan, &crawl).await?;
    let (worker, rounds, own_limits) = Worker::new(plan, crawl, &member.limits).await?;
    info!(id = %member.id, output = %worker.options.output, "worker started");
    let mut heartbeat = Heartbeat::new(worker.clone(), member, own_limits);
    // A worker that joins a paused crawl must know so before it takes a task.
    heartbeat.beat().await?;
    Ok((worker, rounds, heartbeat))
}

/// Runs a part of the worker, which stops the whole if it fails.
fn spawn(
    worker: &Arc<Worker>,
    part: impl Future<Output = leveret_common::Result<()>> + Send + 'static,
) -> AbortOnDropHandle<()> {
    let worker = worker.clone();
    AbortOnDropHandle::new(tokio::spawn(async move {
        let result = futures_util::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(part)).await;
        if let Err(error) =
            result.unwrap_or_else(|_| Err(leveret_common::Error::Fatal("a part of the worker panicked".into())))
        {
            worker.stop(Err(error));
        }
    }))
}

/// The usual soft limit of 1,024 open files is less than a busy worker's sockets.
fn raise_file_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(65_536);
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}
