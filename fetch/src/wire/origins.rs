//! Keeps one reqwest client for each route. reqwest bounds idle connections only for each host, and opens another
//! whenever all are busy. So this layer drops whole clients when they keep too many together, and lets a new host's
//! first requests wait for each other's connection.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use leveret_common::Locked;
use reqwest::Client;
use tokio::sync::Notify;

use super::client::Route;

const MOST_IDLE: usize = 512;
/// Most hosts of a broad crawl get no more requests than this. Those wait a moment for each other's connection, since
/// a handshake takes two round trips, and on both sides more CPU than a page does.
const FEW: u32 = 8;
const LONGEST_WAIT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Origins(Mutex<State>);

#[derive(Default)]
struct State {
    origins: HashMap<Route, Origin>,
    /// The sum of their idle connections.
    idle: usize,
}

struct Origin {
    client: Client,
    /// The most connections that the client can be keeping.
    idle: usize,
    busy: u32,
    ended: u32,
    used: Instant,
    /// How long the first request took, if that had a TLS handshake and further connections would each need one.
    first_took: Option<Duration>,
    /// Is told when a request ends.
    freed: Arc<Notify>,
}

/// A request's use of a client, which ends when this is dropped.
pub(super) struct Loan<'a> {
    pub client: Client,
    /// The client may have a connection that has been used before, and that the server has closed since.
    pub is_used: bool,
    /// Set once the head of the answer has come.
    pub version: Option<http::Version>,
    origins: &'a Origins,
    route: Route,
    since: Instant,
}

impl State {
    /// Drops the clients that were used longest ago. It makes room for many, since it must look at all.
    fn shrink(&mut self) {
        let mut oldest: Vec<_> =
            self.origins.iter().map(|(route, origin)| (origin.busy > 0, origin.used, route.clone())).collect();
        oldest.sort_unstable_by_key(|(is_busy, used, _)| (*is_busy, *used));
        for (.., route) in oldest {
            if self.idle <= MOST_IDLE / 8 * 7 {
                return;
            }
            self.remove(&route);
        }
    }

    fn remove(&mut self, route: &Route) {
        self.idle -= self.origins.remove(route).map_or(0, |origin| origin.idle);
    }
}

impl Origins {
    pub(super) async fn borrow(
        &self,
        route: Route,
        build: impl Fn(&Route) -> reqwest::Result<Client>,
    ) -> reqwest::Result<Loan<'_>> {
        let (mut is_patient, since) = (true, Instant::now());
        loop {
            let freed = {
                let State { origins, idle } = &mut *self.0.locked();
                let origin = match origins.get_mut(&route) {
                    Some(origin) => origin,
                    None => {
                        let (client, freed) = (build(&route)?, Arc::default());
                        let new = Origin { client, idle: 0, busy: 0, ended: 0, used: since, first_took: None, freed };
                        origins.entry(route.clone()).or_insert(new)
                    }
                };
                let Some(took) = origin.first_took.filter(|_| is_patient && origin.idle == 0 && origin.ended < FEW)
                else {
                    let taken = origin.idle.min(1);
                    (origin.busy, origin.idle, *idle) = (origin.busy + 1, origin.idle - taken, *idle - taken);
                    let (client, is_used) = (origin.client.clone(), origin.ended > 0);
                    return Ok(Loan { client, is_used, version: None, origins: self, route, since });
                };
                let deadline = since + LONGEST_WAIT.min(2 * took);
                Box::pin(tokio::time::timeout_at(deadline.into(), origin.freed.clone().notified_owned()))
            };
            is_patient = freed.await.is_ok();
        }
    }

    /// The route's next request gets a new connection.
    pub(super) fn forget(&self, route: &Route) {
        self.0.locked().remove(route);
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let state = &mut *self.origins.0.locked();
        let Some(origin) = state.origins.get_mut(&self.route) else { return };
        let is_shared = self.version == Some(http::Version::HTTP_2);
        if origin.ended == 0 && !is_shared && self.route.origin.starts_with("https") {
            origin.first_took = Some(self.since.elapsed());
        }
        let kept = usize::from(!is_shared || origin.idle == 0);
        (origin.busy, origin.ended, origin.used) =
            (origin.busy.saturating_sub(1), origin.ended.saturating_add(1), Instant::now());
        (origin.idle, state.idle) = (origin.idle + kept, state.idle + kept);
        origin.freed.notify_waiters();
        // An HTTP/2 connection that has given no answer may have gone silent, and would get every later request too.
        if self.version.is_none() && origin.first_took.is_none() && self.route.origin.starts_with("https") {
            state.remove(&self.route);
        } else if state.idle > MOST_IDLE {
            state.shrink();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    async fn borrow(origins: &Origins, host: usize) -> Loan<'_> {
        leveret_common::tls::install_crypto();
        static CLIENT: std::sync::LazyLock<Client> = std::sync::LazyLock::new(Client::new);
        let route = Route { origin: format!("https://{host}.example"), proxy: None, is_named: false, is_http1: false };
        let mut loan = origins.borrow(route, |_| Ok(CLIENT.clone())).await.unwrap();
        loan.version = Some(http::Version::HTTP_11);
        loan
    }

    #[tokio::test]
    async fn idle_connections_are_bounded_and_the_oldest_go() {
        let origins = Origins::default();
        for host in 0..3 * MOST_IDLE {
            borrow(&origins, host).await;
            assert!(origins.0.locked().origins.len() <= MOST_IDLE);
        }
        assert!(borrow(&origins, 3 * MOST_IDLE - 1).await.is_used && !borrow(&origins, 0).await.is_used);
    }

    #[tokio::test]
    async fn a_new_hosts_requests_wait_for_each_others_connection_and_later_ones_do_not() {
        let origins = Origins::default();
        let mut first = borrow(&origins, 0).await;
        first.since -= LONGEST_WAIT;
        drop(first);
        let (held, mut waiting) = (borrow(&origins, 0).await, Box::pin(borrow(&origins, 0)));
        assert!((&mut waiting).now_or_never().is_none());
        drop(held);
        assert!(waiting.now_or_never().is_some());
        for _ in 0..FEW {
            borrow(&origins, 0).await;
        }
        let _held = borrow(&origins, 0).await;
        assert!(borrow(&origins, 0).now_or_never().is_some());
    }
}
