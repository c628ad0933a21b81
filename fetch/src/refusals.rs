//! Tells a proxy that refuses one host from a proxy that refuses us. Both answer 407.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

/// A proxy is not asked again for a host that it refused within this time.
pub(crate) const REST: Duration = Duration::from_secs(10);
/// To refuse so many hosts in a row is to refuse all.
const MANY: usize = 20;
const REMEMBERED: usize = 10_000;

#[derive(Default)]
pub(crate) struct Refusals {
    served: HashSet<String>,
    refused: HashMap<String, Instant>,
    /// The first refusal since the last success, and the hosts that have been refused since.
    streak: Option<(Instant, HashSet<String>)>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Open,
    RefusesHost,
    /// For this long so far.
    RefusesAll(Duration),
}

impl Refusals {
    pub(crate) fn has_served(&self) -> bool {
        !self.served.is_empty()
    }

    pub(crate) fn note_success(&mut self, host: &str) {
        self.streak = None;
        if self.served.len() < REMEMBERED && !self.served.contains(host) {
            self.served.insert(host.to_owned());
        }
    }

    /// Returns whether it is the first in a row.
    pub(crate) fn note_refusal(&mut self, host: &str, now: Instant) -> bool {
        self.refused.retain(|_, at| now - *at < REST);
        self.refused.insert(host.to_owned(), now);
        let is_first = self.streak.is_none();
        let (_, hosts) = self.streak.get_or_insert((now, HashSet::new()));
        hosts.extend((hosts.len() < MANY).then(|| host.to_owned()));
        is_first
    }

    pub(crate) fn standing(&self, host: &str, now: Instant) -> Standing {
        if self.refused.get(host).is_none_or(|at| now - *at >= REST) {
            return Standing::Open;
        }
        match &self.streak {
            Some((since, hosts)) if !self.has_served() || hosts.len() >= MANY || !hosts.is_disjoint(&self.served) => {
                Standing::RefusesAll(now - *since)
            }
            _ => Standing::RefusesHost,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_refuses_all_until_it_serves_a_host_and_again_when_it_refuses_that_host() {
        let (mut proxy, start) = (Refusals::default(), Instant::now());
        proxy.note_refusal("barred", start);
        assert_eq!(proxy.standing("barred", start + REST / 2), Standing::RefusesAll(REST / 2));
        assert_eq!(
            (proxy.standing("good", start), proxy.standing("barred", start + REST)),
            (Standing::Open, Standing::Open)
        );
        proxy.note_success("good");
        proxy.note_refusal("barred", start);
        assert_eq!(proxy.standing("barred", start), Standing::RefusesHost);
        proxy.note_refusal("good", start);
        assert_eq!(proxy.standing("barred", start), Standing::RefusesAll(Duration::ZERO));
    }
}
