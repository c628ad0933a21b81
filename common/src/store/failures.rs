//! Why tasks failed: the details of each dead letter, and each URL's failed attempts.

use std::time::Duration;

use std::collections::HashMap;

use chrono::{DateTime, SubsecRound, Utc};
use serde::{Deserialize, Serialize};
use url::Url;

use super::Store;
use crate::fingerprint::Fingerprint;
use crate::record::Failure;
use crate::task::{Run, Stamp, Task, Token, host_of};
use crate::text::{excerpt, without_password};
use crate::{Result, clock};

/// A URL's history ends this long after its last failure.
pub const HISTORY_DAYS: i64 = 7;
const HISTORY_LENGTH: isize = 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FailedAttempt {
    pub reason: String,
    pub detail: String,
    /// Counts from 1. It is 0 for a task that failed before any request.
    pub attempt: u32,
    pub at: DateTime<Utc>,
}

impl FailedAttempt {
    pub fn now(failure: &Failure, attempt: u32) -> Self {
        let (reason, detail) = (failure.reason.to_string(), failure.detail.clone());
        Self { reason, detail, attempt, at: clock::now().trunc_subsecs(3) }
    }
}

/// What a dead letter's own message says, so that it can be listed without that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lettered {
    pub(crate) url: String,
    pub(crate) host: String,
    pub(crate) id: Option<Fingerprint>,
    pub(crate) key: Option<Fingerprint>,
    pub(crate) run: Option<Run>,
}

impl Lettered {
    /// A task from another client has no `stamp`.
    pub fn of_task(task: &Task, url: &Url, id: Fingerprint, stamp: Option<&Stamp>) -> Self {
        Self {
            url: without_password(&task.url).into_owned(),
            host: host_of(url).to_owned(),
            id: Some(id),
            key: Some(stamp.map_or(id, |stamp| stamp.ledger_key(task.force))),
            run: stamp.map(|stamp| stamp.run).filter(|run| *run != Run::default()),
        }
    }

    /// For a message that is no task.
    pub fn of_message(body: &[u8]) -> (Token, Self) {
        let url = excerpt(&without_password(&String::from_utf8_lossy(&body[..body.len().min(1024)])));
        (Token::of_message(body), Self { url, host: String::new(), id: None, key: None, run: None })
    }
}

/// What Redis knows of one dead letter.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Why {
    pub reason: String,
    pub detail: String,
    pub attempt: u32,
    pub at: Option<DateTime<Utc>>,
    /// `None` until the message has been seen.
    pub letter: Option<Lettered>,
    /// How many messages in `failed_urls` are this letter.
    #[serde(default)]
    pub copies: u64,
}

impl Store {
    /// Adds to the history of `id`. With `dead_letter`, it is also why that copy is in `failed_urls`.
    pub async fn note_failure(
        &self,
        id: Option<Fingerprint>,
        dead_letter: Option<(Token, Lettered)>,
        attempt: &FailedAttempt,
    ) -> Result<()> {
        let json = serde_json::to_string(attempt).unwrap_or_default();
        let mut commands = redis::pipe();
        if let Some(id) = id {
            let key = self.key(&format!("history:{id}")).await?;
            commands.rpush(&key, &json).ltrim(&key, -HISTORY_LENGTH, -1).expire(&key, HISTORY_DAYS * 86_400);
        }
        if let Some((token, letter)) = dead_letter {
            let FailedAttempt { reason, detail, attempt, at } = attempt.clone();
            let why = Why { reason, detail, attempt, at: Some(at), letter: Some(letter), copies: 1 };
            commands.hset(self.key("why").await?, token.0, serde_json::to_string(&why).unwrap_or_default());
        }
        self.pipeline(&commands).await
    }

    /// The oldest comes first.
    pub async fn history(&self, id: Fingerprint) -> Result<Vec<FailedAttempt>> {
        let key = self.key(&format!("history:{id}")).await?;
        let entries: Vec<String> = self.query(redis::cmd("LRANGE").arg(key).arg(0).arg(-1)).await?;
        Ok(entries.iter().filter_map(|entry| serde_json::from_str(entry).ok()).collect())
    }

    pub(crate) async fn why(&self, tokens: &[Token]) -> Result<Vec<Option<Why>>> {
        if tokens.is_empty() {
            return Ok(Vec::new());
        }
        let tokens: Vec<u64> = tokens.iter().map(|token| token.0).collect();
        let entries: Vec<Option<String>> =
            self.query(redis::cmd("HMGET").arg(self.key("why").await?).arg(tokens)).await?;
        Ok(entries.into_iter().map(|entry| serde_json::from_str(&entry?).ok()).collect())
    }

    pub(crate) async fn every_why(&self) -> Result<HashMap<Token, Why>> {
        let (key, mut cursor, mut all) = (self.key("why").await?, 0u64, HashMap::new());
        loop {
            let entries: Vec<(u64, Vec<u8>)>;
            (cursor, entries) = self.query(redis::cmd("HSCAN").arg(&key).arg(cursor).arg("COUNT").arg(5000)).await?;
            all.extend(
                entries.iter().filter_map(|(token, why)| Some((Token(*token), serde_json::from_slice(why).ok()?))),
            );
            if cursor == 0 {
                return Ok(all);
            }
        }
    }

    /// Notes what going through `failed_urls` has shown. If Redis is full or away, the next review goes through it again.
    pub(crate) async fn correct_whys(&self, whys: &[(Token, Why)]) {
        let store = self.impatient();
        let correct = async {
            for whys in whys.chunks(2000) {
                let entries: Vec<_> =
                    whys.iter().map(|(token, why)| (token.0, serde_json::to_string(why).unwrap_or_default())).collect();
                store.query::<()>(redis::cmd("HSET").arg(store.key("why").await?).arg(entries)).await?;
            }
            store.query::<()>(redis::cmd("HDEL").arg(store.key("meta").await?).arg("doubts_letters")).await
        };
        let _ = correct.await;
    }

    pub(crate) async fn drop_why(&self, tokens: &[Token]) -> Result<()> {
        if tokens.is_empty() {
            return Ok(());
        }
        let tokens: Vec<u64> = tokens.iter().map(|token| token.0).collect();
        self.query(redis::cmd("HDEL").arg(self.key("why").await?).arg(tokens)).await
    }

    /// Says for how many dead letters `status` must not trust the broker's count, and for how long at most.
    pub(crate) async fn set_under_review(&self, count: u64, time: Duration) -> Result<()> {
        self.run(super::script::script!("under_review"; runs_when_full), (count, time.as_millis() as u64)).await
    }
}
