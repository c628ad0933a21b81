//! The round's script, on a real Redis.

use std::time::Duration;

use super::test_redis::TestRedis;
use super::*;
use crate::fingerprint::Fingerprint;
use crate::record::Outcome;
use crate::task::{Run, Token};

const GO: Answer = Answer::Go { delay: Duration::ZERO, robots: false, check: None };

/// A copy of the task `name`, which wants a slot of a host that allows two at once.
fn claim(name: &str, token: u64) -> Claim {
    let key = Fingerprint::digest(&[name.as_bytes()]).into();
    let (token, serial, run, home) = (Token(token), token, Run(1), "host".into());
    let task = Claimant { key, unforced_key: None, serial, token, run, home, depth: 0, level: 0, cleared: 0 };
    Claim { task, slot: Some(SlotWanted::new("host".into(), 0)), has_lease: false, alone: false }
}

fn verdict(claim: &Claim, outcome: Outcome) -> Verdict {
    let Claimant { key, token, run, .. } = claim.task;
    Verdict { key, home: "host".into(), run, outcome, skipped_for: None, depth: 0, token }
}

fn round<'a>(holder: &str, number: u64, claims: &'a [Claim]) -> Round<'a> {
    let host =
        HostRound { name: "host".into(), limit: Limit { rate: 0.0, concurrency: 2 }, holding: 0, reports: vec![] };
    let (holder, lease_time, claims) = (holder.to_owned(), Duration::from_secs(600), claims.iter().collect());
    Round { holder, number, lease_time, run: Run(1), starts: 9, hosts: vec![host], claims, ..Round::default() }
}

impl TestRedis {
    /// `None` if Redis has forgotten the holder's earlier rounds.
    fn send(&self, round: Round) -> Option<Vec<Answer>> {
        match self.runtime.block_on(self.store.round(&round)).unwrap() {
            RoundReply::Answers { answers, .. } => Some(answers),
            RoundReply::Forgotten => None,
        }
    }

    fn kill(&self, holder: &str) {
        self.runtime.block_on(self.store.retire(holder)).unwrap();
    }

    fn survey(&self) -> Survey {
        self.runtime.block_on(self.store.survey()).unwrap()
    }
}

#[test]
fn a_lease_comes_only_with_a_slot_and_a_grant() {
    let (redis, claims) = (TestRedis::start(), ["a", "b", "c"].map(|name| claim(name, 1)));
    assert_eq!(redis.send(Round { starts: 1, ..round("one", 1, &claims[..2]) }).unwrap(), [GO, Answer::Later]);
    let answers = redis.send(round("two", 1, &claims)).unwrap();
    assert!(matches!(answers[..], [Answer::Leased, GO, Answer::Hold { ticket: Some(1), .. }]), "{answers:?}");
    assert_eq!(
        redis.runtime.block_on(redis.store.standings(&[claims[2].task.key])).unwrap()[0].state,
        TaskState::Queued
    );
}

#[test]
fn a_round_that_is_sent_twice_counts_once() {
    let (redis, claims) = (TestRedis::start(), [claim("a", 1)]);
    for _ in 0..2 {
        assert_eq!(redis.send(round("one", 1, &claims)).unwrap(), [GO]);
        assert_eq!(redis.survey().total_open(), 1);
    }
    for _ in 0..2 {
        redis.send(Round { verdicts: vec![verdict(&claims[0], Outcome::Fetched)], ..round("one", 2, &[]) });
        assert_eq!((redis.survey().total_open(), redis.survey().fetched), (0, 1));
    }
    assert_eq!(redis.send(round("two", 1, &claims)).unwrap(), [Answer::Duplicate]);
}

#[test]
fn only_the_copy_that_failed_is_dead_lettered_again() {
    let (redis, copies) = (TestRedis::start(), [claim("a", 1), claim("a", 2)]);
    let answers =
        redis.send(Round { verdicts: vec![verdict(&copies[0], Outcome::Failed)], ..round("one", 1, &copies) });
    assert_eq!(answers.unwrap(), [Answer::Failed, Answer::Duplicate]);
}

#[test]
fn a_lease_that_is_kept_waits_for_its_own_copy() {
    let (redis, copies) = (TestRedis::start(), [claim("a", 1), claim("a", 2)]);
    redis.send(round("one", 1, &copies[..1]));
    let release = Release {
        key: copies[0].task.key,
        serial: 1,
        kept_for: Some((Token(2), Duration::from_secs(600))),
        robots_aside: None,
    };
    let answers = redis.send(Round { releases: vec![release], ..round("one", 2, &copies) });
    assert_eq!(answers.unwrap(), [Answer::Leased, GO]);
}

#[test]
fn a_task_that_outlives_two_holders_runs_alone_and_after_five_is_convicted() {
    let redis = TestRedis::start();
    let answers = [false, false, false, true, true, true, true].map(|alone| {
        let holder = crate::unique_name();
        let answer = redis.send(round(&holder, 1, &[Claim { alone, ..claim("a", 1) }])).unwrap()[0];
        redis.kill(&holder);
        answer
    });
    assert_eq!(answers, [GO, GO, Answer::Suspect, GO, GO, GO, Answer::Crashed]);
}

#[test]
fn a_gap_in_the_numbers_shows_that_redis_lost_data() {
    let redis = TestRedis::start();
    redis.runtime.block_on(redis.store.begin_run(Run::default())).unwrap();
    assert!(redis.send(round("one", 1, &[])).is_some() && !redis.survey().lost);
    assert!(redis.send(round("one", 3, &[claim("a", 1)])).is_none());
    assert!(redis.survey().lost && redis.survey().total_open() == 0);
}
