//! Keeps connections between requests: a bounded number for all origins together.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Once, Weak};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use hyper::client::conn::http2;
use leveret_common::Locked;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::sync::Notify;

use super::connect::{Connection, Stream};
use super::message::Body;

const MOST_IDLE: usize = 512;
const IDLE_TIME: Duration = Duration::from_secs(15);
const SWEEP_EVERY: Duration = Duration::from_secs(3);
/// Most hosts of a broad crawl get no more requests than this. Those wait for each other's connection while that is
/// quicker than a handshake, which takes two round trips and more CPU than a page does, on both sides.
const FEW: u32 = 8;

/// The number of the proxy, and the scheme, host and port.
pub(super) type Route = (Option<usize>, String);

pub(super) struct Pool {
    state: Arc<Mutex<State>>,
    sweeping: Once,
}

#[derive(Default)]
struct State {
    origins: HashMap<Route, Origin>,
    /// How many connections they keep together.
    kept: usize,
}

#[derive(Default)]
struct Origin {
    /// Each with the time of its last use, the latest last.
    idle: Vec<(Instant, Stream)>,
    shared: Option<(Instant, http2::SendRequest<Body>)>,
    /// The requests that have a connection, or are opening one.
    busy: u32,
    ended: u32,
    /// How long it last took to open a connection with TLS.
    handshake: Option<Duration>,
    /// Told when a request ends.
    freed: Arc<Notify>,
}

/// A request's use of its origin, which ends when this is dropped.
pub(super) struct Loan<'a> {
    pool: &'a Pool,
    route: Route,
    /// Without an answer, a shared connection may have gone silent, and it is given no more requests.
    pub is_answered: bool,
    /// What the next request may have.
    pub returned: Option<Stream>,
}

/// An idle connection on which anything has arrived is closed, or out of step.
fn is_quiet(stream: &mut Stream) -> bool {
    Pin::new(stream).poll_read(&mut Context::from_waker(Waker::noop()), &mut ReadBuf::new(&mut [0])).is_pending()
}

impl Origin {
    fn kept(&self) -> usize {
        self.idle.len() + usize::from(self.shared.is_some())
    }

    fn take(&mut self) -> Option<Connection> {
        self.shared.take_if(|(_, sender)| sender.is_closed());
        if let Some((used, sender)) = &mut self.shared {
            *used = Instant::now();
            return Some(Connection::Shared(sender.clone()));
        }
        std::iter::from_fn(|| self.idle.pop())
            .find_map(|(_, mut stream)| is_quiet(&mut stream).then_some(Connection::Own(stream)))
    }

    /// How long to wait for another request's connection before opening one.
    fn patience(&self) -> Option<Duration> {
        self.handshake.filter(|_| self.busy > 0 && self.ended < FEW)
    }
}

impl State {
    /// Changes one origin, and keeps the count and the bound.
    fn change<T>(&mut self, route: &Route, change: impl FnOnce(&mut Origin) -> T) -> T {
        let origin = match self.origins.get_mut(route) {
            Some(origin) => origin,
            None => self.origins.entry(route.clone()).or_default(),
        };
        let (before, changed) = (origin.kept(), change(origin));
        self.kept = self.kept + origin.kept() - before;
        if origin.busy == 0 && origin.kept() == 0 {
            self.origins.remove(route);
        }
        if self.kept > MOST_IDLE {
            self.close_oldest();
        }
        changed
    }

    /// An eighth at a time, since finding them takes a look at all.
    fn close_oldest(&mut self) {
        let own = self.origins.values().flat_map(|origin| &origin.idle).map(|(used, _)| *used);
        let shared = self.origins.values().flat_map(|origin| &origin.shared).map(|(used, _)| *used);
        let mut times: Vec<Instant> = own.chain(shared).collect();
        let last = *times.select_nth_unstable(MOST_IDLE / 8).1;
        self.close(|used| used <= last);
    }

    /// A shared connection stays open for the requests that are on it.
    fn close(&mut self, is_old: impl Fn(Instant) -> bool) {
        self.origins.retain(|_, origin| {
            origin.idle.retain(|(used, _)| !is_old(*used));
            origin.shared.take_if(|(used, _)| is_old(*used));
            origin.busy > 0 || origin.kept() > 0
        });
        self.kept = self.origins.values().map(Origin::kept).sum();
    }
}

async fn sweep(state: Weak<Mutex<State>>) {
    while state.upgrade().map(|state| state.locked().close(|used| used.elapsed() > IDLE_TIME)).is_some() {
        tokio::time::sleep(SWEEP_EVERY).await;
    }
}

impl Pool {
    pub(super) fn new() -> Self {
        Self { state: Arc::default(), sweeping: Once::new() }
    }

    /// With a connection that has been used before, or else with none, for the caller to open one.
    pub(super) async fn borrow(&self, route: Route) -> (Loan<'_>, Option<Connection>) {
        self.sweeping.call_once(|| drop(tokio::spawn(sweep(Arc::downgrade(&self.state)))));
        let mut is_patient = true;
        loop {
            let taken = self.state.locked().change(&route, |origin| match (origin.take(), origin.patience()) {
                (None, Some(time)) if is_patient => {
                    Err(Box::pin(tokio::time::timeout(time, origin.freed.clone().notified_owned())))
                }
                (connection, _) => {
                    origin.busy += 1;
                    Ok(connection)
                }
            });
            match taken {
                Ok(connection) => return (Loan { pool: self, route, is_answered: false, returned: None }, connection),
                Err(freed) => is_patient = freed.await.is_ok(),
            }
        }
    }
}

impl Loan<'_> {
    /// `handshake` is how long that took, if it has TLS.
    pub(super) fn note_opened(&self, connection: &Connection, handshake: Option<Duration>) {
        self.pool.state.locked().change(&self.route, |origin| {
            origin.handshake = handshake;
            if let Connection::Shared(sender) = connection {
                origin.shared = Some((Instant::now(), sender.clone()));
                origin.freed.notify_waiters();
            }
        });
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.pool.state.locked().change(&self.route, |origin| {
            (origin.busy, origin.ended) = (origin.busy - 1, origin.ended.saturating_add(1));
            origin.shared.take_if(|_| !self.is_answered);
            origin.idle.extend(self.returned.take().map(|stream| (Instant::now(), stream)));
            origin.freed.notify_waiters();
        });
    }
}
