//! Confirms that a session was still alive after an answer came. One request for the witness confirms all the answers
//! that the whole fleet had by the time that it began.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use leveret_common::task::Run;
use leveret_common::{Locked, clock};
use url::Url;

use super::state::{Checks, Session, action_of};
use super::witness::{Lesson, Testimony};
use super::{Host, Member};
use crate::errors::FetchError;
use crate::jar::SiteCookies;
use crate::login::{Words, words_of};
use crate::request::{Purpose, Request};
use crate::response::Response;

/// While pages keep coming, the witness gets one request in about so many, and at least one in this time.
const PAGES_A_CHECK: u32 = 8;
const LONGEST_GAP: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);
/// A witness that cannot be had so often in a row is replaced, by way of a new login.
const MOST_FAILURES: u32 = 3;
/// Until there is a witness, a worker tries each of its first pages. After those it tries the first few of each new
/// kind, and as many of the rest as a witness would cost.
const FIRST_PAGES: u32 = 60;
const CANDIDATES_A_KIND: usize = 3;
const MOST_KINDS: usize = 60;
const MOST_ACTIONS: usize = 1000;

/// What this process has seen served in one run.
#[derive(Default)]
pub(super) struct Candidates {
    run: Run,
    served: u32,
    kinds: HashMap<String, usize>,
    waiting: Vec<(Url, Words)>,
    /// What scripts have asked for with success, by generation.
    actions: HashSet<(String, String)>,
}

impl Candidates {
    /// Counts a page that was served, and says whether to try it as the witness.
    fn wants(&mut self, url: &Url) -> bool {
        self.served = self.served.wrapping_add(1);
        if self.served == FIRST_PAGES {
            let host = url.host_str().unwrap_or_default();
            tracing::warn!(
                "{host} has so far read the same with its login and without, so the session's end may go unnoticed; put a page that only members see first among the seeds"
            );
        }
        let is_new = self.kinds.len() < MOST_KINDS && {
            let seen = self.kinds.entry(kind_of(url)).or_default();
            *seen += 1;
            *seen <= CANDIDATES_A_KIND
        };
        self.served <= FIRST_PAGES || is_new || self.served.is_multiple_of(PAGES_A_CHECK)
    }
}

/// The folder of a URL without its digits. Pages of one kind mostly differ for members in the same way.
fn kind_of(url: &Url) -> String {
    let folder = url.path().trim_end_matches('/').rsplit_once('/').map_or("", |(folder, _)| folder);
    folder
        .chars()
        .filter(|c| !c.is_ascii_digit())
        .take(30)
        .chain(url.query_pairs().flat_map(|(name, _)| name.chars().next()))
        .collect()
}

struct Waiting<'a>(&'a AtomicUsize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Member<'_> {
    pub(super) fn note_served(
        &self,
        request: &Request,
        response: &Response,
        session: &Session,
        stored: &SiteCookies,
    ) -> Result<(), FetchError> {
        let (url, candidates) = (&request.target.url, &mut *self.account.candidates.locked());
        if candidates.run < self.epoch.0 {
            *candidates = Candidates { run: self.epoch.0, ..Candidates::default() };
        }
        if request.purpose == Purpose::Part && candidates.actions.len() < MOST_ACTIONS {
            candidates.actions.insert((session.generation.clone(), action_of(url)));
        }
        let is_text = response
            .header("content-type")
            .is_none_or(|kind| ["html", "json", "xml", "plain"].iter().any(|text| kind.contains(text)));
        let is_plain =
            request.target.method(request.task) == "GET" && request.task.headers.is_empty() && url.password().is_none();
        if is_text && is_plain && self.witness(stored).is_none() && candidates.wants(url) {
            candidates.waiting.push((url.clone(), response.peek(url, words_of)?));
        }
        Ok(())
    }

    /// Whether this very session has been served what a script asks for at `url`.
    pub(super) fn has_opened(&self, session: &Session, url: &Url) -> bool {
        self.account.candidates.locked().actions.contains(&(session.generation.clone(), action_of(url)))
    }

    /// Returns false if the session may have ended before the answer came.
    pub(super) async fn confirm(&self, generation: &str, host: &dyn Host) -> Result<bool, FetchError> {
        let mut before = self.checks(&*self.load().await?).begun;
        self.account.unconfirmed.fetch_add(1, Relaxed);
        let (_waiting, _turn, mut failures) =
            (Waiting(&self.account.unconfirmed), self.account.confirming.lock().await, 0);
        loop {
            let stored = self.load().await?;
            let checks = self.checks(&stored);
            // Redis may have gone back in time.
            before = before.min(checks.begun);
            if checks.passed.0 == generation && checks.passed.1 > before {
                return Ok(true);
            }
            let Some(session) = self.session(&stored).filter(|session| session.generation == generation) else {
                return Ok(false);
            };
            let is_known = self.witness(&stored).is_some();
            if !is_known && self.account.candidates.locked().waiting.is_empty() {
                return Ok(true);
            }
            let gap = LONGEST_GAP.min(self.account.pause * PAGES_A_CHECK).as_millis() as u64;
            let is_early = is_known
                && clock::millis().abs_diff(checks.at) < gap
                && host.has_more_coming(self.account.unconfirmed.load(Relaxed));
            let Some(hold) = (if is_early { None } else { self.jar.try_lock(&self.lock("check")).await? }) else {
                tokio::time::sleep(POLL).await;
                continue;
            };
            let checked = self.check(&session, host).await;
            if let Some(hold) = hold {
                hold.release().await;
            }
            match checked {
                Ok(true) => {}
                Err(FetchError::Failed(_)) if failures + 1 < MOST_FAILURES => {
                    failures += 1;
                    tokio::time::sleep(Duration::from_millis(500) * failures).await;
                }
                Ok(false) | Err(FetchError::Failed(_)) => self.end_session(generation).await?,
                Err(error) => return Err(error),
            }
        }
    }

    /// Under the lock: asks the witness, or tries the next candidate for one. Returns false if the session has ended.
    async fn check(&self, session: &Session, host: &dyn Host) -> Result<bool, FetchError> {
        let stored = self.load().await?;
        if let Some(witness) = self.witness(&stored) {
            self.account.candidates.locked().waiting.clear();
            let mut checks = self.checks(&stored);
            checks = Checks { begun: checks.begun + 1, at: clock::millis(), ..checks };
            self.save_checks(&checks).await?;
            if self.ask(&witness, session, Some(host)).await? != Testimony::Alive {
                return Ok(false);
            }
            self.save_checks(&Checks { passed: (session.generation.clone(), checks.begun), ..checks }).await?;
            return Ok(true);
        }
        let Some((url, words)) = self.account.candidates.locked().waiting.pop() else { return Ok(true) };
        match self.learn(&url, Some(words), session, Some(host)).await {
            Ok(Lesson::Learned(witness)) => {
                let mut tries = self.tries(&*self.load().await?);
                tries.unproven = 0;
                self.save_tries(&tries).await?;
                self.save_witness(Some(&witness)).await.map(|()| true)
            }
            Ok(Lesson::Nothing) | Err(FetchError::Failed(_)) => Ok(true),
            Ok(Lesson::Lapsed) => Ok(false),
            Err(error) => Err(error),
        }
    }
}
