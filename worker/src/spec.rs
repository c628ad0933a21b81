//! The one description of a crawl: all that decides which requests it makes, and what a page gives.
//!
//! Joining a fleet, resuming a run and a recrawl's "unchanged" each compare this. What belongs to a machine, such as
//! concurrency, paths, commands and secrets, is in `options`.

use std::collections::BTreeMap;

use clap::{Args, FromArgMatches, ValueEnum, value_parser};
use leveret_common::fingerprint::Fingerprint;
use leveret_common::task::MAX_PRIORITY;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// Larger priorities first
    Priority,
    /// As found: breadth first
    Fifo,
    /// The latest generation of links first: depth first
    Lifo,
}

impl Order {
    /// The queue that a task belongs in. Higher ones are taken first.
    pub fn level(self, priority: Option<u8>, depth: u32) -> u8 {
        match self {
            Self::Priority => priority.unwrap_or(0),
            Self::Fifo => 0,
            Self::Lifo => depth.min(MAX_PRIORITY.into()) as u8,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Save {
    Body,
    Text,
    Markdown,
    Article,
    Structured,
    Links,
    Headers,
    Screenshot,
    None,
}

/// A field with `#[arg(skip)]` is filled in from the settings file, or from an option that other commands share.
#[derive(Clone, Debug, PartialEq, Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Spec {
    /// What a record holds besides its items [default: body, or none with extract rules]
    #[arg(long, value_delimiter = ',', value_name = "PART")]
    pub(crate) save: Vec<Save>,
    /// Follow links on the seed's host; follow rules imply it
    #[arg(long)]
    pub(crate) follow: bool,
    /// Follow no links from pages this many links away from a seed
    #[arg(long, value_name = "N")]
    pub(crate) max_depth: Option<u32>,
    /// Follow at most this many links of one page
    #[arg(long, default_value_t = 10_000, value_name = "N")]
    pub(crate) max_links: usize,
    /// Follow links that a page or a header marks as nofollow
    #[arg(long)]
    pub(crate) ignore_nofollow: bool,
    /// Follow links that look like a trap: very long ones, and those whose path or query repeats itself
    #[arg(long)]
    pub(crate) ignore_traps: bool,
    /// Skip a linked page whose rel=canonical names a page that the crawl has
    #[arg(long)]
    pub(crate) canonical: bool,
    /// The most redirects of one task
    #[arg(long, default_value_t = 10, value_name = "N", value_parser = value_parser!(u32).range(..=100))]
    pub(crate) max_redirects: u32,
    /// Do not fetch or obey robots.txt
    #[arg(long)]
    pub(crate) ignore_robots: bool,
    /// Follow links to at most this many pages of one host in a run
    #[arg(long, value_name = "PAGES")]
    pub(crate) host_budget: Option<u64>,
    /// The order of the crawl
    #[arg(long, default_value = "priority")]
    pub order: Order,

    /// The follow, extract and render rules, without the file's comments and layout.
    #[arg(skip)]
    pub(crate) rules: Value,
    /// A digest of what names the user's parser.
    #[arg(skip)]
    pub(crate) parser: Option<Fingerprint>,
    /// A Scrapy spider's name and arguments.
    #[arg(skip)]
    pub spider: Option<String>,
    #[arg(skip)]
    pub(crate) ignore_param: Vec<String>,
    /// Whether bodies are stored as files, wherever that is.
    #[arg(skip)]
    pub(crate) files: bool,
    #[arg(skip)]
    pub(crate) cookie_jar: bool,
    /// A digest of each header that is set for all hosts or for one, apart from credentials.
    #[arg(skip)]
    pub(crate) header: BTreeMap<String, Fingerprint>,
}

impl Default for Spec {
    fn default() -> Self {
        let unset = Self::augment_args(clap::Command::new("")).get_matches_from([""]);
        Self::from_arg_matches(&unset).expect("each option has a default")
    }
}

/// A digest of each part of a `Spec` that is not at its default, under the name that a user knows it by. Redis holds
/// the fleet's, and so holds no rule or command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parts {
    parts: BTreeMap<String, String>,
    /// It was read from a ledger of format 1 with only some parts, and shows of those only whether they were set.
    #[serde(skip)]
    is_partial: bool,
}

pub(crate) const RULES: &str = "follow and extract rules";
const SPIDER: &str = "spider";

fn digest(text: &str) -> String {
    Fingerprint::digest(&[text.as_bytes()]).to_string()
}

impl Spec {
    pub(crate) fn parts(&self) -> Parts {
        let (Value::Object(own), usual) = (json!(self), json!(Self::default())) else { unreachable!("it is a struct") };
        // `--follow` is a rule.
        let set = own.into_iter().filter(|(key, value)| *value != usual[key] && key != "follow");
        let part = |(key, value): (String, Value)| {
            let name = match key.as_str() {
                "rules" => RULES.to_owned(),
                "parser" => "--exec".to_owned(),
                "header" => "--header or --user-agent".to_owned(),
                SPIDER => key,
                _ => format!("--{}", key.replace('_', "-")),
            };
            (name, digest(&value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
        };
        Parts { parts: set.map(part).collect(), is_partial: false }
    }
}

/// The parts that a partial list has, each with the text that stood for its default. The last three were left out then.
const PARTIAL: [(&str, &str); 9] = [
    (RULES, r#"false {"follow":[],"extract":[]}"#),
    ("--exec", "None false"),
    ("--max-depth", "None"),
    ("--order", "Priority"),
    ("--host-budget", "None"),
    ("--ignore-param", ""),
    ("--ignore-nofollow", "-"),
    ("--ignore-traps", "-"),
    ("--canonical", "-"),
];

impl Parts {
    pub(crate) fn from_json(json: &str) -> Self {
        serde_json::from_str(json).unwrap_or_else(|_| {
            let mut parts: BTreeMap<String, String> = serde_json::from_str(json).unwrap_or_default();
            parts.retain(|name, own| !PARTIAL.iter().any(|(known, usual)| known == name && digest(usual) == *own));
            Self { parts, is_partial: true }
        })
    }

    pub(crate) fn to_json(&self) -> String {
        json!(self).to_string()
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.parts.contains_key(name)
    }

    /// The names of the parts in which these differ from the `fleet`'s.
    pub(crate) fn differences<'a>(&'a self, fleet: &'a Self) -> Vec<&'a str> {
        let differs = |name: &&str| match fleet.is_partial && *name != SPIDER {
            true => PARTIAL.iter().any(|(known, _)| known == name) && self.has(name) != fleet.has(name),
            false => self.parts.get(*name) != fleet.parts.get(*name),
        };
        let mut names: Vec<&str> =
            self.parts.keys().chain(fleet.parts.keys()).map(String::as_str).filter(differs).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// `fleet` is as Redis keeps it.
    pub fn has_other_spider(&self, fleet: &str) -> bool {
        self.differences(&Self::from_json(fleet)).contains(&SPIDER)
    }
}
