//! A task that is led to another URL claims that in the ledger, as a link to it would.

use serde::{Deserialize, Serialize};

use super::script::script;
use super::{LedgerKey, Store};
use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Onward {
    Go,
    /// It is this task's, until that settles it.
    Reserved,
    /// Another task has reserved it, and may yet fail.
    Awaited,
    /// Another task has it.
    Taken,
    /// Another task is to fetch it, and may yet find that it only leads on, as a cookie check does.
    Undecided,
    /// Nobody has it, but the links of the page that gave this task are still coming in, and one may be to it.
    Early,
}

/// `task` at `depth` has been sent from the page `from` to the page `to`.
#[derive(Serialize)]
pub struct TargetClaim {
    pub task: LedgerKey,
    pub depth: u32,
    /// With one, the answer may be [`Onward::Early`].
    pub parent: Option<LedgerKey>,
    pub from: LedgerKey,
    pub to: LedgerKey,
    /// It takes the target even if that is a task of its own which has not ended.
    pub insists: bool,
}

impl Store {
    /// Ends `task`'s reservations of `targets`, which come with their hosts.
    pub async fn settle_targets(
        &self,
        task: LedgerKey,
        depth: u32,
        targets: &[(LedgerKey, &str)],
        fetched: bool,
    ) -> Result<()> {
        let input = serde_json::json!({ "task": task, "depth": depth, "targets": targets, "fetched": fetched });
        self.run(script!("ledger", "settle_targets"), input).await
    }

    pub async fn claim_target(&self, claim: &TargetClaim) -> Result<Onward> {
        self.run(script!("ledger", "claim_target"), claim).await
    }
}
