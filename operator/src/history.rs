//! `leveret history`: what has happened to one URL.

use anyhow::Result;
use leveret_common::Crawl;
use leveret_common::fingerprint::Fingerprint;
use leveret_common::store::{FailedAttempt, HISTORY_DAYS, TaskState};
use leveret_common::task::Task;
use leveret_common::text::printable;
use serde::Serialize;

use crate::show::{Format, table};

#[derive(Serialize)]
pub(crate) struct History {
    url: String,
    id: Fingerprint,
    /// In the current run.
    state: TaskState,
    /// Those that failed, the oldest first.
    attempts: Vec<FailedAttempt>,
}

impl History {
    /// `text` is a URL, or a task in JSON for one with a method or a body.
    pub(crate) async fn of(crawl: &Crawl, text: &str) -> Result<Self> {
        let (task, url) = Task::typed(text)?;
        Self::by_id(crawl, crawl.fingerprint(&task, &url), task.url).await
    }

    pub(crate) async fn by_id(crawl: &Crawl, id: Fingerprint, url: String) -> Result<Self> {
        Ok(Self { url, id, state: crawl.store.task_state(id.into()).await?, attempts: crawl.store.history(id).await? })
    }
}

pub async fn history(crawl: &Crawl, url: &str, format: Format) -> Result<()> {
    let history = History::of(crawl, url).await?;
    format.show(&history, || {
        let state = match history.state {
            TaskState::Unknown => "is unknown in this run",
            TaskState::Queued => "is queued",
            TaskState::InFlight => "is in flight",
            TaskState::Done => "is done in this run; `leveret forget` lets it be fetched again",
            TaskState::Missing => "left its queue without being done; `leveret enqueue` adds it again",
            TaskState::Failed => "has failed in this run; `leveret failed retry --url` tries it again",
        };
        let rows = history.attempts.iter().map(|one| {
            [
                one.at.to_rfc3339_opts(chrono::SecondsFormat::Secs, true),
                one.attempt.to_string(),
                one.reason.clone(),
                one.detail.clone(),
            ]
        });
        let attempts = match history.attempts.is_empty() {
            true => format!("No attempt has failed in the last {HISTORY_DAYS} days."),
            false => table(["failed at", ">attempt", "reason", "detail"], rows),
        };
        format!("{} {state}.\n{attempts}", printable(&history.url))
    })
}
