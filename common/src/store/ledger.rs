//! The ledger: which tasks of this run are queued, done or failed.

use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;

use super::Store;
use super::script::{Rows, disagreement, row, script};
use crate::Result;
use crate::fingerprint::Fingerprint;
use crate::task::{Run, Token};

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
        pub depth: u32, pub level: u8,
/// Its entry in the sample, if it has been picked for that.
pub sample: Option<String>, }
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
    /// The same, and takes it out of the run's counts, since it will end again.
    Redo,
    /// Removes a task that has ended without being fetched, and gives its host another chance.
    Retry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    Unknown,
    Queued,
    InFlight,
    Done,
    Skipped,
    Failed,
    /// It left the queues without being done.
    Missing,
}

/// How one task stands in the current run.
#[derive(Debug, Serialize, Deserialize)]
pub struct Standing {
    pub state: TaskState,
    /// Why it was skipped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// It was no task itself, and this one's redirects ended at it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fetched_as: Option<String>,
    /// This very task was fetched.
    #[serde(default, skip_serializing)]
    pub(crate) has_record: bool,
}

/// What the ledger holds of one task.
pub struct LedgerEntry {
    pub key: LedgerKey,
    pub state: TaskState,
    /// The copy that failed.
    pub token: Option<Token>,
}

/// What the ledger knows of some tasks, and of the crawl.
#[derive(Deserialize)]
pub(crate) struct Knowledge {
    answers: Vec<usize>,
    pub cleared: u64,
    pub open: u64,
}

impl Knowledge {
    pub(crate) fn of(&self, task: usize) -> Known {
        [Known::No, Known::Queued, Known::Ended][self.answers[task].min(2)]
    }
}

#[derive(Deserialize)]
pub struct Edited {
    /// For each entry.
    pub changed: Vec<bool>,
    pub(crate) cleared: u64,
}

row!("link":
    struct Placed<'a> {
        host: &'a str,
        level: u8,
    }
);

const BUCKETS: u32 = 1 << 17;
/// So many of the ledger's hashes keep Redis busy for a few milliseconds.
const BUCKETS_A_CALL: u32 = 512;

/// The first and the last hash of each call that goes through the whole ledger.
fn stretches() -> impl Iterator<Item = (u32, u32)> {
    (0..BUCKETS).step_by(BUCKETS_A_CALL as usize).map(|first| (first, first + BUCKETS_A_CALL - 1))
}

impl Store {
    /// The current run, started now if there is none. `known` is one that a waiting task carries.
    pub(crate) async fn begin_run(&self, known: Run) -> Result<Run> {
        self.run(script!("begin"), json!({ "known": known })).await
    }

    /// Starts the run that follows `last`, and deletes the ledgers before it.
    pub(crate) async fn next_run(&self, last: Run) -> Result<Run> {
        let run: Run = self.run(script!("begin"), json!({ "known": 0, "after": last })).await?;
        self.run::<()>(script!("keep_baseline"), last).await?;
        let start = |key: &[u8]| String::from_utf8_lossy(key).split(':').next()?.parse::<i64>().ok();
        self.delete_where("run:", |key| start(key).is_some_and(|start| start < run.0)).await?;
        Ok(run)
    }

    /// With `has_max_depth`, a task counts as unknown when its depth is less than the ledger's.
    pub(crate) async fn known(&self, run: Run, has_max_depth: bool, entries: &[(LedgerKey, u32)]) -> Result<Knowledge> {
        let script = script!("ledger", "unknown"; runs_when_full);
        let tasks = Rows::of(entries.iter().map(|&(key, depth)| Asked { key, depth }))?;
        self.run_on(script, json!({ "run": run, "has_max_depth": has_max_depth }), &[tasks]).await
    }

    pub(crate) async fn mark_queued(
        &self,
        run: Run,
        has_max_depth: bool,
        packed: bool,
        marks: Vec<Mark<'_>>,
    ) -> Result<()> {
        let input = json!({ "run": run, "has_max_depth": has_max_depth, "packed": packed });
        self.run_on(script!("ledger", "mark_queued"), input, &[Rows::of(marks)?]).await
    }

    /// Says of each link, given with its host and level, whether queues of `most` tasks have room for it.
    pub(crate) async fn room(&self, most: u64, elsewhere: u64, links: Vec<(&str, u8)>) -> Result<Vec<bool>> {
        let links = Rows::of(links.into_iter().map(|(host, level)| Placed { host, level }))?;
        self.run_on(script!("room"; runs_when_full), json!({ "most": most, "elsewhere": elsewhere }), &[links]).await
    }

    /// Goes through every task of `run`.
    pub async fn each_entry(&self, run: Run, mut visit: impl FnMut(LedgerEntry)) -> Result<()> {
        #[derive(Deserialize)]
        struct Raw(String, TaskState, #[serde(default)] String);

        for (first, last) in stretches() {
            let input = json!({ "run": run, "first": first, "last": last });
            for Raw(key, state, token) in
                self.run::<Vec<Raw>>(script!("ledger", "entries"; runs_when_full), input).await?
            {
                let key = LedgerKey(key.as_bytes().try_into().map_err(disagreement)?);
                visit(LedgerEntry { key, state, token: token.parse().ok().map(Token) });
            }
        }
        Ok(())
    }

    /// Ends the wait for tasks that are in no queue. With `mark` they count as missing. False if the crawl's activity
    /// count has moved on from `activity`, so that they may come after all.
    pub(crate) async fn write_off(&self, activity: u64, mark: bool) -> Result<bool> {
        let marked = stretches().filter(|_| mark).map(|(first, last)| (first, last, false));
        for (first, last, is_last) in marked.chain([(1, 0, true)]) {
            let input = json!({ "activity": activity, "first": first, "last": last, "is_last": is_last });
            if !self.run(script!("fleet", "ledger", "write_off"; runs_when_full), input).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(crate) async fn set_missing_letters(&self, run: Run, count: u64) -> Result<()> {
        let key = self.key(&format!("run:{}:counts", run.0)).await?;
        self.query(redis::cmd("HSET").arg(key).arg("missing_letters").arg(count)).await
    }

    /// True for the first to ask since the crawl's activity count became `activity`.
    pub(crate) async fn is_first_at(&self, run: Run, activity: u64) -> Result<bool> {
        let key = self.key(&format!("run:{}:swept", run.0)).await?;
        Ok(self.query::<Option<u64>>(redis::cmd("GETSET").arg(key).arg(activity)).await? != Some(activity))
    }

    /// Takes keys with their hosts.
    pub async fn edit(&self, edit: Edit, entries: &[(LedgerKey, &str)]) -> Result<Edited> {
        self.run(script!("ledger", "edit"), json!({ "edit": edit, "entries": entries })).await
    }

    pub async fn standings(&self, keys: &[LedgerKey]) -> Result<Vec<Standing>> {
        self.run(script!("ledger", "look_up"; runs_when_full), keys).await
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
