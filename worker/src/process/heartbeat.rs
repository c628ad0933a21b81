//! Reports the worker to the fleet, and carries out what it hears: pause, stop, new limits, a recall.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use leveret_common::retry::Trouble;
use leveret_common::settings::SettingsFile;
use leveret_common::store::{Beat, Limits, Orders, Report};
use leveret_common::text::{rough_time, thousands};
use leveret_common::{Crawl, Result};
use leveret_fetch::HostTables;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::join::Member;
use super::recall::Recaller;
use super::spawn;
use crate::control::{Control, ExitReason};
use crate::gate::Gate;
use crate::output::Stalls;
use crate::plan::OwnLimits;
use crate::stats::Stats;

const BEAT: Duration = Duration::from_millis(500);
/// Just after the last task, the fleet is waiting to hear from each worker that it holds nothing.
const QUICK_BEAT: Duration = Duration::from_millis(25);
const QUICK_FOR: Duration = Duration::from_secs(1);
const RATE_WINDOW: Duration = Duration::from_secs(10);
const PROGRESS_EVERY: Duration = Duration::from_secs(10);

/// The parts of the worker that its report is about.
pub(super) struct Vitals {
    pub control: Arc<Control>,
    pub stats: Arc<Stats>,
    pub gate: Gate,
    pub stalls: Stalls,
    pub has_browser: bool,
}

pub(super) struct Heartbeat {
    crawl: Crawl,
    restoring: Option<AbortOnDropHandle<()>>,
    vitals: Vitals,
    recaller: Recaller,
    member: Member,
    own_limits: OwnLimits,
    file_changed: Option<SystemTime>,
    report: Report,
    started: Instant,
    /// When the worker last held a task, and when the crawl last had one.
    worked: Instant,
    crawl_worked: Instant,
    /// Times, each with the tasks ended by then.
    ended: VecDeque<(Instant, u64)>,
    hosts_taken: Instant,
    logged: Instant,
    recalling: Option<(u64, AbortOnDropHandle<()>)>,
}

impl Heartbeat {
    pub(super) fn new(crawl: Crawl, vitals: Vitals, recaller: Recaller, member: Member, own_limits: OwnLimits) -> Self {
        let now = Instant::now();
        Self {
            report: Report { id: member.id.clone(), browser: vitals.has_browser, ..Report::default() },
            file_changed: own_limits.file.metadata().and_then(|file| file.modified()).ok(),
            ended: [(now, 0)].into(),
            started: now,
            worked: now,
            crawl_worked: now,
            hosts_taken: now,
            logged: now,
            recalling: None,
            restoring: None,
            crawl,
            vitals,
            recaller,
            member,
            own_limits,
        }
    }

    pub(super) async fn run(&mut self) -> Infallible {
        loop {
            let is_ending = self.worked.elapsed() < QUICK_FOR && self.vitals.control.orders.borrow().open == 0;
            let least = if self.report.held > 0 || is_ending { QUICK_BEAT } else { BEAT };
            tokio::time::sleep(least).await;
            let _ = tokio::time::timeout(BEAT - least, self.vitals.stats.holds_nothing()).await;
            if let Err(error) = self.beat().await {
                self.vitals.control.stop(Err(error));
            }
        }
    }

    pub(super) async fn beat(&mut self) -> Result<()> {
        self.reload_limits().await?;
        self.update_report();
        let (control, stats) = (self.vitals.control.clone(), &self.vitals.stats);
        let (totals, notes, limits) = (stats.take_changes(), stats.run.take(), control.limits.borrow().to_json());
        let Orders { run, paused, .. } = *control.orders.borrow();
        let recalled = self.recalling.take_if(|(_, task)| task.is_finished()).map_or(0, |(recall, _)| recall);
        let beat = Beat {
            report: &self.report,
            lease_time: self.member.lease_time,
            rules: &self.member.rules,
            limits: &limits,
            totals: &totals,
            notes: &notes,
            recalling: self.recalling.is_some() || control.stopping.is_cancelled(),
            recalled,
            run,
        };
        let mut orders = self.crawl.store.beat(&beat).await?;
        if !orders.are_whole {
            // Redis has lost data. What was ordered stands until the broker's copy is back.
            let before = control.orders.borrow();
            (orders.paused, orders.drops) = (before.paused, before.drops.clone());
            if self.restoring.as_ref().is_none_or(|task| task.is_finished()) {
                let crawl = self.crawl.clone();
                self.restoring = Some(spawn(&control, async move { leveret_common::orders::restore(&crawl).await }));
            }
        }
        self.vitals.gate.note_fleet_size(orders.workers);
        if orders.stop > self.member.stop {
            control.stop(Ok(ExitReason::Stopped));
        }
        if orders.paused != paused {
            info!("{}", if orders.paused { "paused; `leveret resume` goes on" } else { "resumed" });
        }
        if orders.limits != limits {
            info!("the fleet's host limits have changed");
            control.limits.send_replace(Limits::from_json(Some(&orders.limits)));
        }
        if orders.drops != control.orders.borrow().drops {
            control.set_drops(&orders.drops);
        }
        if let Some(mut recall) = orders.recall.clone() {
            // It names gates, and a task does not say which group it is in.
            if control.limits.borrow().are_shared() {
                recall.cover_all();
            }
            self.recalling = Some((recall.number, spawn(&control, self.recaller.clone().run(recall))));
        }
        self.log(&orders);
        control.orders.send_replace(orders);
        Ok(())
    }

