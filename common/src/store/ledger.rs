//! The ledger: which tasks of this run are queued, done or failed.

use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;

use super::Store;
use super::script::{Rows, row, script};
use crate::Result;
use crate::fingerprint::Fingerprint;
use crate::task::Run;

/// A fingerprint as Redis knows it: 17 bits in hex that pick one of the small hashes, and 98 bits for the field.
/// Bytes have seven bits, because the MessagePack of Redis's scripts has text and no binary type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LedgerKey([u8; 19]);

impl From<Fingerprint> for LedgerKey {
    fn from(Fingerprint(bytes): Fingerprint) -> Self {
        let bucket = u32::from_be_bytes([0, bytes[2] >> 7, bytes[0], bytes[1]]) as usize;
        Self(std::array::from_fn(|index| match index {
            0..5 => b"0123456789abcdef"[(bucket >> (16 - 4 * index)) & 15],
            _ => bytes[index - 3] & 0x7f,
        }))
    }
}

impl Serialize for LedgerKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(str::from_utf8(&self.0).map_err(serde::ser::Error::custom)?)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Known {
    No,
    Queued,
    Ended,
}

row!("mark":
    /// A task that the broker has confirmed.
    pub(crate) struct Mark<'a> {
        pub key: LedgerKey,
        /// For a forced task, the key that it would have without that.
        pub unforced_key: Option<LedgerKey>,
        pub host: &'a str,
        pub depth: u32,
        pub level: u8,
    }
);

row!("task":
    struct Asked {
        key: LedgerKey,
        depth: u32,
    }
);

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    /// Enters a task as done, if the ledger does not know it.
    MarkDone,
    /// Removes a task that has ended.
    Forget,
    /// Removes a task that has failed, and gives its host another chance.
    Retry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    Unknown,
    Queued,
    InFlight,
    Done,
    Failed,
}

impl Store {
    /// The current run, started now if there is none. `known` is one that a waiting task carries.
    pub(crate) async fn begin_run(&self, known: Run) -> Result<Run> {
        self.run(script!("begin"), json!({ "known": known })).await
    }

    /// Starts the run that follows `last`, and deletes the ledgers before it.
    pub(crate) async fn next_run(&self, last: Run) -> Result<Run> {
        let run: Run = self.run(script!("begin"), json!({ "known": 0, "after": last })).await?;
        let start = |key: &[u8]| String::from_utf8_lossy(key).split(':').next()?.parse::<i64>().ok();
        self.delete_where("run:", |key| start(key).is_some_and(|start| start < run.0)).await?;
        Ok(run)
    }

    /// With `revisit`, a task counts as unknown when its depth is less than the ledger's.
    pub(crate) async fn known(&self, run: Run, revisit: bool, entries: &[(LedgerKey, u32)]) -> Result<Vec<Known>> {
        let script = script!("ledger", "unknown"; runs_when_full);
        let codes: Vec<usize> = self
            .run_on(
                script,
                json!({ "run": run, "revisit": revisit }),
                &[Rows::of(entries.iter().map(|&(key, depth)| Asked { key, depth }))?],
            )
            .await?;
        Ok(codes.into_iter().map(|code| [Known::No, Known::Queued, Known::Ended][code.min(2)]).collect())
    }

    pub(crate) async fn mark_queued(&self, run: Run, revisit: bool, marks: Vec<Mark<'_>>) -> Result<()> {
        let input = json!({ "run": run, "revisit": revisit });
        self.run_on(script!("ledger", "mark_queued"), input, &[Rows::of(marks)?]).await
    }

    /// Takes keys with their hosts, and says of each whether it was changed.
    pub async fn edit(&self, edit: Edit, entries: &[(LedgerKey, &str)]) -> Result<Vec<bool>> {
        self.run(script!("ledger", "edit"), json!({ "edit": edit, "entries": entries })).await
    }

    pub async fn task_state(&self, key: LedgerKey) -> Result<TaskState> {
        self.run(script!("ledger", "look_up"; runs_when_full), key).await
    }

    /// Says of each page whether it is among the first `budget` of its host in this run.
    pub async fn within_budget(&self, budget: u64, entries: &[(LedgerKey, &str)]) -> Result<Vec<bool>> {
        self.run(script!("budget"), json!({ "budget": budget, "entries": entries })).await
    }

    /// How much longer empty queues must stay empty, given that the crawl's activity count is still `activity`.
    pub(crate) async fn doubt(&self, activity: u64, settle_time: Duration) -> Result<Duration> {
        let input = json!({ "activity": activity, "settle_time": settle_time.as_millis() as u64 });
        Ok(Duration::from_millis(self.run(script!("fleet", "doubt"; runs_when_full), input).await?))
    }
}
