//! What the fleet knows of one account. It lies beside the site's cookies, so that one read gives both.

use std::collections::BTreeSet;

use leveret_common::clock;
use leveret_common::store::CookieChange;
use leveret_common::task::Run;
use serde::{Deserialize, Serialize};
use url::Url;

use super::Member;
use super::witness::Witness;
use crate::errors::FetchError;
use crate::jar::{SiteCookies, json};
use crate::login::LoginPages;

/// One `failed retry` clears failures batch by batch, for up to this many milliseconds.
const ONE_RETRY: u64 = 10 * 60 * 1000;
/// Sitemaps are fetched before their run has begun. What was done for one holds for so many seconds.
const BEFORE_RUN: i64 = 600;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Session {
    pub generation: String,
    pub digest: String,
    pub token: Option<String>,
    pub is_on_trial: bool,
    /// The run that it was made for, and when that was, in seconds since 1970.
    #[serde(default)]
    pub run: Run,
    #[serde(default)]
    pub since: i64,
    #[serde(default)]
    pub pages: LoginPages,
}

/// What the fleet has done with one password in this run, since an operator last asked for failures to be tried again.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Tries {
    epoch: (Run, u64),
    /// Logins in a row that have not been seen to work, and why the last did not.
    pub unproven: u32,
    pub why: String,
    /// When the latest logins were, in seconds since 1970.
    pub times: Vec<i64>,
    /// Actions that have turned out to end the session, and those that ask for a login even straight after one.
    pub exits: BTreeSet<String>,
    pub closed: BTreeSet<String>,
    pub outage: Option<Outage>,
}

/// The login has failed for a reason that may pass.
#[derive(Serialize, Deserialize)]
pub(super) struct Outage {
    pub count: u32,
    /// In milliseconds since 1970.
    pub until: u64,
    pub reason: String,
    pub detail: String,
}

/// The fleet's requests for the witness, which are numbered.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Checks {
    pub begun: u64,
    /// When the latest began, in milliseconds since 1970.
    pub at: u64,
    /// The latest that found this generation alive.
    pub passed: (String, u64),
}

/// What a URL does: its path with the parameters that are verbs, as in `/index.php?action=quit`.
pub(super) fn action_of(url: &Url) -> String {
    let is_verb = |value: &str| {
        (1..=20).contains(&value.len()) && value.chars().all(|c| c.is_ascii_alphabetic() || "_-".contains(c))
    };
    let verbs = url.query_pairs().filter(|(_, value)| is_verb(value)).map(|(name, value)| format!("&{name}={value}"));
    url.path().chars().take(200).collect::<String>() + &verbs.take(4).collect::<String>()
}

impl Member<'_> {
    pub(super) fn field(&self, kind: &str) -> String {
        format!("{kind} {}", self.account.name)
    }

    /// Workers that have different passwords must not start each other's counts afresh.
    fn own_field(&self, kind: &str) -> String {
        format!("{} {}", self.field(kind), self.account.login.digest)
    }

    /// Whether what was done for `run` at `time` belongs to this run.
    fn is_current(&self, run: Run, time: i64) -> bool {
        match (self.epoch.0, run) {
            (Run(0), _) => clock::now().timestamp() - time < BEFORE_RUN,
            (own, Run(0)) => own.0 - time < BEFORE_RUN,
            (own, run) => own <= run,
        }
    }

    pub(super) fn session(&self, stored: &SiteCookies) -> Option<Session> {
        let is_ours = |session: &Session| {
            session.digest == self.account.login.digest && self.is_current(session.run, session.since)
        };
        stored.field(&self.field("session")).filter(is_ours)
    }

    pub(super) fn tries(&self, stored: &SiteCookies) -> Tries {
        let holds = |tries: &Tries| {
            self.is_current(tries.epoch.0, tries.times.last().copied().unwrap_or(clock::now().timestamp()))
                && self.epoch.1 < tries.epoch.1 + ONE_RETRY
        };
        let tries: Tries = stored
            .field(&self.own_field("tries"))
            .filter(holds)
            .unwrap_or(Tries { epoch: self.epoch, ..Tries::default() });
        Tries { epoch: (tries.epoch.0.max(self.epoch.0), tries.epoch.1), ..tries }
    }

    pub(super) fn witness(&self, stored: &SiteCookies) -> Option<Witness> {
        let (run, time, witness): (Run, i64, Witness) = stored.field(&self.own_field("witness"))?;
        self.is_current(run, time).then_some(witness)
    }

    pub(super) fn checks(&self, stored: &SiteCookies) -> Checks {
        stored.field(&self.field("checks")).unwrap_or_default()
    }

    async fn set(
        &self,
        field: String,
        value: Option<impl Serialize>,
        mut change: CookieChange,
    ) -> Result<(), FetchError> {
        match value {
            Some(value) => _ = change.set.insert(field, json(&value)),
            None => change.remove.push(field),
        }
        Ok(self.jar.change(self.site(), change).await?)
    }

    pub(super) async fn save_session(&self, session: &Session) -> Result<(), FetchError> {
        let run = Some(session.run).filter(|run| *run != Run(0)).unwrap_or(self.epoch.0);
        self.set(self.field("session"), Some(Session { run, ..session.clone() }), CookieChange::default()).await
    }

    /// It spares a later generation, and the session of another password.
    pub(super) async fn end_session(&self, generation: &str) -> Result<(), FetchError> {
        let stored = self.load().await?;
        if self.session(&stored).is_none_or(|session| session.generation != generation) {
            return Ok(());
        }
        self.set(self.field("session"), None::<()>, stored.if_unchanged(&self.field("session"))).await
    }

    pub(super) async fn save_tries(&self, tries: &Tries) -> Result<(), FetchError> {
        self.set(self.own_field("tries"), Some(tries), CookieChange::default()).await
    }

    pub(super) async fn save_witness(&self, witness: Option<&Witness>) -> Result<(), FetchError> {
        let dated = witness.map(|witness| (self.epoch.0, clock::now().timestamp(), witness));
        self.set(self.own_field("witness"), dated, CookieChange::default()).await
    }

    pub(super) async fn save_checks(&self, checks: &Checks) -> Result<(), FetchError> {
        self.set(self.field("checks"), Some(checks), CookieChange::default()).await
    }
}
