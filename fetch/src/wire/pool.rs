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
/// Most hosts of a broad crawl get no more requests than this. Those wait a moment for each other's connection, since
/// a handshake takes two round trips, and on both sides more CPU than a page does.
const FEW: u32 = 8;
const LONGEST_WAIT: Duration = Duration::from_millis(250);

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
        self.handshake.filter(|_| self.busy > 0 && self.ended < FEW).map(|time| LONGEST_WAIT.min(2 * time))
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
        let (mut is_patient, mut deadline) = (true, None);
        loop {
            let taken = self.state.locked().change(&route, |origin| match (origin.take(), origin.patience()) {
                (None, Some(time)) if is_patient => {
                    let deadline = *deadline.get_or_insert_with(|| tokio::time::Instant::now() + time);
                    Err(Box::pin(tokio::time::timeout_at(deadline, origin.freed.clone().notified_owned())))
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

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

    use super::*;

    fn route(host: usize) -> Route {
        (None, format!("https://{host}"))
    }

    /// A request on a new connection. Also returns the server's end.
    async fn opened(pool: &Pool, host: usize) -> (Loan<'_>, DuplexStream) {
        let ((mut loan, used), (ours, theirs)) = (pool.borrow(route(host)).await, duplex(64));
        assert!(used.is_none());
        loan.note_opened(&Connection::Own(Box::new(duplex(1).0)), Some(Duration::from_secs(1)));
        loan.returned = Some(Box::new(ours));
        (loan, theirs)
    }

    #[tokio::test]
    async fn only_an_origins_first_few_requests_wait_for_each_other() {
        let pool = Pool::new();
        let (mut loan, _server) = opened(&pool, 0).await;
        for _ in 0..FEW {
            let mut next = Box::pin(pool.borrow(route(0)));
            assert!((&mut next).now_or_never().is_none());
            drop(loan);
            let (borrowed, Some(Connection::Own(stream))) = next.await else { panic!("it opens another") };
            loan = borrowed;
            loan.returned = Some(stream);
        }
        assert!(matches!(pool.borrow(route(0)).now_or_never(), Some((_, None))));
    }

    #[tokio::test]
    async fn a_slow_answer_holds_up_no_other_request() {
        let pool = Pool::new();
        let _slow = opened(&pool, 0).await;
        assert!(pool.borrow(route(0)).await.1.is_none());
    }

    #[tokio::test]
    async fn a_connection_that_has_ended_or_spoken_is_not_used_again() {
        let pool = Pool::new();
        let (mut speaking, ending, _quiet) =
            (opened(&pool, 0).await.1, opened(&pool, 1).await.1, opened(&pool, 2).await.1);
        speaking.write_all(b"HTTP/1.1 408").await.unwrap();
        drop(ending);
        for (host, is_used) in [(0, false), (1, false), (2, true)] {
            assert_eq!(pool.borrow(route(host)).await.1.is_some(), is_used);
        }
        assert!(pool.state.locked().origins.is_empty());
    }

    #[tokio::test]
    async fn the_oldest_connections_close_as_hosts_go_by() {
        let (pool, mut servers) = (Pool::new(), Vec::new());
        for host in 0..3 * MOST_IDLE {
            servers.push(opened(&pool, host).await.1);
        }
        let is_open = |server: &mut DuplexStream| tokio::task::unconstrained(server.read_u8()).now_or_never().is_none();
        let open: Vec<bool> = servers.iter_mut().map(is_open).collect();
        let count = open.iter().filter(|is_open| **is_open).count();
        assert!(open.is_sorted() && (MOST_IDLE / 2..=MOST_IDLE).contains(&count), "{count}");
        assert_eq!(pool.state.locked().origins.len(), count);
    }
}
