//! A task that a page gave: a link that a rule chose, or whatever the user's parser asked for.

use leveret_common::task::Task;
use url::Url;

use crate::page::Link;

pub(crate) struct Found {
    pub url: Url,
    /// Its `url` may be empty, and is filled in if the link is new.
    pub task: Task,
}

impl Found {
    /// About what a link takes on its way to the broker, besides its text.
    pub(crate) const BYTES: u64 = 1024;

    pub(crate) fn memory(&self) -> u64 {
        Self::BYTES + 2 * (self.url.as_str().len() + self.task.body.len()) as u64
    }
}

impl From<Link> for Found {
    fn from(Link { url, priority, label }: Link) -> Self {
        Self { url, task: Task { priority: (priority > 0).then_some(priority), label, ..Task::default() } }
    }
}
