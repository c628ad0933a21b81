//! What `leveret queue drop` has taken out of a run. Redis holds the rules, and each worker applies them.

use std::fmt;

use regex::Regex;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::settings::values;
use crate::task::host_of;
use crate::text::{excerpt, readable};

/// A task must fit every part that is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
pub struct Choice {
    /// Only URLs in which this regular expression is found
    #[arg(long = "match", value_name = "REGEX", value_parser = values::regex)]
    #[serde(rename = "match")]
    pub matches: Option<String>,
    /// Only this host
    #[arg(long, value_parser = values::host)]
    pub host: Option<String>,
    /// Only tasks with this label
    #[arg(long)]
    pub label: Option<String>,
}

/// A choice that is ready for use.
pub struct Chooser {
    pub choice: Choice,
    regex: Option<Regex>,
}

impl Choice {
    pub fn compile(&self) -> Result<Chooser, regex::Error> {
        Ok(Chooser { choice: self.clone(), regex: self.matches.as_deref().map(Regex::new).transpose()? })
    }
}

impl Chooser {
    /// The expression is tried on the URL as it is sent, and as a person reads it.
    pub fn takes(&self, url: &Url, label: &str) -> bool {
        let is_found = |regex: &Regex| regex.is_match(url.as_str()) || regex.is_match(&readable(url.as_str()));
        self.choice.host.as_ref().is_none_or(|host| host == host_of(url))
            && self.choice.label.as_ref().is_none_or(|wanted| wanted == label)
            && self.regex.as_ref().is_none_or(is_found)
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [("match", &self.matches), ("host", &self.host), ("label", &self.label)];
        let option = |(name, value): &(&str, &Option<String>)| Some(format!("--{name} '{}'", excerpt(value.as_ref()?)));
        f.write_str(&parts.iter().filter_map(option).collect::<Vec<_>>().join(" "))
    }
}
