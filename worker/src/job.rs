//! A task in a worker's hands: what it says, and what has happened to it so far.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use chrono::{SecondsFormat, Utc};
use leveret_common::record::{Failure, Outcome, RECORD_FORMAT, Reason, Record};
use leveret_common::store::{Claim, TOP_LINE, Verdict};
use leveret_common::task::{Run, Stamp, Task, Token, host_of};
use serde_json::value::RawValue;
use url::Url;

use crate::fetch::Target;
use crate::output::Entry;
use crate::plan::Reader;
use crate::process::Worker;

/// A wait queue is a few milliseconds late or early, and a second trip for that would cost a whole second.
const DUE_SLACK: u64 = 100;

pub(crate) struct Job {
    /// Without its stamp.
    pub task: Task,
    pub stamp: Stamp,
    pub target: Target,
    pub level: u8,
    /// Its waits happen in memory, because the broker blocks publishing.
    stay: bool,
    /// The token of the copy that it leaves when it is deferred.
    pub next_token: Token,
    /// This attempt has sent a request, and so counts.
    pub has_sent: bool,
    /// The time that this attempt's requests took.
    pub elapsed: Duration,
    home: Arc<str>,
    serial: u64,
    /// It came from another client, with no stamp.
    is_foreign: bool,
    redelivered: bool,
}

impl Job {
    pub fn new(worker: &Worker, mut task: Task, url: Url, message: &[u8], serial: u64, redelivered: bool) -> Self {
        let is_foreign = task.stamp.is_none();
        let stamp = task.stamp.take();
        let stamp = stamp.unwrap_or_else(|| {
            Stamp::new(worker.crawl.fingerprint(&task, &url), Run::default(), Token::of_message(message))
        });
        let level = worker.options.order.level(task.priority, stamp.depth);
        let next_token = if is_foreign { Token::random() } else { stamp.token };
        Self { level, serial, is_foreign, redelivered, next_token, ..Self::alone(task, url, stamp) }
    }

    /// A task that belongs to no crawl.
    pub fn alone(task: Task, url: Url, mut stamp: Stamp) -> Self {
        let (home, target) = (host_of(&url).into(), Target::new(url, stamp.hop.take()));
        let has_sent = target.hop.count > 0;
        Self {
            next_token: stamp.token,
            task,
            stamp,
            target,
            level: 0,
            stay: false,
            has_sent,
            elapsed: Duration::ZERO,
            home,
            serial: 0,
            is_foreign: false,
            redelivered: false,
        }
    }

    /// How long the task must go back to the broker for, before it may be claimed.
    pub fn must_wait(&self, now: u64) -> Option<Duration> {
        // Two forced messages with the same text are two tasks, so each first gets a token of its own.
        if self.is_foreign && self.task.force && !self.stay {
            return Some(Duration::ZERO);
        }
        (self.stamp.due > now + DUE_SLACK).then(|| Duration::from_millis(self.stamp.due - now + DUE_SLACK))
    }

    /// From now on the delivery itself must serve as the copy that could not be published.
    pub fn stay_here(&mut self) {
        self.stay = true;
        if self.is_foreign && self.task.force {
            self.stamp.token = self.next_token;
        }
    }

    /// Equal messages from another client share a token, so of those only a redelivered one can be the same copy.
    pub fn may_be_the_failed_copy(&self) -> bool {
        !self.is_foreign || self.redelivered
    }

    pub fn attempts(&self) -> u32 {
        self.stamp.attempts.saturating_add(self.has_sent.into())
    }

    pub fn retry_at(&mut self, due: u64) {
        (self.stamp.attempts, self.stamp.due, self.stamp.ticket) = (self.attempts(), due, None);
        (self.has_sent, self.elapsed) = (false, Duration::ZERO);
        self.target.restart();
    }

    /// The host of the seed that led here.
    pub fn scope(&self) -> &str {
        self.stamp.scope.as_deref().unwrap_or(&self.home)
    }

    /// The task as the broker should hold it from now on.
    pub fn to_message(&self) -> Vec<u8> {
        let stamp = Stamp { token: self.next_token, hop: self.target.progress(), ..self.stamp.clone() };
        Task { stamp: Some(stamp), ..self.task.clone() }.to_json()
    }

    /// A claim for a slot at `url`'s host, or with no URL for the lease alone.
    pub fn claim(&self, url: Option<&Url>, has_lease: bool) -> Claim {
        let host = url.map(host_of).map(|host| if host == &*self.home { self.home.clone() } else { host.into() });
        // A task that has had its turn at its own host does not queue there again.
        let goes_on = (has_lease || self.target.hop.count > 0) && host.as_ref() == Some(&self.home);
        Claim {
            key: self.stamp.ledger_key(self.task.force).into(),
            twin: self.task.force.then(|| self.stamp.id.into()),
            serial: self.serial,
            token: self.stamp.token,
            run: self.stamp.run,
            home: self.home.clone(),
            depth: self.stamp.depth,
            level: self.level,
            line: if goes_on { TOP_LINE } else { self.level },
            ticket: self.stamp.ticket,
            crawl_delay: None,
            unknown_robots: None,
            behind: false,
            held: false,
            stay: self.stay,
            alone: false,
            host,
            has_lease,
        }
    }

    pub fn verdict(&self, outcome: Outcome) -> Verdict {
        let Stamp { run, depth, token, .. } = self.stamp;
        Verdict {
            key: self.stamp.ledger_key(self.task.force).into(),
            home: self.home.clone(),
            run,
            outcome,
            depth,
            token,
        }
    }

    /// The task's record, with nothing yet of a response.
    pub fn record<'a>(&'a self, outcome: Outcome, reader: &'a Reader) -> Record<'a> {
        static NO_META: LazyLock<Box<RawValue>> =
            LazyLock::new(|| RawValue::from_string("{}".to_owned()).unwrap_or_default());
        Record {
            id: self.stamp.id,
            url: &self.task.url,
            outcome,
            reason: None,
            detail: None,
            final_url: self.target.url.as_str(),
            status: None,
            content_type: None,
            fetched_at: Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true),
            elapsed_ms: self.elapsed.as_millis() as u64,
            bytes: 0,
            depth: self.stamp.depth,
            attempts: self.attempts(),
            run: self.stamp.run.to_string(),
            crawl: reader.crawl.as_deref(),
            parent: self.stamp.parent.as_deref(),
            label: &self.task.label,
            title: None,
            meta: self.task.meta.as_deref().unwrap_or(&NO_META),
            items: &[],
            itemized: reader.is_itemized(),
            v: RECORD_FORMAT,
            headers: None,
            links: None,
            text: None,
            file: None,
            sha256: None,
            body: None,
            body_base64: None,
        }
    }

    /// The record of a task that was skipped or has failed.
    pub fn record_of<'a>(&'a self, outcome: Outcome, why: &'a Failure, reader: &'a Reader) -> Record<'a> {
        let status = if let Reason::Http(status) = why.reason { Some(status) } else { None };
        Record {
            reason: Some(why.reason.to_string()),
            detail: Some(&why.detail),
            status,
            ..self.record(outcome, reader)
        }
    }

    pub fn bare_record(&self, worker: &Worker, outcome: Outcome, why: &Failure) -> Entry {
        worker.outputs.shape.entry(&self.record_of(outcome, why, &worker.reader))
    }
}
