//! A sample of the run's open tasks, so that looking at what waits need not touch the broker.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::script::script;
use super::{LedgerKey, Store};
use crate::Result;
use crate::task::Task;
use crate::text::without_password;

const LONGEST_URL: usize = 2048;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sampled {
    /// With no password.
    pub url: String,
    pub label: String,
    /// The priority of its queue.
    pub level: u8,
    /// How many tasks it stands for.
    pub weight: u64,
    /// Grows from one task to the next.
    pub place: u64,
}

impl Sampled {
    pub(crate) fn new(task: &Task, level: u8, weight: u64, place: u64) -> Self {
        let url = without_password(&task.url).chars().take(LONGEST_URL).collect();
        Self { url, label: task.label.clone(), level, weight, place }
    }

    pub(crate) fn to_json(&self) -> String {
        json!((&self.url, &self.label, self.level, self.weight, self.place)).to_string()
    }
}

impl Store {
    /// Those that have not ended, and that no worker is running.
    pub(crate) async fn sample(&self) -> Result<Vec<Sampled>> {
        let (mut cursor, mut all) = ("0".to_owned(), Vec::new());
        loop {
            let some: Vec<String>;
            (cursor, some) = self.run(script!("ledger", "sample"; runs_when_full), &cursor).await?;
            all.extend(some.iter().filter_map(|task| serde_json::from_str::<Sampled>(task).ok()));
            if cursor == "0" {
                return Ok(all);
            }
        }
    }

    pub(crate) async fn replace_sample(&self, tasks: &[(LedgerKey, Sampled)]) -> Result<()> {
        let fields: Vec<_> = tasks.iter().map(|(key, task)| (key, task.to_json())).collect();
        self.run(script!("replace_sample"; runs_when_full), fields).await
    }

    /// True for the first to ask since the crawl came to this `state`.
    pub(crate) async fn is_first_to_look(&self, state: &str) -> Result<bool> {
        self.run(script!("first_to_look"; runs_when_full), state).await
    }
}
