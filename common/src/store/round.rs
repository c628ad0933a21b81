//! A worker's round: everything that it has to tell and ask Redis about tasks, in one call.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::script::{rows, script};
use super::{LedgerKey, Limit, Store};
use crate::Result;
use crate::record::{Outcome, Reason};
use crate::task::{MAX_PRIORITY, Run, Ticket, Token};

/// The line of tasks that have had a slot of this host and need another, which goes before every priority.
pub const TOP_LINE: u8 = MAX_PRIORITY + 1;
const ROBOTS_TIME: u64 = 86_400;

#[derive(Default)]
pub struct Round<'a> {
    /// The name under which this worker holds leases and slots.
    pub holder: String,
    /// Counts from 1 for each holder, so that Redis can tell a repeat, and a loss of its own data.
    pub number: u64,
    pub lease_time: Duration,
    pub run: Run,
    /// The most leases to hand out.
    pub grants: usize,
    pub give_up: Duration,
    pub revisit: bool,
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
}

#[derive(Clone)]
pub struct HostRound {
    pub name: Arc<str>,
    pub limit: Limit,
    /// Every slot that the worker holds. A total, unlike a change, can be sent twice.
    pub holding: u32,
    pub reports: Vec<SlotReport>,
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
    pub depth: u32,
    pub token: Token,
}

/// Asks for a task's lease together with a slot of `host`.
#[derive(Clone)]
pub struct Claim {
    pub key: LedgerKey,
    /// The plain twin of a forced task.
    pub twin: Option<LedgerKey>,
    /// Tells this delivery from every other in the worker, and gives their order.
    pub serial: u64,
    pub token: Token,
    pub run: Run,
    /// The host of the task's own URL, which its backlog is counted under.
    pub home: Arc<str>,
    pub depth: u32,
    pub level: u8,
    /// `None` when no request will be sent.
    pub host: Option<Arc<str>>,
    pub line: u8,
    pub ticket: Option<Ticket>,
    /// `None` when robots.txt has not been read, or is ignored.
    pub crawl_delay: Option<Duration>,
    /// An origin whose robots.txt the worker does not have.
    pub unknown_robots: Option<String>,
    pub has_lease: bool,
    /// The worker holds earlier tasks for this host.
    pub behind: bool,
    /// It has been told to hold, and has waited in memory since.
    pub held: bool,
    /// It cannot be parked.
    pub stay: bool,
    /// The worker runs nothing else.
    pub alone: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The round had no grants left.
    Later,
    /// The lease, and a slot after `delay`. With `robots`, the slot is for fetching robots.txt.
    Go {
        delay: Duration,
        robots: bool,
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
        ticket: Ticket,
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
    /// The fleet has the robots.txt. For a task that has not started, this uses up a grant.
    RobotsKnown,
}

pub enum RoundReply {
    Answers(Run, Vec<Answer>),
    /// Redis has lost rounds of this holder, and did nothing. Send the round again under a new name.
    Forgotten,
}

#[derive(Deserialize)]
struct RawAnswer(u8, #[serde(default)] f64, #[serde(default)] u64, #[serde(default)] f64, #[serde(default)] String);

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

impl From<RawAnswer> for Answer {
    fn from(RawAnswer(code, time, ticket, patience, reason): RawAnswer) -> Self {
        let duration = |millis: f64| Duration::try_from_secs_f64(millis / 1000.0).unwrap_or_default();
        match code {
            1 | 2 => Self::Go { delay: duration(time), robots: code == 2 },
            3 => Self::Hold {
                wake: duration(time),
                ticket: (ticket > 0).then_some(ticket),
                patience: duration(patience),
            },
            4 => Self::Park { wait: duration(time), ticket },
            5 => Self::Duplicate,
            6 => Self::Failed,
            7 => Self::Leased,
            8 => Self::Suspect,
            9 => Self::Crashed,
            10 => Self::GivenUp(Reason::parse(&reason).unwrap_or(Reason::Connect)),
            11 => Self::RobotsKnown,
            _ => Self::Later,
        }
    }
}

impl Round<'_> {
    /// The script's lists of hosts, reports, releases, verdicts and claims. Tokens go as text, because Lua would
    /// round them when it joins them to other text.
    fn lists(&self) -> Result<[Vec<u8>; 5]> {
        let owner = |serial: u64| format!("{}:{serial}", self.holder);
        let hosts = self.hosts.iter().map(|HostRound { name, limit, holding, .. }| {
            (name, if limit.rate > 0.0 { 1000.0 / limit.rate } else { 0.0 }, limit.concurrency, holding)
        });
        let reports = self.hosts.iter().zip(1..).flat_map(|(host, gate)| {
            host.reports.iter().map(move |report| match *report {
                SlotReport::Answered(held) => (gate, 1, millis(held), 0.0, None),
                SlotReport::Unreachable(held, reason) => (gate, 2, millis(held), 0.0, Some(reason.to_string())),
                SlotReport::SlowDown(held, reason, pause) => {
                    (gate, 3, millis(held), millis(pause), Some(reason.to_string()))
                }
            })
        });
        let releases = self.releases.iter().map(|Release { key, serial, kept_for }| {
            let (token, time) = kept_for.map(|(token, time)| (token.to_string(), time.as_millis() as u64)).unzip();
            (key, owner(*serial), token, time)
        });
        let verdicts = self.verdicts.iter().map(|Verdict { key, home, run, outcome, depth, token }| {
            (key, home, run, outcome, depth, (*outcome == Outcome::Failed).then(|| token.to_string()))
        });
        let gates: HashMap<&str, usize> = self.hosts.iter().map(|host| &*host.name).zip(1..).collect();
        let claims = self.claims.iter().map(|claim| {
            let Claim { key, home, depth, level, twin, line, ticket, unknown_robots, .. } = claim;
            let flags = [claim.held, claim.alone, claim.stay, claim.behind, claim.has_lease].into_iter();
            let flags = flags.fold(0, |flags, flag| flags << 1 | u8::from(flag));
            let gate = claim.host.as_deref().and_then(|host| gates.get(host)).unwrap_or(&0);
            let delay = claim.crawl_delay.map(|delay| delay.as_millis() as u64);
            let (owner, token) = (owner(claim.serial), claim.token.to_string());
            (key, owner, flags, token, home, depth, level, twin, gate, line, ticket, delay, unknown_robots)
        });
        Ok([rows(hosts)?, rows(reports)?, rows(releases)?, rows(verdicts)?, rows(claims)?])
    }
}

impl Store {
    /// Every host that a claim names must be among the round's hosts.
    pub async fn round(&self, round: &Round<'_>) -> Result<RoundReply> {
        let Round { holder, number, lease_time, run, grants, give_up, revisit, .. } = round;
        let input = (holder, number, lease_time.as_millis() as u64, run, grants, millis(*give_up), revisit);
        let (forgotten, run, answers): (bool, Run, Vec<RawAnswer>) =
            self.run_on(script!("ledger", "gate/decide", "round/claims"), input, &round.lists()?).await?;
        Ok(if forgotten {
            RoundReply::Forgotten
        } else {
            RoundReply::Answers(run, answers.into_iter().map(Answer::from).collect())
        })
    }

