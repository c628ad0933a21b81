//! A task's side of the gate: it claims, and gets a lease and a slot that give themselves back when dropped.

#![allow(clippy::vec_box, reason = "a claim moves between maps many times, and a box moves as one word")]

mod grants;
mod rounds;
mod waiting;
mod window;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use leveret_common::store::{Answer, Claim, LedgerKey, Release, SlotReport, SlotWanted, Subject, Verdict};
use leveret_common::task::{MAX_PRIORITY, Run, Ticket, Token};
use leveret_common::{Error, Result};
use tokio::sync::{Notify, mpsc, oneshot};

pub(crate) use rounds::Rounds;

/// Serials from here on belong to no delivery.
const BESIDE: u64 = 1 << 50;

#[derive(Clone)]
pub(crate) struct Gate {
    events: mpsc::UnboundedSender<Event>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    leases: AtomicU64,
    fleet_size: AtomicU64,
    beside: AtomicU64,
    /// How many claims of each level have been made.
    arrivals: [AtomicU64; MAX_PRIORITY as usize + 1],
    arrived: Notify,
}

enum Event {
    Ask(Box<Ask>),
    SlotBack(Arc<str>, Option<(Subject, SlotReport)>),
    PermitBack,
    LoanEnded,
    PlaceBack,
    Release(Release),
    Verdict(Verdict, oneshot::Sender<()>),
    /// Sends what is pending, gives up the holder's name, and ends the rounds.
    Close(oneshot::Sender<()>),
}

struct Ask {
    claim: Claim,
    reply: oneshot::Sender<Reply>,
    since: Instant,
    /// When it must ask anew, while it is held.
    until: Instant,
    /// Its task has started, and lends its permit to others while it is held.
    loan: Option<Guard>,
    /// Under a grant, its lease comes before its slot.
    lease: Option<Lease>,
}

impl Ask {
    fn host(&self) -> Option<&Arc<str>> {
        self.claim.slot.as_ref().map(|slot| &slot.host)
    }

    fn ticket(&self) -> Option<Ticket> {
        self.claim.slot.as_ref()?.ticket
    }

    /// Changes what it asks of its host's gate, if it asks anything.
    fn change(&mut self, change: impl FnOnce(&mut SlotWanted)) {
        self.claim.slot.as_mut().map(change);
    }
}

/// The gate's last word on a claim. `Answer::Later` means that it has waited in memory for too long.
pub(crate) struct Reply {
    pub answer: Answer,
    pub run: Run,
    /// The place that the claim had in its host's line.
    pub ticket: Option<Ticket>,
    pub lease: Option<Lease>,
    pub slot: Option<Slot>,
    /// Comes with `Answer::RobotsKnown`, for a task that has not started, and lets no other task start. Its holder
    /// reads the fleet's robots.txt and claims again, and so keeps its place.
    pub kept_place: Option<Guard>,
}

fn stopped() -> Error {
    Error::Fatal("the gate has stopped".to_owned())
}

impl Gate {
    /// Joins the line at once, so that claims keep the order in which they were made.
    pub(crate) fn claim(&self, claim: Claim) -> impl Future<Output = Result<Reply>> + use<> {
        self.shared.arrivals[usize::from(claim.task.level)].fetch_add(1, Ordering::Relaxed);
        let ((reply, answer), now) = (oneshot::channel(), Instant::now());
        let _ = self.events.send(Event::Ask(Box::new(Ask {
            claim,
            reply,
            since: now,
            until: now,
            loan: None,
            lease: None,
        })));
        self.shared.arrived.notify_waiters();
        async { answer.await.map_err(|_| stopped()) }
    }

    /// One of several that a task has under way at once.
    pub(crate) fn claim_beside(&self, mut claim: Claim) -> impl Future<Output = Result<Reply>> + use<> {
        claim.task.serial = BESIDE + self.shared.beside.fetch_add(1, Ordering::Relaxed);
        self.claim(claim)
    }

    fn guard(&self, back: fn() -> Event) -> Guard {
        Guard { events: self.events.clone(), back }
    }

    pub(crate) fn note_fleet_size(&self, workers: u64) {
        self.shared.fleet_size.store(workers, Ordering::Relaxed);
    }

    pub(crate) fn leases(&self) -> u64 {
        self.shared.leases.load(Ordering::Relaxed)
    }

    /// Ends when a task of `level` has come in since this call, or after a second, since another worker may get it.
    pub(crate) fn arrival(&self, level: u8) -> impl Future<Output = ()> {
        let count = &self.shared.arrivals[usize::from(level)];
        let before = count.load(Ordering::Relaxed);
        let arrival = async move {
            loop {
                let arrived = self.shared.arrived.notified();
                if count.load(Ordering::Relaxed) != before {
                    return;
                }
                arrived.await;
            }
        };
        async { tokio::time::timeout(Duration::from_secs(1), arrival).await.unwrap_or(()) }
    }

    pub(crate) async fn close(&self) {
        let (closed, wait) = oneshot::channel();
        let _ = self.events.send(Event::Close(closed));
        let _ = wait.await;
    }
}

/// Tells the rounds when it is dropped.
pub(crate) struct Guard {
    events: mpsc::UnboundedSender<Event>,
    back: fn() -> Event,
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = self.events.send((self.back)());
    }
}

/// The right to work on a task.
pub(crate) struct Lease {
    gate: Gate,
    key: LedgerKey,
    serial: u64,
    /// Counts against `--concurrency`.
    permit: Option<Guard>,
    settled: bool,
    kept_for: Option<(Token, Duration)>,
    robots_aside: Option<String>,
}

impl Lease {
    pub(crate) fn give_back_permit(&mut self) {
        self.permit = None;
    }

    /// Gives the lease back so that only the copy with `token` can take it, until soon after `wait`. The same
    /// goes for the fetching of `robots_aside`'s robots.txt.
    pub(crate) fn keep_for(mut self, token: Token, wait: Duration, robots_aside: Option<String>) {
        // The copy comes back through a queue, and so may be late. Whoever waits for a robots.txt has less patience.
        let grace = Duration::from_secs(if robots_aside.is_some() { 5 } else { 20 });
        (self.kept_for, self.robots_aside) = (Some((token, wait + grace)), robots_aside);
    }

    /// Writes the verdict in the ledger, which ends the lease.
    pub(crate) async fn settle(mut self, verdict: Verdict) -> Result<()> {
        let (written, wait) = oneshot::channel();
        self.settled = true;
        let _ = self.gate.events.send(Event::Verdict(verdict, written));
        self.give_back_permit();
        wait.await.map_err(|_| stopped())
    }

    fn release(&mut self) -> Release {
        self.settled = true;
        Release { key: self.key, serial: self.serial, kept_for: self.kept_for, robots_aside: self.robots_aside.take() }
    }

    fn into_release(mut self) -> Release {
        self.release()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.settled {
            let release = self.release();
            let _ = self.gate.events.send(Event::Release(release));
        }
    }
}

/// The right to send one request to a host.
pub(crate) struct Slot {
    gate: Gate,
    pub host: Arc<str>,
    /// The request may go from this moment on.
    pub start: Instant,
    /// How the request went, for the gate to learn from. `None` if it says nothing about the host.
    pub report: Option<(Subject, SlotReport)>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        let _ = self.gate.events.send(Event::SlotBack(self.host.clone(), self.report));
    }
}
