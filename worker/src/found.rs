//! A task that a page gave: a link that a rule chose, or whatever the user's parser asked for.

use leveret_common::task::Task;
use url::Url;

use crate::page::Link;

pub(crate) struct Found {
    pub url: Url,
    /// Its `url` may be empty, and is filled in if the link is new.
    pub task: Task,
}

impl From<Link> for Found {
    fn from(Link { url, priority, label }: Link) -> Self {
        Self { url, task: Task { priority: (priority > 0).then_some(priority), label, ..Task::default() } }
    }
}
