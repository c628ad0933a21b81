//! The options that a run was crawled with, kept in the folder where that was, so that a bare `crawl` can resume it.
//!
//! They are never put into Redis or RabbitMQ: whoever could write there could then choose `--exec` or `--allow-private`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};

use leveret_common::task::Run;
use leveret_common::text::printable;
use serde::{Deserialize, Serialize};
use tracing::warn;

/// Options by their keys in the settings file, with their values as they were typed.
pub(crate) type Typed = BTreeMap<String, Vec<String>>;

/// Options that say where the crawl is, or that are meant for one command alone.
const PASSING: [&str; 14] = [
    "amqp_url",
    "redis_url",
    "name",
    "json",
    "log_format",
    "log_level",
    "threads",
    "max_requests",
    "idle_timeout",
    "until_done",
    "change_rules",
    "recrawl",
    "due",
    "full",
];
/// Any other header may hold a secret.
const HARMLESS_HEADERS: [&str; 3] = ["accept", "accept-language", "cache-control"];

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Remembered {
    pub run: Run,
    pub options: Typed,
    /// Options that were given, and are not kept because they may hold a secret.
    pub withheld: BTreeSet<String>,
}

fn path(name: Option<&str>) -> PathBuf {
    name.map_or(".leveret-run.json".to_owned(), |name| format!(".leveret-run.{name}.json")).into()
}

fn may_be_secret(key: &str, value: &str) -> bool {
    let header = || value.split(':').next().unwrap_or_default().trim().to_ascii_lowercase();
    key == "proxy" && value.contains('@') || key == "header" && !HARMLESS_HEADERS.contains(&header().as_str())
}

impl Remembered {
    /// What is worth keeping of the options that were `typed`. Those `of_seeds` are not.
    pub(crate) fn of(typed: &Typed, of_seeds: &[String]) -> Self {
        let lasting =
            typed.clone().into_iter().filter(|(key, _)| !PASSING.contains(&key.as_str()) && !of_seeds.contains(key));
        let (secret, options): (Typed, Typed) =
            lasting.partition(|(key, values)| values.iter().any(|value| may_be_secret(key, value)));
        Self { run: Run::default(), options, withheld: secret.into_keys().collect() }
    }

    pub(crate) fn load(name: Option<&str>) -> Result<Option<Self>> {
        let damaged = || format!("cannot read {}; delete it, and give the run's options again", path(name).display());
        match std::fs::read_to_string(path(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            json => serde_json::from_str(&json.with_context(damaged)?).with_context(damaged),
        }
    }

    /// Only its owner can read the file. A crawl works without it, so a failure is only a warning.
    pub(crate) fn save(&self, name: Option<&str>, run: Run) {
        let save = || -> Result<()> {
            let mut draft = tempfile::Builder::new().prefix(".leveret-run-").tempfile_in(".")?;
            draft.write_all(&serde_json::to_vec_pretty(&Self { run, ..self.clone() })?)?;
            draft.as_file().sync_all()?;
            Ok(draft.persist(path(name)).map(drop)?)
        };
        if let Err(error) = save() {
            warn!(
                "cannot keep this run's options in {} ({error}); to resume it, give them again",
                path(name).display()
            );
        }
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.options.contains_key(key) || self.withheld.contains(key)
    }

    /// These, with the `earlier` options wherever these say nothing.
    pub(crate) fn over(mut self, earlier: &Self) -> Self {
        let kept: Vec<_> = earlier.options.clone().into_iter().filter(|(key, _)| !self.has(key)).collect();
        self.options.extend(kept);
        self
    }

    /// As a command line, without what `given` replaces.
    pub(crate) fn shown(&self, given: &Self) -> String {
        let options = self.options.iter().filter(|(key, _)| !given.has(key));
        let typed = options.flat_map(|(key, values)| {
            values.iter().map(|value| match (key.replace('_', "-"), value.as_str()) {
                (name, "true") => format!("--{name}"),
                (name, value) => format!("--{name}={}", printable(value)),
            })
        });
        typed.collect::<Vec<_>>().join(" ")
    }
}
