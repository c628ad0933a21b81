//! The claims that wait in a worker's memory, and which of them the next round should carry.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use leveret_common::store::{Claim, Limit, RobotsState, TOP_LINE};

use super::Ask;

/// Tasks in mid-flight first, then higher lines, earlier tickets and earlier deliveries.
type Rank = (bool, Reverse<u8>, u64, u64);

fn rank(claim: &Claim) -> Rank {
    let (line, ticket) = claim.slot.as_ref().map_or((claim.task.level, None), |slot| (slot.line, slot.ticket));
    (!claim.has_lease, Reverse(line), ticket.unwrap_or(u64::MAX), claim.task.serial)
}

/// The claims that one host's gate has told to hold.
struct Line {
    asks: BTreeMap<Rank, Box<Ask>>,
    /// `None` while this worker holds all of the host's slots, so that only its own release can help.
    wake: Option<Instant>,
    /// Some of them wait for robots.txt, and have no ticket.
    awaits_robots: bool,
}

/// A claim that a grant has kept back is looked at again after this.
const KEPT_BACK_FOR: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Waiting {
    /// Claims that the gate has not seen.
    new: BTreeMap<Rank, Box<Ask>>,
    lines: HashMap<Arc<str>, Line>,
    /// Tasks that must run alone. While there is one, nothing else starts.
    suspects: VecDeque<Box<Ask>>,
}

/// What the worker has room for.
#[derive(Clone, Copy)]
pub(super) struct Room {
    /// Claims to send for tasks that have not started.
    pub claims: usize,
    /// No task is in flight.
    pub is_empty: bool,
}

impl Waiting {
    pub(super) fn add(&mut self, ask: Box<Ask>) {
        if let Some(slot) = ask.claim.slot.as_ref().filter(|slot| !matches!(slot.robots, RobotsState::Unknown(_))) {
            let line = self.lines.get_mut(&slot.host);
            if line.is_some_and(|line| std::mem::take(&mut line.awaits_robots)) {
                self.send_for_tickets(&slot.host);
            }
        }
        if ask.claim.alone && !ask.claim.has_lease {
            self.suspects.push_front(ask);
        } else {
            self.new.insert(rank(&ask.claim), ask);
        }
    }

    /// Lets the claims that have no ticket ask at once, or later deliveries would get theirs first.
    pub(super) fn send_for_tickets(&mut self, host: &str) {
        let Some(line) = self.lines.get_mut(host) else { return };
        for (rank, mut ask) in line.asks.extract_if(.., |_, ask| ask.ticket().is_none()) {
            ask.until = ask.since;
            self.new.insert(rank, ask);
        }
    }

    pub(super) fn add_suspect(&mut self, mut ask: Box<Ask>) {
        ask.claim.alone = true;
        ask.change(|slot| (slot.line, slot.ticket) = (TOP_LINE, None));
        self.suspects.push_back(ask);
    }

    /// Keeps a claim until `wake`, or until a slot of its host comes back.
    pub(super) fn hold(&mut self, mut ask: Box<Ask>, wake: Option<Instant>) {
        let Some(host) = ask.host().cloned().filter(|_| ask.claim.has_lease || !ask.claim.alone) else {
            ask.until = wake.unwrap_or(ask.since);
            return self.add(ask);
        };
        let line = self.lines.entry(host).or_insert(Line {
            asks: BTreeMap::new(),
            wake: Some(ask.since),
            awaits_robots: false,
        });
        line.awaits_robots |= ask.ticket().is_none();
        // A claim that was only asking for a ticket says nothing about when those before it may go.
        if ask.claim.slot.as_ref().is_some_and(|slot| !slot.behind) {
            line.wake = wake;
        }
        line.asks.insert(rank(&ask.claim), ask);
    }

    /// Keeps a claim that the gate has not seen, for a grant to cover later.
    pub(super) fn keep_back(&mut self, mut ask: Box<Ask>, wake: Option<Instant>, now: Instant) {
        let Some(host) = ask.host().cloned() else { return self.add(ask) };
        let line = self.lines.entry(host).or_insert(Line { asks: BTreeMap::new(), wake, awaits_robots: false });
        (line.wake, ask.until) = (wake, now + KEPT_BACK_FOR);
        line.asks.insert(rank(&ask.claim), ask);
    }

    pub(super) fn in_line(&self, host: &str) -> usize {
        self.lines.get(host).map_or(0, |line| line.asks.len())
    }

    pub(super) fn wake(&mut self, host: &str, now: Instant) {
        if let Some(line) = self.lines.get_mut(host) {
            line.wake = Some(now);
        }
    }

    fn may_start(&self, room: Room) -> bool {
        room.claims > 0 && self.suspects.is_empty()
    }

    /// When there will next be something to send, if nothing else happens.
    pub(super) fn next_wake(&self, room: Room, now: Instant) -> Option<Instant> {
        let may_go =
            |asks: &BTreeMap<Rank, _>| asks.keys().next().is_some_and(|first| !first.0 || self.may_start(room));
        let suspect = self.suspects.front().filter(|_| room.is_empty).map(|ask| ask.until);
        let lines = self.lines.values().filter(|line| may_go(&line.asks)).filter_map(|line| line.wake);
        if may_go(&self.new) { Some(now) } else { lines.chain(suspect).min() }
    }

