//! A task in a worker's hands: what it says, and what has happened to it so far.

use std::sync::Arc;
use std::time::Duration;

use leveret_common::record::{Outcome, Reason};
use leveret_common::store::{Claim, Claimant, Lettered, SlotWanted, TOP_LINE, Verdict};
use leveret_common::task::{Render, Run, Stamp, Task, Token, host_of, route_of};
use leveret_common::text::{printable, without_password};
use leveret_fetch::{Response, Target};
use url::Url;

use crate::spec::Order;

/// A wait queue is a few milliseconds late or early, and a second trip for that would cost a whole second.
const DUE_SLACK: u64 = 100;

pub(crate) struct Job {
    /// Without its stamp.
    pub task: Task,
    pub stamp: Stamp,
    pub target: Target,
    pub level: u8,
    /// Its waits happen in memory, because the broker blocks publishing.
    cannot_park: bool,
    /// The token of the copy that it leaves when it is deferred.
    pub next_token: Token,
    /// This attempt has sent a request, and so counts.
    pub has_sent: bool,
    /// The time that this attempt's requests took.
    pub elapsed: Duration,
    /// The answer that has failed it, for a parser that is told of failures.
    pub refusal: Option<Box<Response>>,
    /// It has failed after its record was written.
    pub has_record: bool,
    home: Arc<str>,
    serial: u64,
    /// It came from another client, with no stamp.
    is_foreign: bool,
    redelivered: bool,
}

/// How a task reached this worker.
pub(crate) struct Arrival<'a> {
    pub message: &'a [u8],
    /// Counts the worker's deliveries.
    pub serial: u64,
    pub redelivered: bool,
}

impl Job {
    /// `ignored` are the parameters that a fingerprint leaves out.
    pub(crate) fn new(mut task: Task, url: Url, arrival: Arrival, order: Order, ignored: &[String]) -> Self {
        let Arrival { message, serial, redelivered } = arrival;
        let is_foreign = task.stamp.is_none();
        let stamp = task.stamp.take();
        let stamp = stamp
            .unwrap_or_else(|| Stamp::new(task.fingerprint(&url, ignored), Run::default(), Token::of_message(message)));
        let level = order.level(task.priority, stamp.depth);
        // A redelivered message may be the very copy that is about to fail, whose nack is lost. It keeps its token, so
        // that it is known as that copy however long it has to wait.
        let next_token = if is_foreign && (task.force || !redelivered) { Token::random() } else { stamp.token };
        Self { level, serial, is_foreign, redelivered, next_token, ..Self::alone(task, url, stamp) }
    }

    /// A task that belongs to no crawl.
    pub(crate) fn alone(task: Task, url: Url, mut stamp: Stamp) -> Self {
        let (home, mut target) = (host_of(&url).into(), Target::new(url, stamp.hop.take()));
        target.referrer.clone_from(&stamp.parent);
        target.named = stamp.named();
        let has_sent = target.hop.count > 0;
        Self {
            next_token: stamp.token,
            task,
            stamp,
            target,
            level: 0,
            cannot_park: false,
            has_sent,
            elapsed: Duration::ZERO,

            refusal: None,
            has_record: false,
            home,
            serial: 0,
            is_foreign: false,
            redelivered: false,
        }
    }

    /// How long the task must go back to the broker for, before it may be claimed.
    pub(crate) fn must_wait(&self, now: u64) -> Option<Duration> {
        // Two forced messages with the same text are two tasks, so each first gets a token of its own.
        if self.is_foreign && self.task.force && !self.cannot_park {
            return Some(Duration::ZERO);
        }
        (self.stamp.due > now + DUE_SLACK).then(|| Duration::from_millis(self.stamp.due - now + DUE_SLACK))
    }

    /// From now on the delivery itself must serve as the copy that could not be published.
    pub(crate) fn stay_here(&mut self) {
        self.cannot_park = true;
        if self.is_foreign && self.task.force {
            self.stamp.token = self.next_token;
        }
    }

    /// Equal messages from another client share a token, so of those only a redelivered one can be the same copy.
    pub(crate) fn may_be_the_failed_copy(&self) -> bool {
        !self.is_foreign || self.redelivered
    }

