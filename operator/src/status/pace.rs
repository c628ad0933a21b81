//! How fast each host may go, what sets that, and what follows for the time left.

use leveret_common::store::{HostState, Limits};
use leveret_common::text::rough_time;
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct HostPace {
    /// Under `--limit-by`, the group: a domain, an address or a table's name.
    pub host: String,
    /// How many names with tasks to go share its allowance.
    pub names: u64,
    pub backlog: u64,
    /// The requests a second that it may get. `None` when nothing limits it.
    pub rate: Option<f64>,
    pub time_left_s: Option<u64>,
    /// What sets the rate: the option that would raise it, or what the host itself asks for.
    pub limited_by: String,
    /// Tasks wait for it in the broker, or it has been slowed down.
    pub throttled: bool,
    /// The reason of its last failure, if it is down or has never answered.
    pub failing: Option<String>,
}

impl HostPace {
    pub(crate) fn new(state: HostState, limits: &Limits) -> Self {
        let (limit, own) = (limits.of(&state.host), limits.own(&state.host));
        let option = |is_own: bool, key: &str| match is_own {
            true => format!(
                "the {key} in [hosts.\"{}\"]",
                limits.hosts.all_of(&state.host).next().map_or("", |(name, _)| name)
            ),
            false => format!("--host-{key}"),
        };
        let by_latency = state
            .latency_ms
            .filter(|_| limit.concurrency > 0)
            .map(|ms| f64::from(limit.concurrency) * 1000.0 / ms.max(0.01));
        let bounds = [
            ((limit.rate > 0.0).then_some(limit.rate), option(own.rate.is_some(), "rate")),
            (by_latency, option(own.concurrency.is_some(), "concurrency")),
            (
                state.crawl_delay_ms.map(|ms| 1000.0 / ms),
                "its robots.txt's Crawl-delay, which only --ignore-robots lifts".to_owned(),
            ),
            (state.slowed_ms.map(|ms| 1000.0 / ms), "its own answers, which ask for a slower pace".to_owned()),
        ];
        let lowest = bounds.into_iter().filter_map(|(rate, why)| Some((rate?, why))).min_by(|a, b| a.0.total_cmp(&b.0));
        let blocked = (state.blocked_ms / 1000.0).ceil() as u64;
        let (rate, why) = lowest.unzip();
        // A host that asks for a pause is up, and says itself how long that will take.
        let failing = state.failing.filter(|reason| !reason.starts_with("http_") || blocked == 0 || state.down);
        let rate = rate.filter(|_| failing.is_none() && !state.down);
        let limited_by = match why {
            _ if state.given_up => "nothing: it was given up on".to_owned(),
            _ if failing.is_some() && !state.down => "failing to answer".to_owned(),
            _ if state.down => "being down; --host-give-up ends the wait".to_owned(),
            _ if blocked > 0 => format!("its Retry-After, for another {}", rough_time(blocked)),
            why => why.unwrap_or_else(|| "nothing".to_owned()),
        };
        Self {
            time_left_s: rate.filter(|_| !state.given_up).map(|rate| blocked + (state.backlog as f64 / rate) as u64),
            throttled: state.has_parked || state.down || state.slowed_ms.is_some() || blocked > 0,
            backlog: state.backlog,
            host: state.host,
            names: state.names,
            rate,
            limited_by,
            failing,
        }
    }
}

/// The seconds left, and the host that sets them. The fleet's rate of late is the estimate unless a host is slower.
pub(super) fn time_left(remaining: u64, rate: f64, hosts: &[HostPace]) -> (Option<u64>, Option<HostPace>) {
    let by_rate = (rate > 0.0).then(|| (remaining as f64 / rate) as u64);
    let slowest = hosts.iter().max_by_key(|host| host.time_left_s).and_then(|host| Some((host, host.time_left_s?)));
    // A fleet that waits for one host goes at about that host's rate, so the two estimates need not agree closely.
    match slowest.filter(|(host, left)| {
        *left > 0
            && by_rate.is_none_or(|by_rate| *left >= by_rate / 2 || host.throttled && host.backlog * 2 > remaining)
    }) {
        Some((host, left)) => (Some(left), Some(host.clone())),
        None => (by_rate, None),
    }
}
