//! How a crawl stood when its private services stopped. Nothing can change until they start again, so this answers
//! `status` and `failed list` meanwhile.

use anyhow::{Result, ensure};
use leveret_common::Crawl;
use leveret_common::dead_letters::{self, Action, DeadLetter, Filter};
use leveret_common::task::Run;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::failed::{FailedCommand, list};
use crate::show::Format;
use crate::status::Status;

/// To go through more would hold up the end of every command.
const MOST_LETTERS: u64 = 10_000;

#[derive(Serialize, Deserialize)]
pub struct AtRest {
    status: Value,
    status_text: String,
    runs: [Run; 2],
    letters: Option<Vec<DeadLetter>>,
}

impl AtRest {
    pub async fn take(crawl: &Crawl) -> Result<Self> {
        let survey = crawl.store.survey().await?;
        ensure!(survey.workers.is_empty() && survey.producers == 0, "a process is listed that has yet to run out");
        let letters = match crawl.broker.depths().await?.failed.messages {
            0..=MOST_LETTERS => Some(dead_letters::review(crawl, &Filter::default(), Action::Look).await?),
            _ => None,
        };
        let status = Status::take(crawl).await?;
        ensure!(status.state != "settling", "time alone will change the state");
        Ok(Self { status: serde_json::to_value(&status)?, status_text: status.text(), runs: status.runs, letters })
    }

    pub fn status(&self, format: Format) -> Result<()> {
        format.show(&self.status, || self.status_text.clone())
    }

    /// `None` if the command needs the services.
    pub fn failed(self, command: &FailedCommand, format: Format) -> Option<Result<()>> {
        let (FailedCommand::List { filter, limit }, Some(mut letters)) = (command, self.letters) else { return None };
        letters.retain(|letter| filter.matches(letter, self.runs));
        Some(list(&letters, filter, *limit, format))
    }
}