    /// Sends the last counts, and takes the worker off the list.
    pub(super) async fn leave(mut self) -> Result<()> {
        self.recalling = None;
        self.beat().await?;
        self.crawl.store.leave(&self.member.id).await
    }

    fn update_report(&mut self) {
        let (Vitals { control, stats, gate, stalls, .. }, report, now) =
            (&self.vitals, &mut self.report, Instant::now());
        // In this order, a delivery that slips between the two reads shows in the count that is compared.
        let (held, received) = (stats.held.load(Relaxed), stats.received.load(Relaxed));
        if held > 0 || received != report.received || report.held > 0 {
            self.worked = now;
        }
        (report.beat, report.held, report.received) = (report.beat + 1, held, received);
        (report.in_flight, report.consuming) = (gate.leases(), stats.consuming.load(Relaxed));
        [report.fetched, report.skipped, report.failed] = stats.outcomes();
        report.waiting_for = Trouble::all().into_iter().chain(stats.obstacle()).collect();
        report.last_error = stats.last_error();
        report.uptime_s = self.started.elapsed().as_secs();
        let states = [
            (control.stopping.is_cancelled(), "stopping"),
            (*stalls.watch().borrow() > 0, "output_stalled"),
            (control.orders.borrow().paused, "paused"),
            (!report.consuming, "connecting"),
            (held > 0, "working"),
        ];
        report.state = states.iter().find(|(is, _)| *is).map_or("idle", |(_, state)| state).to_owned();

        let ended = report.fetched + report.skipped + report.failed;
        self.ended.push_back((now, ended));
        self.ended.retain(|(at, _)| now - *at <= RATE_WINDOW);
        report.rate =
            self.ended.front().map_or(0.0, |(at, then)| (ended - then) as f64 / (now - *at).as_secs_f64().max(0.5));
        if now - self.hosts_taken >= RATE_WINDOW / 2 {
            let seconds = (now - std::mem::replace(&mut self.hosts_taken, now)).as_secs_f64();
            let mut hosts: Vec<_> = stats.take_hosts().into_iter().collect();
            hosts.sort_unstable_by_key(|(_, requests)| std::cmp::Reverse(*requests));
            report.busiest =
                hosts.iter().take(10).map(|(host, requests)| (host.to_string(), *requests as f64 / seconds)).collect();
        }
    }

    fn log(&mut self, orders: &Orders) {
        let Report { fetched, skipped, failed, rate, held, .. } = self.report;
        let is_idle = held == 0 && orders.open == 0 && orders.activity == self.vitals.control.orders.borrow().activity;
        if !is_idle {
            self.crawl_worked = Instant::now();
        }
        // The longer nothing happens, the less often it is worth saying.
        let idle = self.crawl_worked.elapsed();
        if is_idle && idle.as_secs() >= 2 && self.logged.elapsed() >= (idle * 3 / 4).min(Duration::from_secs(600)) {
            info!("idle for {}; waiting for tasks", rough_time(idle.as_secs()));
        } else if !is_idle && !orders.paused && self.logged.elapsed() >= PROGRESS_EVERY {
            let error = self.report.last_error.as_ref().map(|error| format!("; nothing succeeds, lately for {error}"));
            let (open, error) = (thousands(orders.open), error.unwrap_or_default());
            info!(fetched, skipped, failed, "{rate:.1} a second here; {open} to go in the crawl{error}");
        } else {
            return;
        }
        self.logged = Instant::now();
    }

    /// A change to a host's limits in the settings file reaches the whole fleet without a restart.
    async fn reload_limits(&mut self) -> Result<()> {
        let OwnLimits { limits: own, file } = &mut self.own_limits;
        let changed = file.metadata().and_then(|file| file.modified()).ok();
        // A file that is being saved may be empty for a moment, which would read as no limits at all.
        let is_saved = changed.is_some_and(|at| at.elapsed().is_ok_and(|age| age > BEAT) || at.elapsed().is_err());
        if !is_saved || std::mem::replace(&mut self.file_changed, changed) == changed {
            return Ok(());
        }
        match SettingsFile::load(file).and_then(|file| HostTables::load(&file)) {
            Ok(tables) if tables.limits != own.hosts => {
                let mut limits = self.vitals.control.limits.borrow().clone();
                limits.hosts.retain(|host, _| !own.hosts.contains_key(host));
                limits.hosts.extend(tables.limits.clone());
                own.hosts = tables.limits;
                self.crawl.store.set_limits(&limits).await?;
            }
            Ok(_) => {
                info!("{} has changed; only the limits in its host tables apply without a restart", file.display())
            }
            Err(error) => warn!("{error:#}; the host limits stay as they were"),
        }
        Ok(())
    }
}
