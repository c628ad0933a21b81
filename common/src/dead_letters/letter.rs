//! One dead letter, as an operator sees it.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::Crawl;
use crate::fingerprint::Fingerprint;
use crate::record::Reason;
use crate::store::{LedgerKey, Lettered, Why};
use crate::task::{Run, Task, Token};

/// The reason of a dead letter whose details Redis has lost.
pub(super) const UNKNOWN: &str = "unknown";

/// Tells a dead letter from every other, and from a later failure of the same task.
pub type Identity = (Token, Option<DateTime<Utc>>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeadLetter {
    /// For a message that is no task, the start of its text.
    pub url: String,
    pub reason: String,
    pub detail: String,
    pub attempts: u32,
    pub failed_at: Option<DateTime<Utc>>,
    pub host: String,
    /// `None` for a message that is no task.
    pub id: Option<Fingerprint>,
    /// The run that it failed in. `None` for a message that another client published.
    #[serde(serialize_with = "run_name", deserialize_with = "named_run")]
    pub run: Option<Run>,
    #[serde(skip)]
    pub key: Option<LedgerKey>,
    #[serde(skip)]
    pub(super) token: Token,
}

fn run_name<S: serde::Serializer>(run: &Option<Run>, serializer: S) -> Result<S::Ok, S::Error> {
    run.map(|run| run.to_string()).serialize(serializer)
}

fn named_run<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Run>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.as_deref().and_then(Run::parse))
}

impl DeadLetter {
    pub fn identity(&self) -> Identity {
        (self.token, self.failed_at)
    }

    /// `None` if its message has never been seen.
    pub(super) fn new(token: Token, Why { reason, detail, attempt, at, letter, .. }: Why) -> Option<Self> {
        let Lettered { url, host, id, key, run } = letter?;
        Some(Self {
            url,
            reason,
            detail,
            attempts: attempt,
            failed_at: at,
            host,
            id,
            run,
            key: key.map(Into::into),
            token,
        })
    }
}

/// What the message alone says.
pub(super) fn read(crawl: &Crawl, body: &[u8]) -> (Token, Why) {
    let (token, letter, reason, detail, attempt) = match Task::from_message(body) {
        Ok((task, url)) => {
            let stamp = task.stamp.as_ref();
            let id = stamp.map_or_else(|| crawl.fingerprint(&task, &url), |stamp| stamp.id);
            let (token, attempt) =
                stamp.map_or_else(|| (Token::of_message(body), 0), |stamp| (stamp.token, stamp.attempts + 1));
            let detail = "Redis no longer has the details, or a policy of the broker's moved it here";
            (token, Lettered::of_task(&task, &url, id, stamp), UNKNOWN.to_owned(), detail.to_owned(), attempt)
        }
        Err(error) => {
            let (token, letter) = Lettered::of_message(body);
            (token, letter, Reason::InvalidTask.to_string(), error.to_string(), 0)
        }
    };
    (token, Why { reason, detail, attempt, at: None, letter: Some(letter), copies: 0 })
}

/// Says of each letter whether its task has been fetched since. The ledger has that only once the record is safe.
pub(super) async fn are_fetched(crawl: &Crawl, letters: impl Iterator<Item = &DeadLetter>) -> crate::Result<Vec<bool>> {
    let (keys, mut fetched) = (letters.map(|letter| letter.key).collect::<Vec<_>>(), Vec::new());
    for keys in keys.chunks(2000) {
        let mut standings =
            crawl.store.standings(&keys.iter().flatten().copied().collect::<Vec<_>>()).await?.into_iter();
        fetched.extend(keys.iter().map(|key| key.and_then(|_| standings.next()).is_some_and(|now| now.has_record)));
    }
    Ok(fetched)
}
