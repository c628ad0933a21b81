//! Talks to Redis for all of a worker's tasks, one round at a time. The rounds are also the heartbeat that keeps the
//! worker's leases and slots alive.

mod slots;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use leveret_browser::Browser;
use leveret_common::store::{
    Answer, Claim, HostRound, Limits, Release, Round, RoundReply, SlotReport, Store, Subject, Verdict,
};
use leveret_common::task::Run;
use leveret_common::{Result, unique_name};
use tokio::sync::{mpsc, oneshot, watch};
use tracing::warn;

use super::grants::Grants;
use super::waiting::{Room, Waiting, worth_asking};
use super::window::Window;
use super::{Ask, BESIDE, Event, Gate, Lease, Reply, Slot};
use crate::cpu;
use crate::options::WorkerOptions;

const REVIEW_EVERY: Duration = Duration::from_millis(100);
/// A delivery that has not started by now goes back, since another worker may have room for it.
const LONGEST_WAIT: Duration = Duration::from_secs(45);
/// Going back costs a task its place, so where the order is exact it stays for most of the broker's consumer timeout.
const LONGEST_WAIT_IN_ORDER: Duration = Duration::from_secs(20 * 60);
/// With this many tasks in flight, or while pages wait for the cores, rounds keep a distance.
const BUSY: usize = 32;
/// The most claims that a round carries beyond those that it could grant.
const MOST_EXTRA: usize = 512;

pub(crate) struct Rounds {
    store: Store,
    options: WorkerOptions,
    limits: watch::Receiver<Limits>,
    gate: Gate,
    events: mpsc::UnboundedReceiver<Event>,
    holder: String,
    number: u64,
    run: Run,
    waiting: Waiting,
    /// Below zero while tasks that had lent theirs are at work again.
    permits: isize,
    window: Window,
    browser: Option<Arc<Browser>>,
    /// Tasks that are reading the fleet's robots.txt, before which no other may start.
    kept_places: usize,
    leases: u64,
    /// A task is running alone.
    exclusive: bool,
    /// Grows while claims are refused, so that a flood of tasks for a busy host is parked in few rounds.
    extra: usize,
    /// With those that a grant keeps idle.
    holding: HashMap<Arc<str>, u32>,
    grants: Grants,
    news: News,
}

/// What the next round has to tell.
#[derive(Default)]
struct News {
    reports: HashMap<Arc<str>, Vec<(Subject, SlotReport)>>,
    releases: Vec<Release>,
    verdicts: Vec<Verdict>,
    written: Vec<oneshot::Sender<()>>,
    closing: Option<oneshot::Sender<()>>,
}

impl News {
    fn is_empty(&self) -> bool {
        self.reports.is_empty() && self.releases.is_empty() && self.verdicts.is_empty() && self.closing.is_none()
    }
}

impl Rounds {
    pub(crate) fn new(
        store: Store,
        options: &WorkerOptions,
        limits: watch::Receiver<Limits>,
        is_heavy: bool,
        browser: Option<Arc<Browser>>,
    ) -> (Self, Gate) {
        let (sender, events) = mpsc::unbounded_channel();
        let gate = Gate { events: sender, shared: Arc::default() };
        let rounds = Self {
            store,
            options: options.clone(),
            limits,
            gate: gate.clone(),
            events,
            holder: unique_name(),
            number: 0,
            run: Run::default(),
            waiting: Waiting::default(),
            permits: options.concurrency as isize,
            window: Window::new(options.concurrency.into(), cpu::cores(), is_heavy),
            browser,
            kept_places: 0,
            leases: 0,
            exclusive: false,
            extra: 0,
            holding: HashMap::new(),
            grants: Grants::default(),
            news: News::default(),
        };
        (rounds, gate)
    }

