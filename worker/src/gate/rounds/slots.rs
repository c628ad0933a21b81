//! The slots that a worker holds: they go back to the gate, or under a grant on to the next task.

use std::sync::Arc;
use std::time::{Duration, Instant};

use leveret_common::store::{Answer, HostRound, SlotReport, Subject};

use super::Rounds;
use crate::gate::grants::Route;
use crate::gate::{Ask, Lease, Slot};

const GO: Answer = Answer::Go { delay: Duration::ZERO, robots: false, check: None };

fn is_well(report: &(Subject, SlotReport)) -> bool {
    matches!(report, (Subject::Page | Subject::Host, SlotReport::Answered(_)))
}

impl Rounds {
    pub(super) fn held(&self, host: &str) -> u32 {
        self.holding.get(host).copied().unwrap_or(0)
    }

    pub(super) fn new_slot(&mut self, host: Arc<str>, start: Instant) -> Slot {
        *self.holding.entry(host.clone()).or_default() += 1;
        Slot { gate: self.gate.clone(), host, start, report: None }
    }

    /// The next round tells the gate.
    fn give_back(&mut self, host: Arc<str>, slots: u32, report: Option<(Subject, SlotReport)>) {
        match self.holding.get_mut(&host) {
            Some(held) if *held > slots => *held -= slots,
            _ => drop(self.holding.remove(&host)),
        }
        self.news.reports.entry(host).or_default().extend(report);
    }

    pub(super) fn slot_back(&mut self, host: Arc<str>, report: Option<(Subject, SlotReport)>) {
        let now = Instant::now();
        self.waiting.wake(&host, now);
        if let Some(grant) = self.grants.by_host.get_mut(&host).filter(|_| report.as_ref().is_none_or(is_well)) {
            grant.keep(report);
            return self.pass_on(&host, now);
        }
        self.end_grant(&host);
        self.give_back(host, 1, report);
    }

    /// Starts the tasks that wait under a grant, as far as it has slots.
    fn pass_on(&mut self, host: &Arc<str>, now: Instant) {
        while let Some(grant) = self.grants.by_host.get_mut(host).filter(|grant| grant.is_live(now)) {
            let has_slot = grant.idle > 0 || grant.has_no_limit();
            let Some(ask) = grant.next.pop_front_if(|_| has_slot) else { return };
            let slot = if grant.idle > 0 {
                grant.idle -= 1;
                Slot { gate: self.gate.clone(), host: host.clone(), start: now, report: None }
            } else {
                self.new_slot(host.clone(), now)
            };
            self.send_reply(*ask, GO, Some(slot));
        }
    }

    /// For a claim that skipped the gate, and has its lease.
    pub(super) fn line_up(&mut self, ask: Box<Ask>, now: Instant) {
        let Some(host) = ask.host().cloned() else { return };
        match self.grants.by_host.get_mut(&host) {
            Some(grant) if ask.claim.has_lease => grant.next.push_front(ask),
            Some(grant) => grant.next.push_back(ask),
            None => self.ask_anew(ask),
        }
        self.pass_on(&host, now);
    }

    /// Outside a grant, a lease comes only together with a slot.
    fn ask_anew(&mut self, mut ask: Box<Ask>) {
        if let Some(release) = ask.lease.take().map(Lease::into_release) {
            self.news.releases.push(release);
            self.count_leases(-1);
        }
        self.waiting.add(ask);
    }

    fn end_grant(&mut self, host: &Arc<str>) {
        let Some(grant) = self.grants.by_host.remove(host) else { return };
        grant.next.into_iter().for_each(|ask| self.ask_anew(ask));
        self.waiting.send_for_tickets(host);
        self.waiting.wake(host, Instant::now());
        if grant.idle > 0 || grant.report.is_some() {
            self.give_back(host.clone(), grant.idle, grant.report);
        }
    }

    /// Has the next round renew the grants that are in use, and ends the others.
    pub(super) fn tend_grants(&mut self, now: Instant) {
        for (host, is_used) in self.grants.due(now) {
            let Some(grant) = self.grants.by_host.get_mut(&host).filter(|_| is_used) else {
                self.end_grant(&host);
                continue;
            };
            let (spare, report) = (grant.idle.saturating_sub(2), grant.report.take());
            grant.idle -= spare;
            self.give_back(host, spare, report);
        }
    }

    /// Marks the claims that a grant covers, and keeps back those that it soon will.
    pub(super) fn route(&mut self, asks: Vec<Box<Ask>>, now: Instant) -> Vec<Box<Ask>> {
        let mut sent = Vec::with_capacity(asks.len());
        for mut ask in asks {
            let mut route = Route::Gate;
            if let Some(slot) = &ask.claim.slot
                && let Some(grant) = self.grants.by_host.get_mut(&slot.host)
            {
                let (limit, holding) = (self.limits.borrow().of(&slot.host), self.holding.get(&slot.host));
                let holding = holding.copied().unwrap_or(0);
                route = grant.route(&ask, slot, limit, holding, self.waiting.in_line(&slot.host));
                grant.asked += usize::from(route == Route::Covered);
                if route == Route::Later {
                    let wake = (grant.room(holding) > 0).then_some(now);
                    self.waiting.keep_back(ask, wake, now);
                    continue;
                } else if route == Route::Ends {
                    self.end_grant(&slot.host);
                }
            }
            ask.change(|slot| slot.is_granted = route == Route::Covered);
            sent.push(ask);
        }
        sent
    }

    /// Takes in the gate's word on each host of a round that was sent at `since`.
    pub(super) fn note_grants(&mut self, hosts: Vec<HostRound>, granted: &[bool], since: Instant) {
        self.grants.by_host.values_mut().for_each(|grant| grant.asked = 0);
        let now = Instant::now();
        for (HostRound { name, limit, .. }, is_granted) in hosts.into_iter().zip(granted) {
            if *is_granted && self.news.reports.get(&name).is_none_or(|since_then| since_then.iter().all(is_well)) {
                self.grants.give(name.clone(), limit, since);
                self.pass_on(&name, now);
            } else {
                self.end_grant(&name);
            }
        }
    }
}
