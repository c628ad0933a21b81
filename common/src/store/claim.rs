//! What a task asks of Redis before each request, and what it can be told.

use std::sync::Arc;
use std::time::Duration;

use super::LedgerKey;
use crate::record::Reason;
use crate::task::{MAX_PRIORITY, Run, Ticket, Token};

/// The line of tasks that have had a slot of this host and need another, which goes before every priority.
pub const TOP_LINE: u8 = MAX_PRIORITY + 1;

/// Asks for a task's lease together with a slot of a host.
#[derive(Clone)]
pub struct Claim {
    pub task: Claimant,
    /// `None` when no request will be sent.
    pub slot: Option<SlotWanted>,
    pub has_lease: bool,
    /// The worker runs nothing else.
    pub alone: bool,
}

/// The task, as the ledger and its lease know it.
#[derive(Clone)]
pub struct Claimant {
    pub key: LedgerKey,
    /// For a forced task, the key that it would have without that.
    pub unforced_key: Option<LedgerKey>,
    /// Tells this delivery from every other in the worker, and gives their order.
    pub serial: u64,
    pub token: Token,
    pub run: Run,
    /// The host of the task's own URL, which its backlog is counted under.
    pub home: Arc<str>,
    pub depth: u32,
    pub level: u8,
    /// From its stamp.
    pub cleared: u64,
}

/// The task, as a host's gate knows it.
#[derive(Clone)]
pub struct SlotWanted {
    pub host: Arc<str>,
    pub line: u8,
    pub ticket: Option<Ticket>,
    pub robots: RobotsState,
    /// The worker holds earlier tasks for this host.
    pub behind: bool,
    /// It has been told to hold, and has waited in memory since.
    pub held: bool,
    pub cannot_park: bool,
    /// The worker has a grant of this host, and will give it a slot itself.
    pub is_granted: bool,
}

impl SlotWanted {
    pub fn new(host: Arc<str>, line: u8) -> Self {
        Self {
            host,
            line,
            ticket: None,
            robots: RobotsState::Ignored,
            behind: false,
            held: false,
            cannot_park: false,
            is_granted: false,
        }
    }
}

/// What the worker knows of the robots.txt that binds a request.
#[derive(Clone)]
pub enum RobotsState {
    Ignored,
    /// It does not have this origin's.
    Unknown(String),
    /// With its `Crawl-delay`, or zero.
    Read(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The round had no starts left.
    Later,
    /// The lease, and a slot after `delay`. With `robots`, the slot is for fetching robots.txt.
    Go {
        delay: Duration,
        robots: bool,
        check: Option<Check>,
    },
    /// Ask again after `wake`. After `patience`, ask as one that comes back from the broker.
    Hold {
        wake: Duration,
        /// `None` while a new host's robots.txt is being fetched.
        ticket: Option<Ticket>,
        patience: Duration,
    },
    Park {
        wait: Duration,
        ticket: Option<Ticket>,
    },
    Duplicate,
    /// This very copy has failed.
    Failed,
    /// Another copy is in flight.
    Leased,
    /// Workers have died holding it, so it must run alone.
    Suspect,
    /// The lease, for a task that has killed too many workers.
    Crashed,
    /// The lease, for a task whose host has been given up on.
    GivenUp(Reason),
    /// The fleet has the robots.txt. For a task that has not started, this uses up a start.
    RobotsKnown,
}

/// The host seems to be down, so the slot is for a URL that it has answered before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    /// Only if the worker knows such a page.
    Page,
    /// In any case, since the host is about to be given up on.
    Any,
}