    pub(crate) async fn run(mut self) -> Result<()> {
        let (mut beat_at, mut review_at) = (Instant::now(), Instant::now());
        loop {
            while let Ok(event) = self.events.try_recv() {
                self.note(event);
            }
            let now = Instant::now();
            if now >= review_at {
                review_at = now + REVIEW_EVERY;
                let waiting_for_tabs = self.browser.as_ref().map_or(0, |browser| browser.backlog());
                if waiting_for_tabs > 0 {
                    self.window.expect_heavy_pages();
                }
                self.window.adjust(self.free_permits() <= self.window.size / 4, cpu::backlog() + waiting_for_tabs);
                for ask in self.waiting.review(now, self.longest_wait()) {
                    self.reply(*ask, Answer::Later, now);
                }
            }
            self.tend_grants(now);
            let asks = self.next_asks(now);
            if !asks.is_empty() || !self.news.is_empty() || now >= beat_at {
                beat_at = now + Duration::from_secs(1).min(self.options.lease_time / 5);
                let closing = self.news.closing.take();
                self.round(asks).await?;
                if let Some(closed) = closing {
                    self.store.retire(&self.holder).await?;
                    let _ = closed.send(());
                    return Ok(());
                }
                // The more requests are under way, the less a pause costs them, and the more one round can serve.
                let in_flight = self.window.size.saturating_sub(self.free_permits());
                if in_flight >= BUSY || cpu::backlog() >= cpu::cores() {
                    let pace = Duration::from_micros((in_flight as u64 * 12).clamp(4000, 8000));
                    self.meanwhile(tokio::time::sleep_until((now + pace).into())).await;
                }
                continue;
            }
            let review = (!self.waiting.is_empty()).then_some(review_at);
            let wake = [self.waiting.next_wake(self.room(), now), review, self.grants.due_at]
                .into_iter()
                .flatten()
                .fold(beat_at, Instant::min);
            if let Ok(Some(event)) = tokio::time::timeout_at(wake.into(), self.events.recv()).await {
                self.note(event);
            }
        }
    }

    fn next_asks(&mut self, now: Instant) -> Vec<Box<Ask>> {
        let asks = {
            let (room, limits) = (self.room(), self.limits.borrow());
            self.waiting.take(room, now, |host| {
                let holding = self.holding.get(host).copied().unwrap_or(0);
                let covered = self.grants.by_host.get(host).map_or(0, |grant| grant.room(holding));
                worth_asking(limits.of(host), holding).saturating_add(covered)
            })
        };
        self.route(asks, now)
    }

