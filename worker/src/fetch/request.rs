//! One request, and the hooks that see it go out and its answer come back.

use futures_util::future::BoxFuture;
use leveret_common::Result;
use leveret_common::task::Task;
use reqwest::header::HeaderMap;

use super::{Response, Target};

pub(crate) struct Request<'a> {
    pub task: &'a Task,
    pub target: &'a Target,
    pub purpose: Purpose,
    /// The hooks fill these in.
    pub headers: HeaderMap,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Page,
    Robots,
    /// To see whether the host still answers a URL that it has answered before.
    Check,
}

/// Sees every request, those after a redirect and for robots.txt too, in the order in which the hooks were added.
pub(crate) trait Hook: Send + Sync {
    fn before(&self, _request: &mut Request) {}

    /// Gets the response as it was sent. The task waits for the work that this returns, and holds no slot meanwhile.
    fn after<'a>(&'a self, _request: &'a Request, _response: &'a Response) -> Option<BoxFuture<'a, Result<()>>> {
        None
    }
}
