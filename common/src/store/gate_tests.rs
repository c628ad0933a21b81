//! The gate's Lua, run in a real Redis against a simulated clock, host and fleet.

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use serde::Deserialize;
use serde_json::{Value, json};

use super::script::script;
use super::test_redis::TestRedis;

#[derive(Debug, Deserialize)]
struct Simulated {
    /// When each request was sent, and its task's priority.
    sent: Vec<(f64, u8)>,
    most_at_once: u32,
    trips: u64,
}

#[test]
fn the_gate_holds_its_limits_keeps_the_host_busy_and_starves_no_task() {
    let TestRedis { store, runtime, .. } = &TestRedis::start();
    let config =
        ProptestConfig { rng_seed: RngSeed::Fixed(3), cases: 48, failure_persistence: None, ..Default::default() };
    let interval = prop_oneof![Just(0.0), 20.0..200.0, 200.0..20_000.0];
    let hosts = (interval, 1u32..8, 50.0..3000.0, prop::collection::vec(prop_oneof![Just(0u8), 0u8..=10], 100..300));
    let result =
        TestRunner::new(config).run(&hosts, |(interval, concurrency, latency, levels): (f64, u32, f64, Vec<u8>)| {
            let input =
                json!({ "interval": interval, "concurrency": concurrency, "latency": latency, "levels": levels });
            let Simulated { sent, most_at_once, trips } =
                runtime
                    .block_on(store.run(
                        script!("gate/limits", "gate/health", "gate/line", "gate/decide", "gate/simulation"),
                        input,
                    ))
                    .unwrap();
            prop_assert_eq!(sent.len(), levels.len());
            prop_assert!(most_at_once <= concurrency);
            prop_assert!(sent.windows(2).all(|pair| pair[1].0 - pair[0].0 >= interval - 0.01));
            let best = interval.max(latency / f64::from(concurrency)) * levels.len() as f64;
            let took = sent[sent.len() - 1].0 - sent[0].0;
            prop_assert!(took <= best / 0.85 + 2000.0, "took {took}, and {best} was possible");
            prop_assert!(trips <= 40 * levels.len() as u64, "{trips} trips");
            // Higher priorities come first, apart from the requests that are under way when they arrive.
            let mean =
                |part: &[(f64, u8)]| part.iter().map(|(_, level)| f64::from(*level)).sum::<f64>() / part.len() as f64;
            prop_assert!(mean(&sent[10..40]) > mean(&sent[sent.len() - 30..]) + 3.0);
            Ok(())
        });
    result.unwrap();
}

/// The decision at time 100,000 on a host that allows two requests a second, four at once. `line` is its one line's
/// head and tail. The other arguments are laid over an idle host and a plain ask.
fn decide(redis: &TestRedis, line: Option<(u32, u32)>, host: Value, ask: Value) -> Value {
    let over = |mut base: Value, changes: Value| {
        base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        base
    };
    // Lua counts a list from 1, so this is the line of priority 1.
    let lines = line.map(|(head, tail)| json!([{ "head": head, "tail": tail, "served": head, "out": tail - head }]));
    let host = over(json!({ "slots": {}, "latency": 50, "lines": lines }), host);
    let ask = over(json!({ "interval": 500, "concurrency": 4, "busy": 0, "line": 1 }), ask);
    let script = script!("gate/limits", "gate/health", "gate/line", "gate/decide", "gate/example");
    redis.runtime.block_on(redis.store.run(script, json!({ "host": host, "now": 100_000, "ask": ask }))).unwrap()
}

#[test]
fn each_kind_of_ask_gets_its_decision() {
    let (redis, just_asked) = (TestRedis::start(), json!({ "last": 100_000 }));
    for (case, line, host, ask, expected) in [
        ("an idle host", None, json!({}), json!({}), json!({ "kind": "go", "wait": 0 })),
        ("booked ahead", None, json!({ "last": 99_560 }), json!({}), json!({ "kind": "go", "wait": 60 })),
        ("too soon", None, just_asked.clone(), json!({}), json!({ "kind": "hold", "wait": 425, "new_ticket": true })),
        ("no slot is free", None, json!({}), json!({ "busy": 4 }), json!({ "kind": "hold" })),
        ("one probe at a time", None, json!({ "backoff": 1000 }), json!({ "busy": 1 }), json!({ "kind": "hold" })),
        ("Retry-After", None, json!({ "blocked": 160_000 }), json!({}), json!({ "kind": "park", "wait": 59_000 })),
        ("an alarm", None, json!({ "blocked": 160_000 }), json!({ "cannot_park": true }), json!({ "kind": "hold" })),
        (
            "a higher line waits",
            None,
            json!({ "want": 5, "want_until": 100_100 }),
            json!({}),
            json!({ "kind": "hold" }),
        ),
        ("nobody waits in memory", Some((10, 50)), json!({}), json!({}), json!({ "kind": "go" })),
        (
            "a new host's robots.txt",
            None,
            json!({ "latency": null }),
            json!({ "busy": 1, "robots_locked": true }),
            json!({ "kind": "hold", "new_ticket": false }),
        ),
        (
            "too late for its ticket",
            Some((40, 50)),
            json!({ "last": 100_000, "late_until": 102_000 }),
            json!({ "ticket": 2 }),
            json!({ "kind": "park", "forfeits": true, "new_ticket": true }),
        ),
        // The example of docs/gate.md.
        ("arrives", Some((10, 50)), just_asked.clone(), json!({}), json!({ "kind": "park", "wait": 19_000 })),
        (
            "after 16 s",
            Some((42, 90)),
            just_asked.clone(),
            json!({ "ticket": 51 }),
            json!({ "kind": "park", "wait": 3000 }),
        ),
        (
            "after 18 s",
            Some((46, 90)),
            just_asked.clone(),
            json!({ "ticket": 51 }),
            json!({ "kind": "park", "wait": 1000 }),
        ),
        (
            "after 19 s",
            Some((48, 90)),
            just_asked.clone(),
            json!({ "ticket": 51 }),
            json!({ "kind": "hold", "ticket": 51 }),
        ),
    ] {
        let decision = decide(&redis, line, host, ask);
        let agrees = expected.as_object().unwrap().iter().all(|(key, value)| decision[key] == *value);
        assert!(agrees, "{case}: {decision}");
    }
}
