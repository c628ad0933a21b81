//! Reads `leveret.toml`, and points errors at its lines.

use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use crate::text::{excerpt, nearest};

/// The settings file's text. With no file it is empty, and every section reads as its default.
#[derive(Clone, Debug, Default)]
pub struct SettingsFile {
    path: PathBuf,
    text: String,
}

impl SettingsFile {
    pub fn load(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).with_context(|| {
            format!("cannot read the settings file {}; it must exist and be saved as UTF-8", path.display())
        })?;
        Ok(Self::from_text(path, text))
    }

    pub fn from_text(path: impl Into<PathBuf>, text: impl Into<String>) -> Self {
        Self { path: path.into(), text: text.into() }
    }

    /// Only the lines that say which crawl is meant, for a command that must work while the rest is broken.
    pub fn whereabouts(&self) -> Self {
        let top =
            self.text.trim_start_matches('\u{feff}').lines().take_while(|line| !line.trim_start().starts_with('['));
        let is_kept = |line: &str| {
            let key = line.split('=').next().unwrap_or_default().trim().trim_matches(['"', '\'']).replace('-', "_");
            ["name", "amqp_url", "redis_url", "services_ca", "services_cert", "services_key", "settle_time"]
                .contains(&key.as_str())
        };
        Self::from_text(
            &self.path,
            top.map(|line| if is_kept(line) { format!("{line}\n") } else { "\n".into() }).collect::<String>(),
        )
    }

    /// Empty when there is no file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads the whole file as `T`, which names only the top-level keys that its owner cares for.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| self.toml_error(&error))
    }

    /// An error that names the line where `span` starts. It never quotes the line, which may hold a password.
    pub fn error_at(&self, span: Range<usize>, message: impl Display) -> anyhow::Error {
        let line = self.text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1;
        anyhow!("{}:{line}: {message}", self.path.display())
    }

    /// Refuses any key but `known` in the tables at `path`, and suggests the nearest. In the path, `*` stands for
    /// any key, and an array stands for each of its tables: `["extract", "fields", "*"]`.
    pub fn check_keys(&self, path: &[&str], known: &[&str]) -> Result<()> {
        let document = DeTable::parse(&self.text).map_err(|error| self.toml_error(&error))?;
        self.check_value(&DeValue::Table(document.into_inner()), path, known)
    }

    fn check_value(&self, value: &DeValue, path: &[&str], known: &[&str]) -> Result<()> {
        match (value, path) {
            (DeValue::Array(tables), _) => {
                tables.iter().try_for_each(|table| self.check_value(table.get_ref(), path, known))
            }
            (DeValue::Table(table), [step, rest @ ..]) => table
                .iter()
                .filter(|(key, _)| *step == "*" || key.get_ref() == step)
                .try_for_each(|(_, inner)| self.check_value(inner.get_ref(), rest, known)),
            (DeValue::Table(table), []) => match table.keys().find(|key| !known.contains(&key.get_ref().as_ref())) {
                Some(key) => {
                    let meant = nearest(key.get_ref(), known.iter().copied()).unwrap_or_default();
                    let message = format!("unknown key `{}`; did you mean `{meant}`?", excerpt(key.get_ref()));
                    Err(self.error_at(key.span(), message))
                }
                None => Ok(()),
            },
            _ => Ok(()),
        }
    }

    fn toml_error(&self, error: &toml::de::Error) -> anyhow::Error {
        // A string of the wrong type is quoted in the message, and may be a password.
        let message = error.message().trim_end();
        let unquoted = message.strip_prefix("invalid type: string ").and_then(|rest| rest.rsplit_once(", expected "));
        let message = unquoted.map_or(message.to_owned(), |(_, expected)| format!("expected {expected}, not a string"));
        let span = error.span().unwrap_or_default();
        let hint = match self.text.get(span.clone()).map(|key| key.trim_matches(['[', ']', ' '])) {
            _ if !message.contains("duplicate") => "",
            Some("follow") => {
                ": `follow = true` cannot stand beside [[follow]] rules, which imply it; remove that line"
            }
            Some("render") => {
                ": `render = …` cannot stand beside [[render]] rules; give it as --render, or in a host's table"
            }
            _ => "",
        };
        self.error_at(span, message + hint)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_key_gets_its_line_and_the_nearest_name() {
        let file = SettingsFile::from_text("leveret.toml", "\u{feff}[hosts.a]\r\nrate = 1\r\n[hosts.b]\r\nrat = 2\r\n");
        let error = file.check_keys(&["hosts", "*"], &["rate", "concurrency"]).unwrap_err();
        assert_eq!(error.to_string(), "leveret.toml:4: unknown key `rat`; did you mean `rate`?");
    }
}
