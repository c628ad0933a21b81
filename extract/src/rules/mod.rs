//! The `[[follow]]`, `[[extract]]` and `[[render]]` rules of the settings file, checked and compiled.

mod entry;
mod field;
mod load;
mod lookup;
mod render;
mod setting;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use leveret_common::task::{Render, host_of};
use regex::Regex;
use url::Url;

pub use self::field::{DateForm, DateOrder, Field, Kind, Origin};
pub use self::lookup::{Lookup, Query, Within};
pub use self::render::RenderRule;

#[derive(Default)]
pub struct Rules {
    /// `--follow` with no rules is one rule with no keys.
    pub follow: Vec<FollowRule>,
    pub extract: Vec<ExtractRule>,
    pub render: Vec<RenderRule>,
    /// The rules as written, without the file's comments and layout. It is null if there are none.
    pub written: serde_json::Value,
}

impl Rules {
    pub fn follows(&self) -> bool {
        !self.follow.is_empty()
    }

    pub fn extracts(&self) -> bool {
        !self.extract.is_empty()
    }

    pub fn renders(&self) -> bool {
        !self.render.is_empty() || self.follow.iter().any(|rule| rule.render.is_some_and(Render::is_on))
    }

    /// Whether any rule looks into a page with a selector or a path.
    pub fn selects(&self) -> bool {
        self.extracts() || self.follow.iter().any(|rule| !rule.takes_any_link())
    }

    /// Whether a page on `host` is part of the crawl, and not just somewhere that a redirect led.
    pub fn covers(&self, host: &str, seed_host: &str) -> bool {
        is_same_site(host, seed_host) || self.follow.iter().any(|rule| rule.names(host))
    }
}

/// What a follow rule makes of the values that it selects.
#[derive(Default)]
pub enum Leads {
    /// They are links.
    #[default]
    Straight,
    /// Each takes the place of `{}`.
    Template(String),
    /// The same request again, with this parameter set to the first.
    Cursor(String),
    /// The same request again, if there is any, with this parameter counted on.
    Count { param: String, start: i64, step: i64 },
    /// It selects none, but follows the `Link` header of this relation.
    Header(String),
}

#[derive(Default)]
pub struct FollowRule {
    pub on: Option<String>,
    pub each: Option<Lookup>,
    pub select: Option<Lookup>,
    pub leads: Leads,
    /// What joins the link's `meta`.
    pub carry: Vec<Field>,
    pub priority: u8,
    pub label: Option<String>,
    pub render: Option<Render>,
    pub ignores_nofollow: bool,
    matches: Vec<Regex>,
    deny: Vec<Regex>,
    domains: Vec<String>,
    pub position: usize,
}

impl FollowRule {
    /// Such a rule needs no tree.
    pub fn takes_any_link(&self) -> bool {
        self.each.is_none() && self.select.is_none() && self.carry.is_empty() && matches!(self.leads, Leads::Straight)
    }

    pub fn has_in_scope(&self, url: &Url, seed_host: &str) -> bool {
        if self.domains.is_empty() { is_same_site(host_of(url), seed_host) } else { self.names(host_of(url)) }
    }

    pub fn admits(&self, url: &Url) -> bool {
        admits(&self.matches, url) && !self.deny.iter().any(|regex| regex.is_match(url.as_str()))
    }

    /// Of the rules that take a link, the highest priority wins, and then the first in the file.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.priority, Reverse(self.position))
    }

    fn names(&self, host: &str) -> bool {
        let mut prefixes = self.domains.iter().filter_map(|domain| host.strip_suffix(domain.as_str()));
        prefixes.any(|prefix| prefix.is_empty() || prefix.ends_with('.'))
    }
}

pub struct ExtractRule {
    pub name: Option<String>,
    pub on: Option<String>,
    pub matches: Vec<Regex>,
    pub each: Option<Lookup>,
    /// In the order of the file.
    pub fields: Vec<Field>,
}

impl ExtractRule {
    pub fn applies(&self, url: &Url, label: &str) -> bool {
        self.on.as_ref().is_none_or(|on| on == label) && admits(&self.matches, url)
    }
}

fn admits(patterns: &[Regex], url: &Url) -> bool {
    patterns.is_empty() || patterns.iter().any(|regex| regex.is_match(url.as_str()))
}

fn is_same_site(host: &str, seed_host: &str) -> bool {
    host.strip_prefix("www.").unwrap_or(host) == seed_host.strip_prefix("www.").unwrap_or(seed_host)
}
