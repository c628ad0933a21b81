//! What workers note about a run, beyond how its tasks ended. It travels with the heartbeat, so a worker that is killed
//! takes its last half second with it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::script::script;
use super::{LedgerKey, Report, Store};
use crate::Result;
use crate::task::Run;

#[derive(Debug, Default, Serialize)]
pub struct RunNotes {
    /// Under names of the form `KIND:WHAT`.
    pub tallies: BTreeMap<String, u64>,
    /// For some of the tallies, one URL that was counted.
    pub examples: BTreeMap<String, String>,
    /// Where redirects ended, and the URL that they began at. These are only written; a look-up reads them.
    pub redirects: Vec<(LedgerKey, String)>,
    /// How many other pages redirected to each of these.
    pub landings: BTreeMap<String, u64>,
    /// Under `--limit-by`, the gate that each host has been found to share. These too are only written.
    pub groups: BTreeMap<String, String>,
    /// A sample of the items as JSON. They are read newest first.
    pub items: Vec<String>,
}

impl Store {
    /// Of the landings, only the most frequent.
    pub async fn notes(&self, run: Run) -> Result<RunNotes> {
        let start = self.key(&format!("run:{}:", run.0)).await?;
        let (key, mut commands) = (|name| format!("{start}{name}"), redis::pipe());
        commands.hgetall(key("fields")).hgetall(key("examples")).lrange(key("items"), 0, -1);
        let (tallies, examples, items, landings): (_, _, _, Vec<(String, f64)>) =
            self.pipeline(commands.zrevrange_withscores(key("landings"), 0, 2)).await?;
        let landings = landings.into_iter().map(|(url, count)| (url, count as u64)).collect();
        Ok(RunNotes { tallies, examples, landings, items, ..RunNotes::default() })
    }

    /// The tallies of the fields in the last run that read enough of them.
    pub async fn baseline(&self) -> Result<BTreeMap<String, u64>> {
        self.query(redis::cmd("HGETALL").arg(self.key("baseline").await?)).await
    }

    /// The last end of a run that `--on-finish` has been run for.
    pub async fn announced_ending(&self) -> Result<String> {
        self.query::<Option<String>>(redis::cmd("GET").arg(self.key("announced").await?))
            .await
            .map(Option::unwrap_or_default)
    }

    pub async fn announce_ending(&self, ending: &str) -> Result<()> {
        self.query(redis::cmd("SET").arg(self.key("announced").await?).arg(ending)).await
    }

    pub async fn untally(&self, counts: &BTreeMap<String, u64>) -> Result<()> {
        self.run(script!("untally"), counts).await
    }

    /// The last reports of the workers that died in `run`, the latest first.
    pub async fn lost_workers(&self, run: Run) -> Result<Vec<Report>> {
        let packed: Vec<Vec<u8>> =
            self.query(redis::cmd("HVALS").arg(self.key(&format!("run:{}:lost-workers", run.0)).await?)).await?;
        let mut reports: Vec<Report> = packed.iter().filter_map(|report| rmp_serde::from_slice(report).ok()).collect();
        reports.sort_by_key(|report| std::cmp::Reverse(report.seen));
        Ok(reports)
    }
}