    /// Waits for `work`. Events wait too, since many cost less at once, unless a slot could pass to the next task.
    async fn meanwhile<T>(&mut self, work: impl Future<Output = T>) -> T {
        if !self.grants.are_awaited() {
            return work.await;
        }
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                biased;
                done = &mut work => return done,
                Some(event) = self.events.recv() => self.note(event),
            }
        }
    }

    fn longest_wait(&self) -> Duration {
        let is_in_order = self.options.concurrency == 1 && self.gate.shared.fleet_size.load(Ordering::Relaxed) <= 1;
        if is_in_order { LONGEST_WAIT_IN_ORDER } else { LONGEST_WAIT }
    }

    fn free_permits(&self) -> usize {
        (self.permits.max(0) as usize).saturating_sub(self.window.withheld())
    }

    fn room(&self) -> Room {
        let free = self.free_permits();
        let claims = if self.exclusive || self.kept_places > 0 || free == 0 { 0 } else { free + self.extra };
        Room { claims, is_empty: self.leases == 0 && self.permits > 0 }
    }

    fn note(&mut self, event: Event) {
        match event {
            Event::Ask(ask) => self.waiting.add(ask),
            Event::PermitBack => self.permits += 1,
            Event::LoanEnded => self.permits -= 1,
            Event::PlaceBack => self.kept_places -= 1,
            Event::SlotBack(host, report) => self.slot_back(host, report),
            Event::Release(release) => {
                self.news.releases.push(release);
                self.count_leases(-1);
            }
            Event::Verdict(verdict, written) => {
                self.news.verdicts.push(verdict);
                self.news.written.push(written);
                self.count_leases(-1);
            }
            Event::Close(closed) => self.news.closing = Some(closed),
        }
    }

    fn count_leases(&mut self, change: i64) {
        self.leases = self.leases.saturating_add_signed(change);
        self.exclusive &= self.leases > 0;
        self.gate.shared.leases.store(self.leases, Ordering::Relaxed);
    }

    async fn round(&mut self, asks: Vec<Box<Ask>>) -> Result<()> {
        let News { mut reports, releases, verdicts, written, .. } = std::mem::take(&mut self.news);
        for slot in asks.iter().flat_map(|ask| &ask.claim.slot).filter(|slot| !slot.is_granted) {
            reports.entry(slot.host.clone()).or_default();
        }
        let hosts: Vec<HostRound> = {
            let limits = self.limits.borrow();
            let host = |(name, reports): (Arc<str>, _)| HostRound {
                limit: limits.of(&name),
                holding: self.held(&name),
                name,
                reports,
            };
            reports.into_iter().map(host).collect()
        };
        let mut round = Round {
            holder: self.holder.clone(),
            number: self.number + 1,
            lease_time: self.options.lease_time,
            run: asks.iter().map(|ask| ask.claim.task.run).fold(self.run, Run::max),
            starts: self.free_permits(),
            give_up: self.options.host_give_up,
            has_max_depth: self.options.page.spec.max_depth.is_some(),
            claims: asks.iter().map(|ask| &ask.claim).collect(),
            hosts,
            releases,
            verdicts,
        };
        let (start, store) = (Instant::now(), self.store.clone());
        let (answers, granted) = loop {
            match self.meanwhile(store.round(&round)).await? {
                RoundReply::Answers { run, answers, granted } => {
                    (self.holder, self.number, self.run) = (round.holder, round.number, run);
                    break (answers, granted);
                }
                RoundReply::Forgotten => {
                    warn!("Redis has lost data; no URL is lost, but pages that it forgot may be fetched again");
                    (round.holder, round.number) = (unique_name(), 1);
                }
            }
        };
        // While this worker counted as dead, others may have erased its slots.
        if self.number == 1 || start.elapsed() > self.options.lease_time / 2 {
            self.news.reports.extend(self.holding.keys().map(|host| (host.clone(), Vec::new())));
        }
        for written in written {
            let _ = written.send(());
        }
        self.note_grants(round.hosts, &granted, start);
        if !asks.is_empty() {
            let refused = answers.iter().filter(|answer| !matches!(answer, Answer::Go { .. } | Answer::Later)).count();
            self.extra = (refused * 2).min(MOST_EXTRA);
        }
        let now = Instant::now();
        asks.into_iter().zip(answers).for_each(|(ask, answer)| self.apply(ask, answer, now));
        Ok(())
    }

    fn apply(&mut self, mut ask: Box<Ask>, answer: Answer, now: Instant) {
        match answer {
            // It keeps its place: in its host's line if it had one there.
            Answer::Later if ask.until > now => self.waiting.hold(ask, Some(now)),
            Answer::Later => self.waiting.add(ask),
            Answer::Suspect => {
                warn!("workers have died holding a task of {}, so it runs alone", ask.claim.task.home);
                ask.until = now;
                self.waiting.add_suspect(ask);
            }
            Answer::Hold { wake, ticket, patience } => {
                if ticket != ask.ticket() || ask.until <= now {
                    ask.until = now + patience;
                }
                ask.change(|slot| (slot.ticket, slot.held) = (ticket, true));
                // Or redirects to one busy host could take up the whole worker.
                if ask.claim.has_lease
                    && ask.claim.task.serial < BESIDE
                    && ask.loan.is_none()
                    && self.options.concurrency > 1
                {
                    (self.permits, ask.loan) = (self.permits + 1, Some(self.gate.guard(|| Event::LoanEnded)));
                }
                let host = ask.host().map_or("", |host| host);
                let concurrency = self.limits.borrow().of(host).concurrency;
                let has_idle = self.grants.by_host.get(host).is_some_and(|grant| grant.idle > 0);
                let holds_all = concurrency > 0 && self.held(host) >= concurrency && !has_idle;
                self.waiting.hold(ask, (!holds_all).then_some(now + wake));
            }
            Answer::Go { .. } if ask.claim.slot.as_ref().is_some_and(|slot| slot.is_granted) => {
                ask.lease = (!ask.claim.has_lease).then(|| self.new_lease(&ask.claim));
                self.line_up(ask, now);
            }
            _ => self.reply(*ask, answer, now),
        }
    }

    fn new_lease(&mut self, claim: &Claim) -> Lease {
        self.permits -= 1;
        self.count_leases(1);
        self.exclusive |= claim.alone;
        Lease {
            gate: self.gate.clone(),
            key: claim.task.key,
            serial: claim.task.serial,
            permit: Some(self.gate.guard(|| Event::PermitBack)),
            settled: false,
            kept_for: None,
            robots_aside: None,
        }
    }

    fn reply(&mut self, mut ask: Ask, answer: Answer, now: Instant) {
        if !ask.claim.has_lease && matches!(answer, Answer::Go { .. } | Answer::Crashed | Answer::GivenUp(_)) {
            ask.lease = Some(self.new_lease(&ask.claim));
        }
        let slot = match (answer, ask.host()) {
            (Answer::Go { delay, .. }, Some(host)) => Some(self.new_slot(host.clone(), now + delay)),
            _ => None,
        };
        self.send_reply(ask, answer, slot);
    }

    fn send_reply(&mut self, ask: Ask, answer: Answer, slot: Option<Slot>) {
        let kept_place = (!ask.claim.has_lease && answer == Answer::RobotsKnown).then(|| {
            self.kept_places += 1;
            self.gate.guard(|| Event::PlaceBack)
        });
        let ticket = ask.ticket();
        // If the task has gone, the reply is dropped, and its lease and slot come back.
        let _ = ask.reply.send(Reply { answer, run: self.run, ticket, lease: ask.lease, slot, kept_place });
    }
}
