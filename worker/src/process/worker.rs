//! What all the tasks of one worker share.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use chrono::Utc;
use leveret_common::broker::Publisher;
use leveret_common::intake::Intake;
use leveret_common::store::{Limits, Orders};
use leveret_common::{Crawl, Locked, Result};
use tokio::sync::{Notify, Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::ExitReason;
use crate::gate::{Gate, Rounds};
use crate::links::Links;
use crate::options::{Order, WorkerOptions};
use crate::output::Outputs;
use crate::plan::{OwnLimits, Plan, Reader};
use crate::robots::Robots;
use crate::stats::Stats;

const WARN_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct Worker {
    pub options: WorkerOptions,
    pub reader: Reader,
    pub crawl: Crawl,
    pub publisher: Publisher,
    pub gate: Gate,
    pub robots: Robots,
    pub links: Links,
    pub outputs: Outputs,
    pub stats: Stats,
    /// What the latest heartbeat heard.
    pub(super) orders: watch::Sender<Orders>,
    pub(super) limits: watch::Sender<Limits>,
    /// Redis's clock less this machine's, in milliseconds.
    pub(super) clock_offset: AtomicI64,
    pub(super) consuming: AtomicBool,
    pub(super) stopping: CancellationToken,
    pub(super) exit: OnceLock<Result<ExitReason>>,
    emptied: Notify,
    cores: Semaphore,
    warned: Mutex<Option<Instant>>,
}

impl Worker {
    pub(super) async fn new(plan: Plan, crawl: Crawl, limits: &Limits) -> Result<(Arc<Self>, Rounds, OwnLimits)> {
        let Plan { options, reader, places, limits: own_limits, .. } = plan;
        let (limits, publisher) = (watch::Sender::new(limits.clone()), Publisher::start(&crawl.broker));
        let (rounds, gate) = Rounds::new(crawl.store.clone(), &options, limits.subscribe());
        let intake = Intake::new(&crawl, publisher.clone(), options.page.max_depth.is_some());
        let worker = Self {
            outputs: Outputs::start(places, &options, &crawl).await?,
            links: Links::start(intake, crawl.store.clone(), &options),
            robots: Robots::default(),
            stats: Stats::default(),
            orders: watch::Sender::default(),
            clock_offset: AtomicI64::default(),
            consuming: AtomicBool::default(),
            stopping: CancellationToken::new(),
            exit: OnceLock::new(),
            emptied: Notify::new(),
            cores: Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)),
            warned: Mutex::default(),
            options,
            reader,
            crawl,
            publisher,
            gate,
            limits,
        };
        Ok((Arc::new(worker), rounds, own_limits))
    }

    /// Begins to stop. The first reason is the one that counts.
    pub(super) fn stop(&self, why: Result<ExitReason>) {
        let _ = self.exit.set(why);
        self.stopping.cancel();
    }

    pub(super) fn count_settled(&self) {
        if self.stats.held.fetch_sub(1, Relaxed) == 1 {
            self.emptied.notify_one();
        }
    }

    /// Ends when every delivery has been settled. Only one task may wait for that.
    pub(super) async fn holds_nothing(&self) {
        while self.stats.held.load(Relaxed) > 0 {
            self.emptied.notified().await;
        }
    }

    /// Redis's clock, which every worker shares, in milliseconds since 1970.
    pub fn now(&self) -> u64 {
        (Utc::now().timestamp_millis() + self.clock_offset.load(Relaxed)) as u64
    }

    pub fn epoch(&self) -> u64 {
        self.orders.borrow().epoch
    }

    /// Counts a request that is about to go, unless `--max-requests` forbids it.
    pub fn take_request(&self) -> bool {
        let most = self.options.max_requests.unwrap_or(u64::MAX);
        let taken = self.stats.requests.fetch_update(Relaxed, Relaxed, |count| (count < most).then_some(count + 1));
        if taken == Ok(most - 1) {
            self.stop(Ok(ExitReason::MaxRequests));
        }
        taken.is_ok()
    }

    /// Whether a host gets one request at a time in an order that depends on each page's links.
    pub fn is_strict(&self, host: &str) -> bool {
        self.options.order != Order::Priority && self.limits.borrow().of(host).concurrency == 1
    }

    /// Runs work that takes long, on as many threads as there are cores, while other threads take over the I/O.
    pub async fn aside<T>(&self, work: impl FnOnce() -> T) -> T {
        let _core = self.cores.acquire().await;
        tokio::task::block_in_place(work)
    }

    /// For trouble that every page may meet.
    pub fn warn_now_and_then(&self, message: &str) {
        let mut warned = self.warned.locked();
        if warned.is_none_or(|at| at.elapsed() > WARN_EVERY) {
            *warned = Some(Instant::now());
            warn!("{message}");
        }
    }
}