    pub(crate) fn attempts(&self) -> u32 {
        self.stamp.attempts.saturating_add(self.has_sent.into())
    }

    pub(crate) fn retry_at(&mut self, due: u64) {
        (self.stamp.attempts, self.stamp.due, self.stamp.ticket) = (self.attempts(), due, None);
        (self.stamp.robots_hop, self.refusal) = (None, None);
        (self.has_sent, self.elapsed) = (false, Duration::ZERO);
        self.target.restart();
    }

    pub(crate) fn follows_redirects(&self) -> bool {
        self.task.options.redirects != Some(false)
    }

    /// What a browser would show. It keeps a fragment through redirects.
    pub(crate) fn shown_url(&self) -> Url {
        let mut url = self.target.url.clone();
        url.set_fragment(self.target.url.fragment().or(self.target.first().fragment()));
        let _ = url.set_username("").and(url.set_password(None));
        url
    }

    pub(crate) fn logged_url(&self) -> String {
        printable(&without_password(&self.task.url)).into_owned()
    }

    /// It is one of many pages that scripts make of the same document.
    pub(crate) fn is_route(&self) -> bool {
        self.task.render.is_some_and(Render::is_on) && route_of(self.target.first()).is_some()
    }

    /// The task starts afresh, in a worker that has a browser.
    pub(crate) fn leave_to_browser(&mut self) {
        self.task.render = self.task.render.filter(|render| !render.is_on()).or(Some(Render::Always));
        self.start_again();
    }

    /// What it has done so far does not count as an attempt.
    pub(crate) fn start_again(&mut self) {
        (self.has_sent, self.stamp.ticket, self.stamp.robots_hop) = (false, None, None);
        self.target.restart();
    }

    /// What its dead letter is listed by.
    pub(crate) fn letter(&self) -> Lettered {
        Lettered::of_task(
            &self.task,
            self.target.first(),
            self.stamp.id,
            Some(&self.stamp).filter(|_| !self.is_foreign),
        )
    }

    /// The host of the seed that led here.
    pub(crate) fn scope(&self) -> &str {
        self.stamp.scope.as_deref().unwrap_or(&self.home)
    }

    /// The task as the broker should hold it from now on.
    pub(crate) fn to_message(&self) -> Vec<u8> {
        let stamp = Stamp { token: self.next_token, hop: self.target.progress(), ..self.stamp.clone() };
        self.task.clone().stamped(stamp).to_json()
    }

    /// A claim for a slot at `url`'s host, or with no URL for the lease alone. `group` is a gate that the host shares.
    pub(crate) fn claim(&self, url: Option<&Url>, group: Option<Arc<str>>, has_lease: bool) -> Claim {
        let slot = url.map(host_of).map(|host| {
            let is_home = host == &*self.home;
            // A task that has had a slot of its own host does not queue there again.
            let goes_on = is_home && (has_lease || self.target.hop.count > 0);
            let (host, line) = (
                group.unwrap_or_else(|| if is_home { self.home.clone() } else { host.into() }),
                if goes_on { TOP_LINE } else { self.level },
            );
            SlotWanted { ticket: self.stamp.ticket, cannot_park: self.cannot_park, ..SlotWanted::new(host, line) }
        });
        let task = Claimant {
            key: self.stamp.ledger_key(self.task.force).into(),
            unforced_key: self.task.force.then(|| self.stamp.id.into()),
            serial: self.serial,
            token: self.stamp.token,
            run: self.stamp.run,
            home: self.home.clone(),
            depth: self.stamp.depth,
            level: self.level,
            cleared: self.stamp.cleared,
        };
        Claim { task, slot, has_lease, alone: false }
    }

    pub(crate) fn verdict(&self, outcome: Outcome, skipped_for: Option<Reason>) -> Verdict {
        let Stamp { run, depth, token, .. } = self.stamp;
        Verdict {
            key: self.stamp.ledger_key(self.task.force).into(),
            home: self.home.clone(),
            run,
            outcome,
            skipped_for,
            depth,
            token,
        }
    }
}
