//! A worker's round: everything that it has to tell and ask Redis about tasks, in one call.

use std::sync::Arc;
use std::time::Duration;

use super::rows::Reply;
use super::script::script;
use super::{Answer, Claim, LedgerKey, Limit, Store};
use crate::Result;
use crate::record::{Outcome, Reason};
use crate::task::{Run, Token};

#[derive(Default)]
pub struct Round<'a> {
    /// The name under which this worker holds leases and slots.
    pub holder: String,
    /// Counts from 1 for each holder, so that Redis can tell a repeat, and a loss of its own data.
    pub number: u64,
    pub lease_time: Duration,
    pub run: Run,
    /// The most leases to hand out.
    pub starts: usize,
    pub give_up: Duration,
    pub has_max_depth: bool,
    pub hosts: Vec<HostRound>,
    pub releases: Vec<Release>,
    pub verdicts: Vec<Verdict>,
    pub claims: Vec<&'a Claim>,
}

/// A lease to give back.
pub struct Release {
    pub key: LedgerKey,
    /// That of its claim.
    pub serial: u64,
    /// Other copies of the task must wait this long for the one with this token.
    pub kept_for: Option<(Token, Duration)>,
    /// The origin whose robots.txt the task will go on fetching when it is back. It needs `kept_for`.
    pub robots_aside: Option<String>,
}

#[derive(Clone)]
pub struct HostRound {
    pub name: Arc<str>,
    pub limit: Limit,
    /// Every slot that the worker holds. A total, unlike a change, can be sent twice.
    pub holding: u32,
    pub reports: Vec<(Subject, SlotReport)>,
}

/// What a report is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// One page, which may be broken on a host that is well.
    Page,
    /// What every page needs: the host's name, a connection, its robots.txt.
    Host,
    /// A URL that the host has answered before.
    Check,
}

/// How the request in a slot went, and for how long the slot was held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotReport {
    Answered(Duration),
    Unreachable(Duration, Reason),
    /// The host asked for a pause: for this long, or zero if it did not say.
    SlowDown(Duration, Reason, Duration),
}

#[derive(Clone)]
pub struct Verdict {
    pub key: LedgerKey,
    pub home: Arc<str>,
    pub run: Run,
    pub outcome: Outcome,
    pub skipped_for: Option<Reason>,
    pub depth: u32,
    pub token: Token,
}

pub enum RoundReply {
    /// `granted` says for each host whether the worker may keep its slots for a moment.
    Answers { run: Run, answers: Vec<Answer>, granted: Vec<bool> },
    /// Redis has lost rounds of this holder, and did nothing. Send the round again under a new name.
    Forgotten,
}

impl Store {
    /// Every host that a claim names must be among the round's hosts, unless the worker has a grant of it.
    pub async fn round(&self, round: &Round<'_>) -> Result<RoundReply> {
        let script = script!(
            "ledger",
            "gate/limits",
            "gate/health",
            "gate/line",
            "gate/decide",
            "round/heartbeat",
            "round/gates",
            "round/grants",
            "round/leases",
            "round/verdicts",
            "round/claims",
            "round/save"
        );
        self.run_on::<Reply>(script, round.input(), &round.lists()?).await.map(RoundReply::from)
    }

    /// Ends whatever `holder` still holds.
    pub async fn retire(&self, holder: &str) -> Result<()> {
        let keys = [self.key(&format!("holder:{holder}")).await?, self.key(&format!("round:{holder}")).await?];
        self.query(redis::cmd("DEL").arg(&keys)).await
    }
}
