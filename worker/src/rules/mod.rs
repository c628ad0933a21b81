//! The `[[follow]]` and `[[extract]]` rules of the settings file, checked and compiled. `page` applies them.

mod css;
mod load;
mod path;
mod setting;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::sync::Arc;

use leveret_common::task::host_of;
use regex::Regex;
use url::Url;

pub(crate) use self::css::{Css, Take};
use self::path::JsonPath;

#[derive(Debug, Default)]
pub(crate) struct Rules {
    /// `--follow` with no rules is one rule with no keys.
    pub follow: Vec<FollowRule>,
    pub extract: Vec<ExtractRule>,
    digest: String,
}

impl Rules {
    pub(crate) fn follows(&self) -> bool {
        !self.follow.is_empty()
    }

    pub(crate) fn extracts(&self) -> bool {
        !self.extract.is_empty()
    }

    /// Whether any rule looks into a page with a selector or a path.
    pub(crate) fn selects(&self) -> bool {
        self.extracts() || self.follow.iter().any(|rule| rule.select.is_some())
    }

    /// The rules as text that is the same whatever the file's comments and layout.
    pub(crate) fn digest(&self) -> String {
        self.digest.clone()
    }

    /// Whether a page on `host` is part of the crawl, and not just somewhere that a redirect led.
    pub(crate) fn covers(&self, host: &str, seed_host: &str) -> bool {
        is_same_site(host, seed_host) || self.follow.iter().any(|rule| rule.names(host))
    }
}

#[derive(Debug)]
pub(crate) enum Query {
    Css(Css),
    Json(JsonPath),
}

#[derive(Debug, Default)]
pub(crate) struct FollowRule {
    pub on: Option<String>,
    pub select: Option<Query>,
    pub priority: u8,
    pub label: String,
    pub ignores_nofollow: bool,
    matches: Vec<Regex>,
    deny: Vec<Regex>,
    domains: Vec<String>,
    position: usize,
}

impl FollowRule {
    pub(crate) fn has_in_scope(&self, url: &Url, seed_host: &str) -> bool {
        if self.domains.is_empty() { is_same_site(host_of(url), seed_host) } else { self.names(host_of(url)) }
    }

    pub(crate) fn admits(&self, url: &Url) -> bool {
        admits(&self.matches, url) && !self.deny.iter().any(|regex| regex.is_match(url.as_str()))
    }

    /// Of the rules that take a link, the highest priority wins, and then the first in the file.
    pub(crate) fn rank(&self) -> impl Ord + use<> {
        (self.priority, Reverse(self.position))
    }

    fn names(&self, host: &str) -> bool {
        let mut prefixes = self.domains.iter().filter_map(|domain| host.strip_suffix(domain.as_str()));
        prefixes.any(|prefix| prefix.is_empty() || prefix.ends_with('.'))
    }
}

#[derive(Debug)]
pub(crate) struct ExtractRule {
    pub on: Option<String>,
    pub matches: Vec<Regex>,
    pub each: Option<Query>,
    /// In the order of the file.
    pub fields: Vec<Field>,
}

impl ExtractRule {
    pub(crate) fn applies(&self, url: &Url, label: &str) -> bool {
        self.on.as_ref().is_none_or(|on| on == label) && admits(&self.matches, url)
    }
}

#[derive(Debug)]
pub(crate) struct Field {
    pub name: Arc<str>,
    pub query: Query,
    /// The `@type` of the JSON-LD objects that the query is a path into.
    pub json_ld: Option<String>,
    pub kind: Option<Kind>,
    pub regex: Option<Regex>,
    pub decimal: Option<char>,
    pub all: bool,
    pub required: bool,
}

impl Field {
    /// Whether a JSON value is kept as it is.
    pub(crate) fn is_verbatim(&self) -> bool {
        self.kind.is_none() && self.regex.is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Text,
    Number,
    Url,
    Html,
    Table,
}

fn admits(patterns: &[Regex], url: &Url) -> bool {
    patterns.is_empty() || patterns.iter().any(|regex| regex.is_match(url.as_str()))
}

fn is_same_site(host: &str, seed_host: &str) -> bool {
    host.strip_prefix("www.").unwrap_or(host) == seed_host.strip_prefix("www.").unwrap_or(seed_host)
}
