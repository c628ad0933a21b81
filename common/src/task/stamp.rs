//! What Leveret writes on a task under the key `leveret`. It survives republishing, and a loss of Redis.

use std::fmt;

use serde::{Deserialize, Serialize};

use url::Url;

use super::{Run, is_at, origin_of};
use crate::fingerprint::Fingerprint;
use crate::revisit::Earlier;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stamp {
    pub v: u32,
    /// Carried, so that a worker settles the very ledger entry that the producer opened.
    pub id: Fingerprint,
    pub run: Run,
    pub token: Token,
    /// Attempts that have failed so far.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempts: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub depth: u32,
    /// The page that linked here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// The host of the seed that led here, where that is not this task's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    /// The origin that the user named and that led here, where that is not this task's own. Credentials are for it alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub named: Option<String>,
    /// How often the login's session had ended by the time that this task's answer was checked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost_sessions: u32,
    /// Not to be tried before this time: milliseconds since 1970 on Redis's clock.
    #[serde(default, skip_serializing_if = "is_default")]
    pub due: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ticket: Option<Ticket>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hop: Option<Box<Hop>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub robots_hop: Option<Box<RobotsHop>>,
    /// When the ledger last had failures cleared before this copy was published, on Redis's clock. A failure from
    /// before that time has no say over this copy, even if Redis goes back to a state that still holds it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cleared: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier: Option<Box<Earlier>>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Stamp {
    pub fn new(id: Fingerprint, run: Run, token: Token) -> Self {
        Self {
            v: super::TASK_FORMAT,
            id,
            run,
            token,
            attempts: 0,
            depth: 0,
            parent: None,
            scope: None,
            named: None,
            lost_sessions: 0,
            due: 0,
            ticket: None,
            hop: None,
            robots_hop: None,
            cleared: 0,
            earlier: None,
        }
    }

    /// The origin that credentials are for, if that is not the task's own. Where only its host is known, that is its
    /// https origin.
    pub fn named(&self) -> Option<Url> {
        Url::parse(&self.named.clone().or_else(|| Some(format!("https://{}", self.scope.as_ref()?)))?).ok()
    }

    /// Notes that the task at `url` was found by way of `named`, which the user gave.
    pub fn found_from(&mut self, named: &Url, url: &Url) {
        self.named = (!is_at(named, url)).then(|| origin_of(named));
    }

    /// The task's entry in the ledger. Each forced task has one of its own, so it too is done exactly once.
    pub fn ledger_key(&self, force: bool) -> Fingerprint {
        if force { Fingerprint::digest(&[&self.id.0, &self.token.0.to_be_bytes()]) } else { self.id }
    }
}

/// Tells one copy of a task from another. It has 52 bits, which any JSON reader keeps exactly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Token(pub u64);

impl Token {
    pub fn random() -> Self {
        Self(fastrand::u64(..) >> 12)
    }

    /// The token of a message that has no stamp, which is the same each time that it is delivered.
    pub fn of_message(body: &[u8]) -> Self {
        Self((u128::from_be_bytes(Fingerprint::digest(&[body]).0) >> 76) as u64)
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A place in the line of a busy host.
pub type Ticket = u64;

/// How far a task has followed its redirects, so that it can wait for the next host without starting again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hop {
    pub url: String,
    pub count: u32,
    /// A redirect has turned the request into a GET with no body.
    pub as_get: bool,
    /// Each `Set-Cookie` met on the way, a character for each byte, after the URL that sent it.
    pub cookies: Vec<(String, String)>,
    /// How often it has waited to hear what another task finds at `url`. While that is above zero, it has no claim to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waits: u32,
    /// The URLs that it has reserved in the ledger on its way.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reserved: Vec<String>,
}

/// Where the robots.txt that a task is fetching has redirected to, and the task's place in that host's line.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RobotsHop {
    pub hop: Hop,
    pub ticket: Option<Ticket>,
}
