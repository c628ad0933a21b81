//! Why tasks failed: the details of each dead letter, and each URL's failed attempts.

use std::time::Duration;

use chrono::{DateTime, SubsecRound, Utc};
use serde::{Deserialize, Serialize};

use super::Store;
use crate::Result;
use crate::fingerprint::Fingerprint;
use crate::record::Failure;
use crate::task::Token;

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
        Self { reason, detail, attempt, at: Utc::now().trunc_subsecs(3) }
    }
}

impl Store {
    /// Adds to the history of `id`. With `dead_letter`, it is also why that copy is in `failed_urls`.
    pub async fn note_failure(
        &self,
        id: Option<Fingerprint>,
        dead_letter: Option<Token>,
        attempt: &FailedAttempt,
    ) -> Result<()> {
        let json = serde_json::to_string(attempt).unwrap_or_default();
        let mut commands = redis::pipe();
        if let Some(id) = id {
            let key = self.key(&format!("history:{id}")).await?;
            commands.rpush(&key, &json).ltrim(&key, -HISTORY_LENGTH, -1).expire(&key, HISTORY_DAYS * 86_400);
        }
        if let Some(token) = dead_letter {
            commands.hset(self.key("why").await?, token.0, &json);
        }
        self.pipeline(&commands).await
    }

    /// The oldest comes first.
    pub async fn history(&self, id: Fingerprint) -> Result<Vec<FailedAttempt>> {
        let key = self.key(&format!("history:{id}")).await?;
        let entries: Vec<String> = self.query(redis::cmd("LRANGE").arg(key).arg(0).arg(-1)).await?;
        Ok(entries.iter().filter_map(|entry| serde_json::from_str(entry).ok()).collect())
    }

    pub(crate) async fn why(&self, tokens: &[Token]) -> Result<Vec<Option<FailedAttempt>>> {
        let tokens: Vec<u64> = tokens.iter().map(|token| token.0).collect();
        let entries: Vec<Option<String>> =
            self.query(redis::cmd("HMGET").arg(self.key("why").await?).arg(tokens)).await?;
        Ok(entries.into_iter().map(|entry| serde_json::from_str(&entry?).ok()).collect())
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
