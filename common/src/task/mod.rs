//! The task: what a user writes, and the stamp that Leveret adds to carry it through the queues.

mod parse;
mod run;
mod stamp;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use url::Url;

pub use crate::render::{Render, route_of};
pub use crate::request_options::{Jar, RequestOptions};
pub use parse::{TaskError, parse_url};
pub use run::{Run, Runs};
pub use stamp::{Hop, RobotsHop, Stamp, Ticket, Token};

use crate::fingerprint::Fingerprint;

/// The version of a task that this build writes, and the newest that it reads.
pub const TASK_FORMAT: u32 = 3;
pub const MAX_PRIORITY: u8 = 10;
/// The labels of the `data:` tasks that make a spider give its start requests, and those for entries of its Redis key.
pub const START_LABEL: &str = "_start";
pub const FEED_LABEL: &str = "_feed";

/// In the `meta` of a spider's task, its callbacks and the like, which no export shows.
pub const REQUEST_KEY: &str = "_request";
/// Common servers refuse request lines that are longer.
pub const MAX_URL_BYTES: usize = 8 * 1024;
/// A worker holds hundreds of tasks at a time, and the broker holds millions.
pub const MAX_TASK_BYTES: usize = 256 * 1024;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    /// As the user gave it.
    pub url: String,
    /// `None` leaves the choice to whoever enqueues the task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub priority: Option<u8>,
    /// In upper case. `None` is GET.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub body: String,
    /// Kept as text, so that key order and large numbers come back untouched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meta: Option<Box<RawValue>>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub label: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub force: bool,
    /// `None` leaves it to the host's table and to `--render`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub render: Option<Render>,
    #[serde(default, skip_serializing_if = "RequestOptions::is_empty")]
    pub options: RequestOptions,
    /// Absent until the task enters a crawl, and in tasks from other AMQP clients.
    #[serde(default, rename = "leveret", skip_serializing_if = "Option::is_none")]
    pub stamp: Option<Stamp>,
}

impl Task {
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), ..Self::default() }
    }

    pub fn method(&self) -> &str {
        self.method.as_deref().unwrap_or("GET")
    }

    pub fn content_type(&self) -> Option<&str> {
        self.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type")).map(|(_, value)| value.as_str())
    }

    /// `url` is this task's URL, parsed.
    pub fn fingerprint(&self, url: &Url, ignored: &[String]) -> Fingerprint {
        let id = Fingerprint::of(self.method(), url, &self.body, ignored);
        let route = route_of(url).filter(|_| self.render.is_some_and(Render::is_on));
        route
            .into_iter()
            .chain(self.options.key.as_deref())
            .fold(id, |id, more| Fingerprint::digest(&[&id.0, more.as_bytes()]))
    }

    pub fn stamped(self, stamp: Stamp) -> Self {
        Self { stamp: Some(Stamp { v: TASK_FORMAT, ..stamp }), ..self }
    }

    /// It stands for no page. The parser answers it with seeds.
    pub fn gives_seeds(&self) -> bool {
        self.url.starts_with("data:") && [START_LABEL, FEED_LABEL].contains(&&*self.label)
    }

    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a task has only string keys")
    }
}

/// The name that a host's limits apply to. It is empty for a `data:` URL.
pub fn host_of(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_end_matches('.')
}

/// Scheme, host and port, which is what a robots.txt binds and a connection serves.
pub fn origin_of(url: &Url) -> String {
    [url.scheme(), "://", &url[url::Position::BeforeHost..url::Position::BeforePath]].concat()
}

/// Whether `url` is on the origin of `home`, or on that origin's upgrade to https.
pub fn is_at(home: &Url, url: &Url) -> bool {
    let is_upgraded = url.scheme() == "https" && url.port().is_none();
    host_of(home) == host_of(url) && home.port() == url.port() && (home.scheme() == url.scheme() || is_upgraded)
}

/// As in a browser, a password in a page's URL holds for its whole origin. A user's name alone is a mistyped mail
/// address, and would make every page of the site a new one.
pub fn inherit_user(url: &mut Url, page: &Url) {
    if url.password().is_none()
        && (page.password().is_some() || !url.username().is_empty() || !page.username().is_empty())
    {
        let (user, password) =
            if page.origin() == url.origin() { (page.username(), page.password()) } else { ("", None) };
        let _ = url.set_username(user).and(url.set_password(password));
    }
}
