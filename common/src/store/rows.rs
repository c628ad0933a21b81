//! A round as it crosses between Rust and Lua. The scripts in `lua/round/` use these very names.
//!
//! Times are milliseconds. Tokens go as text, because Lua would round them when it joins them to other text.

use std::collections::HashMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::script::{Rows, row};
use super::{Answer, Check, Claim, LedgerKey, RobotsState, Round, RoundReply, SlotReport, SlotWanted, Subject};
use crate::Result;
use crate::record::{Outcome, Reason};
use crate::task::{Run, Ticket};

#[derive(Serialize)]
pub(super) struct Input<'a> {
    holder: &'a str,
    number: u64,
    lease_time: u64,
    run: Run,
    starts: usize,
    give_up: f64,
    has_max_depth: bool,
    /// The keys of the claims and of the verdicts, in their order, for the commands that take them all at once.
    claimed: Vec<LedgerKey>,
    ended: Vec<LedgerKey>,
}

row!("host":
    struct HostRow<'a> {
        name: &'a str,
        interval: f64,
        concurrency: u32,
        holding: u32,
    }
);

row!("report":
    struct ReportRow {
        /// Its host's place among the round's, from 1.
        gate: usize,
        kind: &'static str,
        of: Subject,
        held: f64,
        retry_after: f64,
        reason: Option<String>,
    }
);

row!("release":
    struct ReleaseRow<'a> {
        key: LedgerKey,
        owner: String,
        kept_for: Option<String>,
        time: Option<u64>,
        robots_aside: Option<&'a str>,
    }
);

row!("verdict":
    struct VerdictRow<'a> {
        home: &'a str,
        run: Run,
        outcome: Outcome,
        skipped_for: Option<String>,
        depth: u32,
        /// Only if it has failed.
        token: Option<String>,
    }
);

row!("claim":
    struct ClaimRow<'a> {
        unforced_key: Option<LedgerKey>,
        owner: String,
        token: String,
        home: &'a str,
        depth: u32,
        level: u8,
        cleared: u64,
        has_lease: bool,
        alone: bool,
        /// 0 if it wants no slot from the gate.
        gate: usize,
    }
);

row!("ask":
    /// One for each claim that has a gate.
    struct AskRow<'a> {
        line: u8,
        ticket: Option<Ticket>,
        crawl_delay: Option<u64>,
        unknown_robots: Option<&'a str>,
        behind: bool,
        held: bool,
        cannot_park: bool,
    }
);

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

impl Round<'_> {
    pub(super) fn input(&self) -> Input<'_> {
        Input {
            holder: &self.holder,
            number: self.number,
            lease_time: self.lease_time.as_millis() as u64,
            run: self.run,
            starts: self.starts,
            give_up: millis(self.give_up),
            has_max_depth: self.has_max_depth,
            claimed: self.claims.iter().map(|claim| claim.task.key).collect(),
            ended: self.verdicts.iter().map(|verdict| verdict.key).collect(),
        }
    }

    fn owner(&self, serial: u64) -> String {
        format!("{}:{serial}", self.holder)
    }

    pub(super) fn lists(&self) -> Result<[Rows; 6]> {
        let hosts = self.hosts.iter().map(|host| HostRow {
            name: &host.name,
            interval: if host.limit.rate > 0.0 { 1000.0 / host.limit.rate } else { 0.0 },
            concurrency: host.limit.concurrency,
            holding: host.holding,
        });
        let reports = self.hosts.iter().zip(1..);
        let reports = reports.flat_map(|(host, gate)| host.reports.iter().map(move |report| report_row(gate, *report)));
        let releases = self.releases.iter().map(|release| ReleaseRow {
            key: release.key,
            owner: self.owner(release.serial),
            kept_for: release.kept_for.map(|(token, _)| token.to_string()),
            time: release.kept_for.map(|(_, time)| time.as_millis() as u64),
            robots_aside: release.robots_aside.as_deref(),
        });
        let verdicts = self.verdicts.iter().map(|verdict| VerdictRow {
            home: &verdict.home,
            run: verdict.run,
            outcome: verdict.outcome,
            skipped_for: verdict.skipped_for.map(|reason| reason.to_string()),
            depth: verdict.depth,
            token: (verdict.outcome == Outcome::Failed).then(|| verdict.token.to_string()),
        });
        let gates: HashMap<&str, usize> = self.hosts.iter().map(|host| &*host.name).zip(1..).collect();
        let claims = self.claims.iter().map(|claim| self.claim_row(claim, &gates));
        let asks = self.claims.iter().filter_map(|claim| gated(claim)).map(ask_row);
        Ok([
            Rows::of(hosts)?,
            Rows::of(reports)?,
            Rows::of(releases)?,
            Rows::of(verdicts)?,
            Rows::of(claims)?,
            Rows::of(asks)?,
        ])
    }

    fn claim_row<'a>(&self, claim: &'a Claim, gates: &HashMap<&str, usize>) -> ClaimRow<'a> {
        let task = &claim.task;
        ClaimRow {
            unforced_key: task.unforced_key,
            owner: self.owner(task.serial),
            token: task.token.to_string(),
            home: &task.home,
            depth: task.depth,
            level: task.level,
            cleared: task.cleared,
            has_lease: claim.has_lease,
            alone: claim.alone,
            gate: gated(claim).and_then(|slot| gates.get(&*slot.host)).copied().unwrap_or(0),
        }
    }
}

