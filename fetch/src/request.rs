//! One request, and the hooks that see it with its answer.

use futures_util::future::BoxFuture;
use http::header::{HeaderMap, HeaderValue, IF_MODIFIED_SINCE, IF_NONE_MATCH};
use leveret_common::Result;
use leveret_common::revisit::Validators;
use leveret_common::task::{Run, Task};

use super::{Response, Target};

#[derive(Clone)]
pub struct Request<'a> {
    pub task: &'a Task,
    pub target: &'a Target,
    pub purpose: Purpose,
    pub(crate) headers: HeaderMap,
    /// In place of the task's, which can only be text.
    pub(crate) body: &'a [u8],
    /// One site's page asks this of another site, which must not take it for the logged-in user's wish.
    pub(crate) is_foreign: bool,
    /// The task's run, and when failures had last been cleared for it. A later one gives a refused login another chance.
    pub epoch: (Run, u64),
    /// The session has ended more than once while this task was under way, so the task may be what ends it.
    pub may_log_out: bool,
}

impl Request<'_> {
    /// Asks for the body only if it has changed. Returns whether the server can now answer that it has not.
    pub fn only_if_changed(&mut self, Validators { etag, last_modified, .. }: &Validators) -> bool {
        let conditions = [(IF_NONE_MATCH, etag), (IF_MODIFIED_SINCE, last_modified)];
        let is_plain = self.target.method(self.task) == "GET"
            && !conditions.iter().any(|(name, _)| self.headers.contains_key(name));
        let conditions = conditions
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.as_ref()?.parse::<HeaderValue>().ok()?)));
        let before = self.headers.len();
        self.headers.extend(conditions.filter(|_| is_plain));
        self.headers.len() > before
    }

    pub fn body(&self) -> &[u8] {
        if self.body.is_empty() || self.target.hop.as_get { self.target.body(self.task).as_bytes() } else { self.body }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Page,
    /// What a page asks for while it is rendered.
    Part,
    Robots,
    Sitemap,
    Login,
    /// To see whether the host still answers a URL that it has answered before.
    Check,
}

/// Sees every request, those after a redirect and for robots.txt too, but not a login's.
pub trait Hook: Send + Sync {
    /// Gets the response as it was sent. The task waits for the work that this returns, and holds no slot meanwhile.
    fn after<'a>(&'a self, request: &'a Request, response: &'a Response) -> Option<BoxFuture<'a, Result<()>>>;
}
