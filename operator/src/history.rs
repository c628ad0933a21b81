//! `leveret history`: what has happened to one URL.

use anyhow::{Context, Result};
use leveret_common::Crawl;
use leveret_common::fingerprint::Fingerprint;
use leveret_common::store::{FailedAttempt, HISTORY_DAYS, Standing, TaskState};
use leveret_common::task::Task;
use leveret_common::text::{printable, readable, without_password};
use serde::Serialize;

use crate::show::{Format, table};

#[derive(Serialize)]
pub(crate) struct History {
    url: String,
    id: Fingerprint,
    /// In the current run.
    #[serde(flatten)]
    standing: Standing,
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
        let standing = crawl.store.standings(&[id.into()]).await?.pop().context("Redis gave no answer")?;
        Ok(Self { url: without_password(&url).into_owned(), id, standing, attempts: crawl.store.history(id).await? })
    }
}

pub async fn history(crawl: &Crawl, url: &str, format: Format) -> Result<()> {
    let history = History::of(crawl, url).await?;
    format.show(&history, || {
        let Standing { state, reason, fetched_as, .. } = &history.standing;
        let redirect = fetched_as
            .as_ref()
            .map(|url| format!("was fetched in this run as {}, which redirects to it", readable(url)));
        let state = match state {
            TaskState::Skipped if reason.as_deref() == Some("dropped") => {
                "was skipped in this run, for `leveret queue drop`"
            }
            TaskState::Skipped if reason.as_deref() == Some("duplicate") => {
                "was skipped in this run, because it leads to a page that another task has"
            }
            TaskState::Skipped if reason.as_deref() == Some("login") => {
                "was skipped in this run, as the login's own page or a logout link"
            }
            TaskState::Skipped => "was skipped in this run, because robots.txt disallows it",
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
        format!(
            "{} {}.\n{attempts}",
            printable(&readable(&history.url)),
            printable(redirect.as_deref().unwrap_or(state))
        )
    })
}
