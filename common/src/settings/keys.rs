//! Makes options keys of the settings file, and `LEVERET_*` variables.
//!
//! A key becomes its option's default, so the flag beats the environment, and that beats the file.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::{Arg, ArgAction, Command};
use toml::{Spanned, Value};

use super::SettingsFile;

/// The keys that hold tables, which their owners read.
const TABLES: [&str; 6] = ["hosts", "follow", "extract", "render", "namespaces", "schedule"];

/// One command's filters and consents. As settings they would silently act on every later command.
const TYPED_ONLY: [&str; 24] = [
    "all",
    "allow_empty",
    "allow_unfinished",
    "change_rules",
    "check",
    "dry_run",
    "empty",
    "from",
    "host",
    "label",
    "limit",
    "match",
    "outcome",
    "reason",
    "rule",
    "run",
    "select",
    "since",
    "undo",
    "until",
    "url",
    "watch",
    "xpath",
    "yes",
];

impl SettingsFile {
    /// A sentence for each key that is not obeyed.
    pub fn ignored_keys(&self) -> Vec<String> {
        let keys = self.read::<BTreeMap<Spanned<String>, Value>>().unwrap_or_default().into_keys();
        let say = |key: Spanned<String>| {
            let flag = key.get_ref().replace('_', "-");
            self.error_at(
                key.span(),
                format!("`{key}` is no setting, and is ignored; give --{flag} to the command that it is for"),
            )
            .to_string()
        };
        keys.filter(|key| TYPED_ONLY.contains(&key.get_ref().as_str())).map(say).collect()
    }

    /// Gives the options of `command` and of its subcommands their defaults from this file, and their variables.
    pub fn apply(&self, command: Command) -> Result<Command> {
        let mut options = BTreeMap::new();
        collect(&command, &mut options);
        self.check_keys(&[], &options.keys().map(String::as_str).chain(TABLES).collect::<Vec<_>>())?;
        let mut defaults = BTreeMap::new();
        for (key, value) in self.read::<BTreeMap<Spanned<String>, Value>>()? {
            let name = key.get_ref();
            if let Some(stray) = stray_option(&value, &options).filter(|_| TABLES.contains(&name.as_str())) {
                let message = format!("`{stray}` stands inside a `{name}` table; move it above the first table");
                return Err(self.error_at(key.span(), message));
            }
            match (options.get(name), texts(&value)) {
                _ if TYPED_ONLY.contains(&name.as_str()) => {}
                (Some(option), Some(texts)) => {
                    let checked = check(option, texts);
                    let texts = checked.map_err(|cause| self.error_at(key.span(), format!("`{name}`: {cause}")))?;
                    defaults.insert(name.clone(), texts);
                }
                _ if TABLES.contains(&name.as_str()) => {}
                _ => return Err(self.error_at(key.span(), format!("`{name}` takes a value or a list, not a table"))),
            }
        }

        Ok(with_defaults(command, &defaults))
    }
}

/// The keys that the file and the variables may set.
pub fn keys_of(command: &Command) -> Vec<String> {
    let mut options = BTreeMap::new();
    collect(command, &mut options);
    options.into_keys().filter(|key| !TYPED_ONLY.contains(&key.as_str())).collect()
}

/// A line that is added at the end of the file belongs to the last table. No table has a key with `_` of an option's.
fn stray_option<'a>(tables: &'a Value, options: &BTreeMap<String, Arg>) -> Option<&'a String> {
    tables
        .as_array()?
        .iter()
        .filter_map(Value::as_table)
        .flat_map(|table| table.keys())
        .find(|key| key.contains('_') && options.contains_key(*key))
}

fn key_of(option: &Arg) -> Option<String> {
    option.get_long().map(|long| long.replace('-', "_"))
}

fn collect(command: &Command, options: &mut BTreeMap<String, Arg>) {
    options.extend(command.get_arguments().filter_map(|option| Some((key_of(option)?, option.clone()))));
    command.get_subcommands().for_each(|command| collect(command, options));
}

/// The value as it would be typed, or `None` for a table.
fn texts(value: &Value) -> Option<Vec<String>> {
    match value {
        Value::Table(_) => None,
        Value::Array(values) => values.iter().map(texts).collect::<Option<Vec<_>>>().map(|texts| texts.concat()),
        Value::String(text) => Some(vec![text.clone()]),
        other => Some(vec![other.to_string()]),
    }
}

/// Parses the value now, so that an error can name its line.
fn check(option: &Arg, mut texts: Vec<String>) -> Result<Vec<String>, String> {
    if option.is_require_equals_set() {
        texts = vec![texts.join(",")];
    }
    if texts.len() != 1 && !matches!(option.get_action(), ArgAction::Append) {
        return Err("expected one value, not a list".to_owned());
    }
    let parser = if is_flag(option) { clap::value_parser!(bool) } else { option.get_value_parser().clone() };
    let alone = Arg::new("value").long("value").value_parser(parser).value_delimiter(option.get_value_delimiter());
    for text in &texts {
        let parsed = Command::new("").arg(alone.clone()).try_get_matches_from(["", &format!("--value={text}")]);
        parsed.map_err(|error| match (std::error::Error::source(&error), option.get_possible_values()) {
            (Some(cause), _) => cause.to_string(),
            _ if is_flag(option) => "expected true or false".to_owned(),
            (_, choices) if choices.is_empty() => "expected a value that is not empty".to_owned(),
            (_, choices) => {
                format!("expected one of {}", choices.iter().map(|one| one.get_name()).collect::<Vec<_>>().join(", "))
            }
        })?;
    }
    Ok(texts)
}

fn is_flag(option: &Arg) -> bool {
    matches!(option.get_action(), ArgAction::SetTrue)
}

/// Lets the command line say `--flag=false` to a flag that is on elsewhere.
pub fn switchable(option: Arg) -> Arg {
    if !is_flag(&option) {
        return option;
    }
    option
        .action(ArgAction::Set)
        .num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
        .default_value("false")
        .required(false)
}

fn with_defaults(command: Command, defaults: &BTreeMap<String, Vec<String>>) -> Command {
    // These keys are for exports and for a crawl's results, which must not be overwritten.
    let foreign: &[&str] = match command.get_name() {
        "changes" => &["to", "format"],
        "replay" => &["output"],
        _ => &[],
    };
    command.mut_subcommands(|command| with_defaults(command, defaults)).mut_args(|mut option| {
        let Some(key) =
            key_of(&option).filter(|key| !foreign.contains(&key.as_str()) && !TYPED_ONLY.contains(&key.as_str()))
        else {
            return option;
        };
        let variable = format!("LEVERET_{}", key.to_uppercase());
        if defaults.contains_key(&key) || std::env::var_os(&variable).is_some() {
            option = switchable(option);
        }
        if option.get_env().is_none() {
            option = option.env(variable).hide_env(true);
        }
        match defaults.get(&key) {
            // The file may hold passwords, which `--help` must not print.
            Some(texts) => option.default_values(texts).hide_default_value(true),
            None => option,
        }
    })
}
