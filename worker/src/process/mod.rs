//! A worker process, from joining the fleet to its last log line.

mod consume;
mod heartbeat;
mod join;
mod recall;
mod watch;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use leveret_common::broker::Publisher;
use leveret_common::{Crawl, Error, orders, unique_name};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use consume::Consumer;
use heartbeat::{Heartbeat, Vitals};
use recall::Recaller;

use crate::control::{Control, ExitReason};
use crate::gate::Rounds;
use crate::links::{Backlog, Links};
use crate::memory::Memory;
use crate::output::Outputs;
use crate::plan::Plan;
use crate::robots::Robots;
use crate::stats::Stats;
use crate::task::Pipeline;
use crate::visit::{AnsweredPages, Groups, Targets, Visitor};

/// How long the goodbyes to Redis may take. What they would say, it finds out by itself a little later.
const GOODBYE_TIME: Duration = Duration::from_secs(3);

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
    // `leveret crawl` says the same in its summary, and knows more of the cause.
    let is_summed_up = seeded.is_some();
    let Some(started) = signal.run_until_cancelled(start(plan, crawl.patient())).await else {
        return Ok(Exit { reason: ExitReason::Signal, fetched: 0, skipped: 0, failed: 0, requests: 0, items: 0 });
    };
    let (pipeline, rounds, mut heartbeat) = started?;
    let Pipeline { visitor, renderer, scraper, crawl, options, control, stats, .. } = &*pipeline;
    let _rounds = spawn(control, rounds.run());
    let _watch = spawn(control, watch::watch(crawl.clone(), options.clone(), control.clone(), stats.clone(), seeded));
    let mut consuming = spawn(control, Consumer::new(pipeline.clone()).run());

    let working = async {
        tokio::select! {
            () = signal.cancelled() => control.stop(Ok(ExitReason::Signal)),
            () = control.stopping.cancelled() => {}
        }
        // Anything that takes longer than a request and its parser is waiting for a service that is away.
        let patience = visitor.fetcher.timeout() + options.page.exec_timeout;
        timeout(patience, &mut consuming).await.is_ok()
    };
    let drained = tokio::select! {
        drained = working => drained,
        never = heartbeat.run() => match never {},
    };
    let goodbye = async {
        if drained {
            visitor.gate.close().await;
        }
        heartbeat.leave().await
    };
    let _ = timeout(GOODBYE_TIME, goodbye).await;
    tokio::join!(
        scraper.close(matches!(control.exit(), Some(Ok(ExitReason::Finished | ExitReason::IdleTimeout)))),
        renderer.close()
    );
    let [fetched, skipped, failed] = stats.outcomes();
    if scraper.is_itemized()
        && fetched > stats.unchanged.load(Relaxed)
        && stats.items.load(Relaxed) == 0
        && !is_summed_up
    {
        warn!("no page gave an item; check the rules' `on` and `match` with `leveret try`");
    }
    if !drained {
        warn!("tasks that could not be settled in time are left to the broker, which hands them out again");
    }
    let reason = control.exit().context("the worker stopped for no reason")??;
    Ok(Exit { reason, fetched, skipped, failed, requests: control.requests(), items: stats.items.load(Relaxed) })
}

/// Joins the fleet, and puts the steps together.
async fn start(plan: Plan, crawl: Crawl) -> Result<(Arc<Pipeline>, Rounds, Heartbeat)> {
    // A wrong password for either service must end the worker even while the other one is away.
    let checks = async { crawl.store.check_server().await.and(crawl.store.survey().await) };
    let id = unique_name();
    tokio::select! {
        checked = async { tokio::try_join!(checks, crawl.broker.declare()) } => checked?,
        never = join::announce(&crawl, &id) => match never {},
    };
    orders::restore(&crawl).await?;
    let member = join::join(&plan, &crawl, id).await?;
    plan.joined.cancel();

    let Plan { options, mut fetcher, renderer, scraper, user_agent, places, limits, .. } = plan;
    let (options, stats) = (Arc::new(options), Arc::<Stats>::default());
    let control = Arc::new(Control::new(member.limits.clone(), options.max_requests));
    let (publisher, memory) = (Publisher::start(&crawl.broker), Memory::new(options.page.memory_budget));
    let outputs = Outputs::start(places, &options, &crawl, &publisher).await?;
    if let Some(archive) = outputs.archive(&options, memory.clone(), user_agent) {
        fetcher.add_hook(archive);
    }
    fetcher.share(crawl.store.clone());
    let is_heavy = scraper.builds_trees() || renderer.is_set() || member.limits.render.is_some();
    let (rounds, gate) =
        Rounds::new(crawl.store.clone(), &options, control.limits.subscribe(), is_heavy, renderer.browser.clone());
    info!(id = %member.id, output = %options.output, "worker started");

    let vitals = Vitals {
        control: control.clone(),
        stats: stats.clone(),
        gate: gate.clone(),
        stalls: outputs.stalls.clone(),
        has_browser: renderer.browser.is_some(),
    };
    let recaller =
        Recaller { broker: crawl.broker.clone(), publisher: publisher.clone(), order: options.page.spec.order };
    let mut heartbeat = Heartbeat::new(crawl.clone(), vitals, recaller, member, limits);
    // A worker that joins a paused crawl must know so before it takes a task.
    heartbeat.beat().await?;

    let backlog = Backlog::new(&crawl, publisher.clone(), &options);
    let links = Links::start(&crawl, backlog.clone(), &options, stats.clone());
    let (robots, answered) = (Robots::new(Some(crawl.store.clone())), AnsweredPages::new());
    let visitor = Visitor {
        fetcher,
        gate,
        robots,
        answered,
        groups: Groups::new(),
        targets: Targets { crawl: (scraper.may_find_tasks() || options.page.spec.canonical).then(|| crawl.clone()) },
        options: options.clone(),
        control: control.clone(),
        stats: stats.clone(),
    };
    let pipeline = Pipeline {
        visitor,
        renderer,
        scraper,
        links,
        backlog,
        outputs,
        memory,
        publisher,
        crawl,
        options,
        control,
        stats,
    };
    Ok((Arc::new(pipeline), rounds, heartbeat))
}

/// Runs a part of the worker, which stops the whole if it fails.
fn spawn(
    control: &Arc<Control>,
    part: impl Future<Output = leveret_common::Result<()>> + Send + 'static,
) -> AbortOnDropHandle<()> {
    let control = control.clone();
    AbortOnDropHandle::new(tokio::spawn(async move {
        let result = AssertUnwindSafe(part).catch_unwind().await;
        if let Err(error) = result.unwrap_or_else(|_| Err(Error::Fatal("a part of the worker panicked".into()))) {
            control.stop(Err(error));
        }
    }))
}

/// The usual soft limit of 1,024 open files is less than a busy worker's sockets. Returns the new one.
pub(crate) fn raise_file_limit() -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(65_536);
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
