//! A task's `options`: how its request differs from what the crawl's settings say.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RequestOptions {
    /// In seconds, in place of `--timeout`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    /// With `false`, neither a redirect nor a refresh is followed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redirects: Option<bool>,
    /// Tasks for the same request are duplicates only if they have the same key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jar: Option<Jar>,
    /// The cookies of its `Cookie` header join the jar.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keep_cookies: bool,
}

/// Which cookie jar a request uses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Jar {
    /// The crawl's, or none.
    Shared(bool),
    /// One of its own, which tasks with the same name share.
    Named(String),
}

impl RequestOptions {
    /// An `options` with any other key is the user's own.
    pub(crate) const KEYS: [&str; 6] = ["timeout", "retries", "redirects", "key", "jar", "keep_cookies"];

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Up to format 2, a spider's task held these in its `meta`. `id` stands in for a key, which it did not keep.
    pub(crate) fn from_meta(meta: &str, id: impl ToString) -> Option<Self> {
        let request = serde_json::from_str::<serde_json::Value>(meta).ok()?.get_mut("_request")?.take();
        let named = request["jar"].as_str().map(|name| Jar::Named(name.to_owned()));
        request["not_followed"].is_array().then(|| Self {
            timeout: request["timeout"].as_f64(),
            retries: request["retries"].as_u64().map(|retries| retries as u32),
            redirects: Some(false),
            key: (request["is_unfiltered"] == true).then(|| id.to_string()),
            jar: (request["no_jar"] == true).then_some(Jar::Shared(false)).or(named),
            keep_cookies: request["keeps_cookies"] == true,
        })
    }
}