    /// Ends whatever `holder` still holds.
    pub async fn retire(&self, holder: &str) -> Result<()> {
        let keys = ["holder", "round"].map(|kind| self.key(format_args!("{kind}:{holder}")));
        self.query(redis::cmd("DEL").arg(&keys)).await
    }

    /// The fleet's copy of an origin's robots.txt rules, and how long it is still good for.
    pub async fn robots(&self, origin: &str) -> Result<Option<(Vec<u8>, Duration)>> {
        let key = self.key(format_args!("robots:{origin}"));
        let (rules, left): (Option<Vec<u8>>, i64) = self.pipeline(redis::pipe().get(&key).pttl(&key)).await?;
        Ok(rules.map(|rules| (rules, Duration::from_millis(left.unsigned_abs()))))
    }

    /// Returns how long the rules are good for.
    pub async fn keep_robots(&self, origin: &str, rules: &[u8]) -> Result<Duration> {
        let [key, lock] = ["robots", "robots-lock"].map(|kind| self.key(format_args!("{kind}:{origin}")));
        self.pipeline::<()>(redis::pipe().set_ex(key, rules, ROBOTS_TIME).del(lock)).await?;
        Ok(Duration::from_secs(ROBOTS_TIME))
    }

    /// For a copy that cannot be read, so that it is fetched again.
    pub async fn drop_robots(&self, origin: &str) -> Result<()> {
        let key = self.key(format_args!("robots:{origin}"));
        self.query(redis::cmd("DEL").arg(key)).await
    }

    /// Pushes results on the right of a list of the user's.
    pub async fn push(&self, key: &str, values: &[&[u8]]) -> Result<()> {
        self.query(redis::cmd("RPUSH").arg(key).arg(values)).await
    }
}