    /// Removes the claims for the next round, best first. `most` says how many of a host's line are worth it.
    pub(super) fn take(&mut self, room: Room, now: Instant, most: impl Fn(&str) -> usize) -> Vec<Box<Ask>> {
        let starts = if self.may_start(room) { room.claims } else { 0 };
        let mut picks: Vec<(Rank, Option<&Arc<str>>)> = Vec::new();
        for (host, line) in self.lines.iter().filter(|(_, line)| line.wake.is_some_and(|wake| wake <= now)) {
            picks.extend(line.asks.keys().take(most(host)).map(|rank| (*rank, Some(host))));
        }
        let in_flight = self.new.keys().take_while(|rank| !rank.0).count();
        picks.extend(self.new.keys().take(in_flight + starts).map(|rank| (*rank, None)));
        picks.sort_unstable();
        picks.truncate(picks.partition_point(|(rank, _)| !rank.0) + starts);

        let picks: Vec<_> = picks.into_iter().map(|(rank, host)| (rank, host.cloned())).collect();
        let mut asks = Vec::with_capacity(picks.len());
        for (rank, host) in picks {
            let source = host.as_ref().and_then(|host| self.lines.get_mut(host));
            let Some(mut ask) = source.map_or(&mut self.new, |line| &mut line.asks).remove(&rank) else { continue };
            let line = ask.host().filter(|_| host.is_none()).and_then(|host| self.lines.get(host));
            let behind = line.and_then(|line| line.asks.keys().next()).is_some_and(|first| *first < rank);
            ask.change(|slot| slot.behind = behind);
            asks.push(ask);
        }
        asks.extend(self.suspects.pop_front_if(|ask| room.is_empty && ask.until <= now).map(|mut ask| {
            ask.change(|slot| slot.behind = false);
            ask
        }));
        asks.retain(|ask| !ask.reply.is_closed());
        asks
    }

    /// Lets held claims whose patience has run out ask anew. Returns those that have not started in `longest`.
    pub(super) fn review(&mut self, now: Instant, longest: Duration) -> Vec<Box<Ask>> {
        for line in self.lines.values_mut() {
            for (_, mut ask) in line.asks.extract_if(.., |_, ask| ask.until <= now || ask.reply.is_closed()) {
                // It keeps its ticket, or the host would stand idle while the clock passes the empty place.
                ask.change(|slot| slot.held = false);
                self.new.insert(rank(&ask.claim), ask);
            }
        }
        self.lines.retain(|_, line| !line.asks.is_empty());
        self.suspects.retain(|ask| !ask.reply.is_closed());
        let is_stale = |ask: &Ask| !ask.claim.has_lease && now - ask.since > longest || ask.reply.is_closed();
        self.new.extract_if(.., |_, ask| is_stale(ask)).map(|(_, ask)| ask).collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.new.is_empty() && self.lines.is_empty() && self.suspects.is_empty()
    }
}

/// As many claims as the host could grant at once, and one more, whose refusal tells the gate that we wait.
pub(super) fn worth_asking(limit: Limit, holding: u32) -> usize {
    let by_slots = if limit.concurrency == 0 { 1024 } else { limit.concurrency.saturating_sub(holding) as usize };
    let by_rate = if limit.rate == 0.0 { 1024 } else { (limit.rate / 10.0) as usize + 1 };
    by_slots.min(by_rate) + 1
}

#[cfg(test)]
mod tests {
    use leveret_common::fingerprint::Fingerprint;
    use leveret_common::store::{Claimant, SlotWanted};
    use leveret_common::task::{Run, Token};
    use tokio::sync::oneshot;

    use super::*;

    fn held(ticket: u64) -> Claim {
        let task = Claimant {
            key: Fingerprint::digest(&[b"task"]).into(),
            unforced_key: None,
            serial: ticket,
            token: Token(1),
            run: Run(1),
            home: "host".into(),
            depth: 0,
            level: 0,
            cleared: 0,
        };
        let slot = SlotWanted { ticket: Some(ticket), held: true, ..SlotWanted::new("host".into(), 0) };
        Claim { task, slot: Some(slot), has_lease: false, alone: false }
    }

    #[test]
    fn a_claim_whose_patience_has_run_out_keeps_its_ticket_and_its_place() {
        let (mut waiting, start, mut tasks) = (Waiting::default(), Instant::now(), Vec::new());
        let after = |seconds| start + Duration::from_secs(seconds);
        for (ticket, until) in [(1, after(5)), (2, after(7))] {
            let (reply, task) = oneshot::channel();
            tasks.push(task);
            waiting.hold(
                Box::new(Ask { claim: held(ticket), reply, since: start, until, loan: None, lease: None }),
                Some(start),
            );
        }
        assert!(waiting.review(after(6), Duration::from_secs(45)).is_empty());
        let limit = Limit { rate: 0.0, concurrency: 4 };
        let asks = waiting.take(Room { claims: 2, is_empty: true }, after(6), |_| worth_asking(limit, 0));
        let sent: Vec<_> =
            asks.iter().flat_map(|ask| &ask.claim.slot).map(|slot| (slot.ticket, slot.held, slot.behind)).collect();
        assert_eq!(sent, [(Some(1), false, false), (Some(2), true, false)]);
    }
}
