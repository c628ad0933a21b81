//! A task that is led to another URL claims that in the ledger, as a link to it would.

use serde::Deserialize;
use serde_json::json;

use super::script::script;
use super::{LedgerKey, Store};
use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Onward {
    Go,
    /// Another task has it.
    Taken,
    /// Another task is fetching it, and may yet find that it only leads on, as a cookie check does.
    Undecided,
    /// Nobody has it, but the links of the page that gave this task are still coming in, and one may be to it.
    Early,
}

impl Store {
    /// `task` at `depth` has been sent from the page `from` to the page `to`. With a `parent`, the
    /// answer may be [`Onward::Early`].
    pub async fn claim_target(
        &self,
        task: LedgerKey,
        depth: u32,
        parent: Option<LedgerKey>,
        [from, to]: [LedgerKey; 2],
    ) -> Result<Onward> {
        self.run(
            script!("ledger", "claim_target"),
            json!({ "task": task, "depth": depth, "parent": parent, "from": from, "to": to }),
        )
        .await
    }
}
