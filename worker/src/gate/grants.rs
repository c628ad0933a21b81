//! The hosts whose slots the gate lets this worker keep for a moment. Their claims skip the gate, and take only a lease.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use leveret_common::store::{Limit, RobotsState, SlotReport, SlotWanted, Subject};

use super::Ask;

/// As far as the gate books a request ahead, so that a host's trouble reaches the whole fleet no later than without.
const LIFE: Duration = Duration::from_millis(100);
const RENEW_AFTER: Duration = Duration::from_millis(80);
/// Tasks take their leases this long before their slots, which is enough for the next round to bring more.
const LEAD: Duration = Duration::from_millis(8);
const MOST_AHEAD_A_SLOT: usize = 16;
/// Claims that the slots could not serve in this time go to the gate, which may park them.
const NEAR: Duration = Duration::from_secs(1);

pub(super) struct Grant {
    limit: Limit,
    /// When the round that gave it was sent.
    since: Instant,
    /// Slots that are held, and carry no request.
    pub idle: u32,
    /// Tasks that have their leases, and wait for a slot.
    pub next: VecDeque<Box<Ask>>,
    /// Claims under this grant in the round that is under way.
    pub asked: usize,
    /// The last answer, which stands for all since the gate last heard of the host.
    pub report: Option<(Subject, SlotReport)>,
    latency: Option<Duration>,
    is_used: bool,
    is_renewing: bool,
}

/// What a grant does with a claim.
#[derive(PartialEq)]
pub(super) enum Route {
    /// It asks for its lease alone.
    Covered,
    /// It waits in memory until the grant has room.
    Later,
    Gate,
    /// It needs what only the gate knows, and so needs the kept slots to go back.
    Ends,
}

impl Grant {
    pub(super) fn is_live(&self, now: Instant) -> bool {
        now < self.since + LIFE
    }

    pub(super) fn has_no_limit(&self) -> bool {
        self.limit.concurrency == 0
    }

    /// A worker that holds every slot of a host can only wait for its own.
    fn holds_all(&self, holding: u32) -> bool {
        !self.has_no_limit() && holding >= self.limit.concurrency
    }

    /// The requests that the host's slots serve in `time`.
    fn served_in(&self, time: Duration) -> usize {
        let each = self.latency.map_or(0.0, |latency| time.div_duration_f64(latency.max(Duration::from_micros(1))));
        (each * f64::from(self.limit.concurrency)).round() as usize
    }

    /// How many more claims it covers.
    pub(super) fn room(&self, holding: u32) -> usize {
        if self.has_no_limit() {
            return usize::MAX;
        }
        let most = MOST_AHEAD_A_SLOT * holding as usize;
        let ahead = if self.holds_all(holding) { self.served_in(LEAD).min(most) } else { 0 };
        (self.idle as usize + ahead).saturating_sub(self.next.len() + self.asked)
    }

    /// `in_line` is how many claims for the host wait in memory.
    pub(super) fn route(&self, ask: &Ask, slot: &SlotWanted, limit: Limit, holding: u32, in_line: usize) -> Route {
        let is_plain = matches!(slot.robots, RobotsState::Ignored | RobotsState::Read(Duration::ZERO));
        if !is_plain || ask.claim.alone || limit != self.limit {
            Route::Ends
        } else if ask.claim.has_lease && self.holds_all(holding) || !slot.behind && self.room(holding) > 0 {
            Route::Covered
        } else if self.holds_all(holding) && in_line < self.served_in(NEAR) {
            Route::Later
        } else {
            Route::Gate
        }
    }

    /// Takes a slot back.
    pub(super) fn keep(&mut self, report: Option<(Subject, SlotReport)>) {
        if let Some((_, SlotReport::Answered(held))) = report {
            self.latency = Some(self.latency.map_or(held, |before| (before * 7 + held) / 8));
            self.report = report;
        }
        (self.idle, self.is_used) = (self.idle + 1, true);
    }
}

#[derive(Default)]
pub(super) struct Grants {
    pub by_host: HashMap<Arc<str>, Grant>,
    /// No grant needs attention before this.
    pub due_at: Option<Instant>,
}

impl Grants {
    /// `since` is when the round was sent.
    pub(super) fn give(&mut self, host: Arc<str>, limit: Limit, since: Instant) {
        let new = || Grant {
            limit,
            since,
            idle: 0,
            next: VecDeque::new(),
            asked: 0,
            report: None,
            latency: None,
            is_used: false,
            is_renewing: false,
        };
        let grant = self.by_host.entry(host).or_insert_with(new);
        grant.is_used &= !grant.is_renewing;
        (grant.since, grant.is_renewing) = (since, false);
        self.due_at.get_or_insert(since + RENEW_AFTER);
    }

    /// The hosts whose grants run out soon, each with whether it is worth renewing.
    pub(super) fn due(&mut self, now: Instant) -> Vec<(Arc<str>, bool)> {
        if self.due_at.is_none_or(|at| at > now) {
            return Vec::new();
        }
        let mut due = Vec::new();
        for (host, grant) in self.by_host.iter_mut().filter(|(_, grant)| now >= grant.since + RENEW_AFTER) {
            grant.is_renewing = true;
            due.push((host.clone(), grant.is_used));
        }
        let others = self.by_host.values().filter(|grant| !grant.is_renewing);
        self.due_at = others.map(|grant| grant.since + RENEW_AFTER).min();
        due
    }

    /// Whether some task could start the moment that a slot comes back.
    pub(super) fn are_awaited(&self) -> bool {
        self.by_host.values().any(|grant| !grant.next.is_empty())
    }
}