fn gated(claim: &Claim) -> Option<&SlotWanted> {
    claim.slot.as_ref().filter(|slot| !slot.is_granted)
}

fn ask_row(slot: &SlotWanted) -> AskRow<'_> {
    let (crawl_delay, unknown_robots) = match &slot.robots {
        RobotsState::Read(delay) => (Some(delay.as_millis() as u64), None),
        RobotsState::Unknown(origin) => (None, Some(origin.as_str())),
        RobotsState::Ignored => (None, None),
    };
    let SlotWanted { line, ticket, behind, held, cannot_park, .. } = *slot;
    AskRow { line, ticket, crawl_delay, unknown_robots, behind, held, cannot_park }
}

fn report_row(gate: usize, (of, report): (Subject, SlotReport)) -> ReportRow {
    let (kind, held, retry_after, reason) = match report {
        SlotReport::Answered(held) => ("answered", held, Duration::ZERO, None),
        SlotReport::Unreachable(held, reason) => ("unreachable", held, Duration::ZERO, Some(reason)),
        SlotReport::SlowDown(held, reason, pause) => ("slow_down", held, pause, Some(reason)),
    };
    let reason = reason.map(|reason| reason.to_string());
    ReportRow { gate, kind, of, held: millis(held), retry_after: millis(retry_after), reason }
}

#[derive(Deserialize)]
pub(super) struct Reply {
    forgotten: bool,
    run: Run,
    answers: Vec<AnswerRow>,
    granted: Vec<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AnswerRow {
    kind: Kind,
    wait: f64,
    robots: bool,
    check: Option<Check>,
    ticket: Option<Ticket>,
    patience: f64,
    reason: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    #[default]
    Later,
    Go,
    Hold,
    Park,
    Duplicate,
    Failed,
    Leased,
    Suspect,
    Crashed,
    GivenUp,
    RobotsKnown,
}

impl From<AnswerRow> for Answer {
    fn from(AnswerRow { kind, wait, robots, check, ticket, patience, reason }: AnswerRow) -> Self {
        let [wait, patience] = [wait, patience].map(|ms| Duration::try_from_secs_f64(ms / 1000.0).unwrap_or_default());
        match kind {
            Kind::Later => Self::Later,
            Kind::Go => Self::Go { delay: wait, robots, check },
            Kind::Hold => Self::Hold { wake: wait, ticket, patience },
            Kind::Park => Self::Park { wait, ticket },
            Kind::Duplicate => Self::Duplicate,
            Kind::Failed => Self::Failed,
            Kind::Leased => Self::Leased,
            Kind::Suspect => Self::Suspect,
            Kind::Crashed => Self::Crashed,
            Kind::GivenUp => Self::GivenUp(Reason::parse(&reason).unwrap_or(Reason::Connect)),
            Kind::RobotsKnown => Self::RobotsKnown,
        }
    }
}

impl From<Reply> for RoundReply {
    fn from(Reply { forgotten, run, answers, granted }: Reply) -> Self {
        let answers = answers.into_iter().map(Answer::from).collect();
        if forgotten { Self::Forgotten } else { Self::Answers { run, answers, granted } }
    }
}
