//! A task that a page gave: a link that a rule chose, or whatever the user's parser asked for.

use leveret_common::task::Task;
use url::Url;

use leveret_extract::page::{Link, Repeat};

pub(crate) struct Found {
    pub url: Url,
    /// Its `url` may be empty, and is filled in if the link is new.
    pub task: Task,
}

impl Found {
    /// About what a link with so much text takes on its way to the broker.
    pub(crate) fn memory_for(text_bytes: usize) -> u64 {
        1024 + 3 * text_bytes as u64
    }

    pub(crate) fn memory(&self) -> u64 {
        let meta = self.task.meta.as_ref().map_or(0, |meta| meta.get().len());
        Self::memory_for(self.url.as_str().len() + self.task.body.len() + meta)
    }

    /// `page` is the task whose page has the link.
    pub(crate) fn of_link(Link { url, priority, label, meta, repeat, render }: Link, page: &Task) -> Self {
        let mut task = Task { priority: (priority > 0).then_some(priority), label, meta, render, ..Task::default() };
        // The headers may hold a key, which is for the site that they were meant for.
        if repeat != Repeat::Nothing && Url::parse(&page.url).is_ok_and(|own| own.origin() == url.origin()) {
            task.headers = page.headers.clone();
            if let Repeat::Request(body) = repeat {
                (task.method, task.body) = (page.method.clone(), body);
            }
        }
        Self { url, task }
    }
}
