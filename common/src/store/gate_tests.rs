//! The gate's Lua, run in a real Redis against a simulated clock, host and fleet.

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use serde::Deserialize;
use serde_json::json;

use super::Store;
use super::script::script;
use crate::services::{Program, Services};

#[derive(Debug, Deserialize)]
struct Simulated {
    /// When each request was sent, and its task's priority.
    sent: Vec<(f64, u8)>,
    most_at_once: u32,
    trips: u64,
}

#[test]
fn the_gate_holds_its_limits_keeps_the_host_busy_and_starves_no_task() {
    let (runtime, folder) = (tokio::runtime::Runtime::new().unwrap(), tempfile::tempdir().unwrap());
    let services = Services::open(folder.path()).unwrap();
    let store = Store::new(&runtime.block_on(services.start(&[Program::Redis])).unwrap().redis_url, "", None).unwrap();
    let config =
        ProptestConfig { rng_seed: RngSeed::Fixed(3), cases: 48, failure_persistence: None, ..Default::default() };
    let interval = prop_oneof![Just(0.0), 20.0..200.0, 200.0..20_000.0];
    let hosts = (interval, 1u32..8, 50.0..3000.0, prop::collection::vec(prop_oneof![Just(0u8), 0u8..=10], 100..300));
    let result = TestRunner::new(config).run(&hosts, |(interval, width, latency, levels): (f64, u32, f64, Vec<u8>)| {
        let input = json!({ "interval": interval, "width": width, "latency": latency, "levels": levels });
        let Simulated { sent, most_at_once, trips } =
            runtime.block_on(store.run(script!("gate/decide", "gate/simulation"), input)).unwrap();
        prop_assert_eq!(sent.len(), levels.len());
        prop_assert!(most_at_once <= width);
        prop_assert!(sent.windows(2).all(|pair| pair[1].0 - pair[0].0 >= interval - 0.01));
        let best = interval.max(latency / f64::from(width)) * levels.len() as f64;
        let took = sent[sent.len() - 1].0 - sent[0].0;
        prop_assert!(took <= best / 0.85 + 2000.0, "took {took}, and {best} was possible");
        prop_assert!(trips <= 40 * levels.len() as u64, "{trips} trips");
        // Higher priorities come first, apart from the requests that are under way when they arrive.
        let mean =
            |part: &[(f64, u8)]| part.iter().map(|(_, level)| f64::from(*level)).sum::<f64>() / part.len() as f64;
        prop_assert!(mean(&sent[10..40]) > mean(&sent[sent.len() - 30..]) + 3.0);
        Ok(())
    });
    runtime.block_on(services.stop()).unwrap();
    result.unwrap();
}
