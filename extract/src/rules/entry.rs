//! Reads one value of a rule as the type that it should have.

use anyhow::Result;
use leveret_common::settings::SettingsFile;
use leveret_common::task::{MAX_PRIORITY, Render};
use leveret_common::text::{excerpt, nearest, printable};
use regex::Regex;
use serde_json::Value;
use toml::Spanned;
use url::Host;

use super::setting::Setting;

/// A key and its value, which can word an error about itself.
#[derive(Clone, Copy)]
pub(super) struct Key<'f> {
    pub file: &'f SettingsFile,
    pub key: &'f str,
    pub node: &'f Spanned<Setting>,
}

impl<'f> Key<'f> {
    pub(super) fn error(&self, problem: &str) -> anyhow::Error {
        self.file.error_at(self.node.span(), format!("`{}` {problem}", excerpt(self.key)))
    }

    /// Empty unless it is a table.
    pub(super) fn entries(&self) -> Vec<Self> {
        let Setting::Table(entries) = self.node.get_ref() else { return Vec::new() };
        entries.iter().map(|(key, node)| Self { key, node, ..*self }).collect()
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.node.get_ref().get(key).is_some()
    }

    pub(super) fn check_keys(&self, known: &[&str]) -> Result<()> {
        let Some(odd) = self.entries().into_iter().find(|entry| !known.contains(&entry.key)) else { return Ok(()) };
        let meant = nearest(odd.key, known.iter().copied()).unwrap_or_default();
        Err(self.file.error_at(odd.node.span(), format!("unknown key `{}`; did you mean `{meant}`?", excerpt(odd.key))))
    }

    pub(super) fn optional<T>(&self, key: &'f str, read: impl Fn(&Self) -> Result<T>) -> Result<Option<T>> {
        self.node.get_ref().get(key).map(|node| read(&Self { key, node, ..*self })).transpose()
    }

    /// One value, or a list of them.
    pub(super) fn list<T>(&self, key: &'f str, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        let values = self.optional(key, |entry| match entry.node.get_ref() {
            Setting::List(list) => list.iter().map(|node| read(&Self { node, ..*entry })).collect(),
            _ => Ok(vec![read(entry)?]),
        });
        Ok(values?.unwrap_or_default())
    }

    pub(super) fn string(&self) -> Result<String> {
        let text = self.node.get_ref().scalar().and_then(|value| value.as_str());
        text.map(str::to_owned).ok_or_else(|| self.error("must be a string, in quotes"))
    }

    pub(super) fn switch(&self) -> Result<bool> {
        self.node
            .get_ref()
            .scalar()
            .and_then(|value| value.as_bool())
            .ok_or_else(|| self.error("must be true or false"))
    }

    pub(super) fn render(&self) -> Result<Render> {
        self.node.get_ref().scalar().and_then(Render::of).ok_or_else(|| self.error(Render::EXPECTED))
    }

    pub(super) fn priority(&self) -> Result<u8> {
        let priority = self.node.get_ref().scalar().and_then(|value| u8::try_from(value.as_u64()?).ok());
        let error = || self.error(&format!("must be a whole number from 0 to {MAX_PRIORITY}"));
        priority.filter(|priority| *priority <= MAX_PRIORITY).ok_or_else(error)
    }

    pub(super) fn whole_number(&self) -> Result<i64> {
        self.node.get_ref().scalar().and_then(Value::as_i64).ok_or_else(|| self.error("must be a whole number"))
    }

    /// `parse` words its error to follow "which is not".
    pub(super) fn compiled<T>(&self, parse: impl Fn(&str) -> Result<T, String>) -> Result<T> {
        let text = self.string()?;
        parse(&text).map_err(|expected| {
            self.error(&format!("is \"{}\", which is not {}", excerpt(&text), printable(&expected)))
        })
    }

    pub(super) fn regex(&self) -> Result<Regex> {
        Regex::new(&self.string()?).map_err(|error| {
            // The library draws the pattern over several lines, and ends with the cause.
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            self.error(&format!("is not a regular expression: {cause}; put `\\` before a sign that stands for itself"))
        })
    }

    pub(super) fn domain(&self) -> Result<String> {
        let text = self.string()?;
        let name = text.trim_start_matches("*.").trim_matches('.');
        let host = Host::parse(name).ok().filter(|_| !name.contains('*'));
        let error =
            || format!("has \"{}\"; give a name such as `shop.example`, with no scheme or port", excerpt(&text));
        host.map(|host| host.to_string()).ok_or_else(|| self.error(&error()))
    }

    pub(super) fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let text = self.string()?;
        choices.iter().find(|(name, _)| *name == text).map(|(_, choice)| *choice).ok_or_else(|| {
            let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
            let meant = nearest(&text, names.iter().copied()).unwrap_or_default();
            self.error(&format!("must be one of {}; did you mean `{meant}`?", names.join(", ")))
        })
    }

    pub(super) fn decimal(&self) -> Result<char> {
        let mark = self.string()?.parse().ok().filter(|mark| matches!(mark, '.' | ','));
        mark.ok_or_else(|| self.error("must be \".\" or \",\""))
    }
}
