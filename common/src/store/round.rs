//! A worker's round: everything that it has to tell and ask Redis about tasks, in one call.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};

use super::script::script;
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

impl Serialize for Release {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let kept = self.kept_for.map(|(token, time)| (token.to_string(), time.as_millis() as u64));
        (self.key, self.serial.to_string(), kept).serialize(serializer)
    }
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
    /// Ask again after `wake`. After `patience`, ask as a newcomer.
    Hold {
        wake: Duration,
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
    /// The fleet has the robots.txt.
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

impl Serialize for SlotReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Answered(held) => (1, millis(held)).serialize(serializer),
            Self::Unreachable(held, reason) => (2, millis(held), 0, reason.to_string()).serialize(serializer),
            Self::SlowDown(held, reason, pause) => {
                (3, millis(held), millis(pause), reason.to_string()).serialize(serializer)
            }
        }
    }
}

impl Serialize for HostRound {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let interval = if self.limit.rate > 0.0 { 1000.0 / self.limit.rate } else { 0.0 };
        (&self.name, interval, self.limit.concurrency, self.holding, &self.reports).serialize(serializer)
    }
}

/// Tokens go as text, because Lua would round them when it joins them to other text.
impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let token = (self.outcome == Outcome::Failed).then(|| self.token.to_string());
        (self.key, &self.home, self.run, self.outcome, self.depth, token).serialize(serializer)
    }
}

impl Store {
    /// Every host that a claim names must be among the round's hosts.
    pub async fn round(&self, round: &Round<'_>) -> Result<RoundReply> {
        let gates: HashMap<&str, usize> = round.hosts.iter().map(|host| &*host.name).zip(1..).collect();
        let claims = round.claims.iter().map(|claim| {
            let Claim { key, serial, home, depth, level, twin, line, ticket, unknown_robots, .. } = claim;
            let flags = [claim.held, claim.alone, claim.stay, claim.behind, claim.has_lease].into_iter();
            let flags = flags.fold(0, |flags, flag| flags << 1 | u8::from(flag));
            let gate = claim.host.as_deref().and_then(|host| gates.get(host)).unwrap_or(&0);
            let delay = claim.crawl_delay.map(|delay| delay.as_millis() as u64);
            let (serial, token) = (format!("{serial}"), claim.token.to_string());
            (key, serial, token, home, depth, level, flags, twin, gate, line, ticket, delay, unknown_robots)
        });
        let input = (
            &round.holder,
            round.number,
            round.lease_time.as_millis() as u64,
            round.run,
            round.grants,
            millis(round.give_up),
            round.revisit,
            &round.hosts,
            &round.releases,
            &round.verdicts,
            claims.collect::<Vec<_>>(),
        );
        let (forgotten, run, answers): (bool, Run, Vec<RawAnswer>) =
            self.run(script!("ledger", "gate", "round"), input).await?;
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
