//! Reads the rules from the settings file, and refuses those that could never work.

use anyhow::Result;
use leveret_common::settings::SettingsFile;
use leveret_common::task::MAX_PRIORITY;
use leveret_common::text::{excerpt, nearest};
use regex::Regex;
use serde::Deserialize;
use serde_json::json;
use toml::Spanned;
use url::Host;

use super::setting::Setting;
use super::{Css, ExtractRule, Field, FollowRule, JsonPath, Kind, Query, Rules};

const FOLLOW_KEYS: [&str; 8] = ["select", "match", "deny", "domains", "priority", "label", "on", "nofollow"];
const EXTRACT_KEYS: [&str; 4] = ["on", "match", "each", "fields"];
const FIELD_KEYS: [&str; 7] = ["select", "jsonld", "type", "regex", "decimal", "all", "required"];
const KINDS: [(&str, Kind); 5] =
    [("text", Kind::Text), ("number", Kind::Number), ("url", Kind::Url), ("html", Kind::Html), ("table", Kind::Table)];

#[derive(Deserialize)]
struct Sections {
    follow: Option<Spanned<Setting>>,
    extract: Option<Spanned<Setting>>,
}

impl Rules {
    /// `follow` is the `--follow` option, which matters only where the file has no follow rules.
    pub(crate) fn load(file: &SettingsFile, follow: bool) -> Result<Self> {
        file.check_keys(&["follow"], &FOLLOW_KEYS)?;
        file.check_keys(&["extract"], &EXTRACT_KEYS)?;
        file.check_keys(&["extract", "fields", "*"], &FIELD_KEYS)?;
        let sections: Sections = file.read()?;
        let is_switch = |node: &Spanned<Setting>| node.get_ref().scalar().is_some_and(|value| value.is_boolean());
        let follow_section = sections.follow.filter(|node| !is_switch(node));
        let follows = tables(file, "follow", follow_section.as_ref())?;
        let extracts = tables(file, "extract", sections.extract.as_ref())?;

        let canonical = |rules: &[Entry]| rules.iter().map(|rule| rule.node.get_ref().canonical()).collect::<Vec<_>>();
        let mut follow_digest = canonical(&follows);
        let mut follow_rules = follows.iter().enumerate().map(follow_rule).collect::<Result<Vec<_>>>()?;
        if follow && follow_rules.is_empty() {
            follow_rules.push(FollowRule::default());
            follow_digest.push(json!({}));
        }
        Ok(Self {
            follow: follow_rules,
            extract: extracts.iter().map(extract_rule).collect::<Result<_>>()?,
            digest: json!({ "follow": follow_digest, "extract": canonical(&extracts) }).to_string(),
        })
    }
}

fn tables<'f>(file: &'f SettingsFile, key: &'f str, node: Option<&'f Spanned<Setting>>) -> Result<Vec<Entry<'f>>> {
    let Some(node) = node else { return Ok(Vec::new()) };
    match node.get_ref() {
        Setting::List(rules) if rules.iter().all(|rule| matches!(rule.get_ref(), Setting::Table(_))) => {
            Ok(rules.iter().map(|node| Entry { file, key, node }).collect())
        }
        _ => Err(Entry { file, key, node }.error(&format!("must be a list of rules; start each with `[[{key}]]`"))),
    }
}

fn follow_rule((position, rule): (usize, &Entry)) -> Result<FollowRule> {
    Ok(FollowRule {
        on: rule.optional("on", Entry::string)?,
        select: rule.optional("select", Entry::query)?,
        priority: rule.optional("priority", Entry::priority)?.unwrap_or(0),
        label: rule.optional("label", Entry::string)?.unwrap_or_default(),
        matches: rule.list("match", Entry::regex)?,
        deny: rule.list("deny", Entry::regex)?,
        domains: rule.list("domains", Entry::domain)?,
        ignores_nofollow: rule.optional("nofollow", Entry::switch)? == Some(false),
        position,
    })
}

fn extract_rule(rule: &Entry) -> Result<ExtractRule> {
    let each = rule.optional("each", |each| match each.query()? {
        Query::Css(css) if !css.takes_elements() => {
            Err(each.error("picks elements; remove its `::text` or `::attr()`"))
        }
        query => Ok(query),
    })?;
    let fields = match rule.node.get_ref().get("fields").map(Spanned::get_ref) {
        Some(Setting::Table(fields)) if !fields.is_empty() => fields,
        _ => return Err(rule.error("has no fields; add `[extract.fields]` and a line such as `name = \"h1\"`")),
    };
    let fields = fields.iter().map(|(key, node)| field(&Entry { file: rule.file, key, node }, each.as_ref()));
    let fields = fields.collect::<Result<_>>()?;
    Ok(ExtractRule {
        on: rule.optional("on", Entry::string)?,
        matches: rule.list("match", Entry::regex)?,
        each,
        fields,
    })
}

fn field(entry: &Entry, each: Option<&Query>) -> Result<Field> {
    let json_ld = entry.optional("jsonld", Entry::string)?;
    let query = match (entry.node.get_ref(), entry.optional("select", Entry::query)?) {
        (_, Some(query)) => query,
        (Setting::Table(_), None) if json_ld.is_some() => Query::Json(JsonPath::default()),
        (Setting::Table(_), None) => return Err(entry.error("needs `select`: a CSS selector or a `$.json.path`")),
        _ => entry.query()?,
    };
    let field = Field {
        name: entry.key.into(),
        query,
        json_ld,
        kind: entry.optional("type", Entry::kind)?,
        regex: entry.optional("regex", Entry::regex)?,
        decimal: entry.optional("decimal", Entry::decimal)?,
        all: entry.optional("all", Entry::switch)?.unwrap_or(false),
        required: entry.optional("required", Entry::switch)?.unwrap_or(false),
    };
    conflict(&field, each).map_or(Ok(()), |problem| Err(entry.error(problem)))?;
    Ok(field)
}

fn conflict(field: &Field, each: Option<&Query>) -> Option<&'static str> {
    let takes_elements = matches!(&field.query, Query::Css(css) if css.takes_elements());
    Some(match (&field.query, field.kind, each) {
        (Query::Css(_), ..) if field.json_ld.is_some() => {
            "has `jsonld`, so its `select` must be a path such as `$.name`"
        }
        (Query::Css(_), _, Some(Query::Json(_))) => "must be a path such as `$.name`, because `each` is one",
        (Query::Json(_), _, Some(Query::Css(_))) if field.json_ld.is_none() => "must be CSS, because `each` is",
        (_, Some(Kind::Html | Kind::Table), _) if !takes_elements => {
            "needs an element for its type; use CSS with no `::text` or `::attr()`"
        }
        (_, Some(Kind::Table), _) if field.regex.is_some() => "is a table, which `regex` cannot apply to; remove it",
        (_, kind, _) if field.decimal.is_some() && kind != Some(Kind::Number) => {
            "has `decimal`, so it needs `type = \"number\"`"
        }
        _ => return None,
    })
}

/// A key and its value, which can word an error about itself.
#[derive(Clone, Copy)]
struct Entry<'f> {
    file: &'f SettingsFile,
    key: &'f str,
    node: &'f Spanned<Setting>,
}

impl<'f> Entry<'f> {
    fn error(&self, problem: &str) -> anyhow::Error {
        self.file.error_at(self.node.span(), format!("`{}` {problem}", excerpt(self.key)))
    }

    fn optional<T>(&self, key: &'f str, read: impl Fn(&Self) -> Result<T>) -> Result<Option<T>> {
        self.node.get_ref().get(key).map(|node| read(&Self { key, node, ..*self })).transpose()
    }

    /// One value, or a list of them.
    fn list<T>(&self, key: &'f str, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        let values = self.optional(key, |entry| match entry.node.get_ref() {
            Setting::List(list) => list.iter().map(|node| read(&Self { node, ..*entry })).collect(),
            _ => Ok(vec![read(entry)?]),
        });
        Ok(values?.unwrap_or_default())
    }

    fn string(&self) -> Result<String> {
        let text = self.node.get_ref().scalar().and_then(|value| value.as_str());
        text.map(str::to_owned).ok_or_else(|| self.error("must be a string, in quotes"))
    }

    fn switch(&self) -> Result<bool> {
        self.node
            .get_ref()
            .scalar()
            .and_then(|value| value.as_bool())
            .ok_or_else(|| self.error("must be true or false"))
    }

    fn priority(&self) -> Result<u8> {
        let priority = self.node.get_ref().scalar().and_then(|value| u8::try_from(value.as_u64()?).ok());
        let error = || self.error(&format!("must be a whole number from 0 to {MAX_PRIORITY}"));
        priority.filter(|priority| *priority <= MAX_PRIORITY).ok_or_else(error)
    }

    fn query(&self) -> Result<Query> {
        let text = self.string()?;
        let (query, expected) = match text.trim_start().chars().next() {
            Some('$') => (JsonPath::parse(&text).map(Query::Json), "a JSON path such as `$.items[*].name`"),
            Some('/') => (None, "CSS; for XPath, use a parser of your own with --exec"),
            _ => (Css::parse(&text).map(Query::Css), "a CSS selector such as `h1`, `h1::text` or `a::attr(href)`"),
        };
        query.ok_or_else(|| self.error(&format!("is \"{}\", which is not {expected}", excerpt(&text))))
    }

    fn regex(&self) -> Result<Regex> {
        Regex::new(&self.string()?).map_err(|error| {
            // The library draws the pattern over several lines, and ends with the cause.
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            self.error(&format!("is not a regular expression: {cause}; put `\\` before a sign that stands for itself"))
        })
    }

    fn domain(&self) -> Result<String> {
        let text = self.string()?;
        let name = text.trim_start_matches("*.").trim_matches('.');
        let host = Host::parse(name).ok().filter(|_| !name.contains('*'));
        let error =
            || format!("has \"{}\"; give a name such as `shop.example`, with no scheme or port", excerpt(&text));
        host.map(|host| host.to_string()).ok_or_else(|| self.error(&error()))
    }

    fn kind(&self) -> Result<Kind> {
        let text = self.string()?;
        KINDS.iter().find(|(name, _)| *name == text).map(|(_, kind)| *kind).ok_or_else(|| {
            let names = KINDS.map(|(name, _)| name);
            let meant = nearest(&text, names).unwrap_or_default();
            self.error(&format!("must be one of {}; did you mean `{meant}`?", names.join(", ")))
        })
    }

    fn decimal(&self) -> Result<char> {
        let mark = self.string()?.parse().ok().filter(|mark| matches!(mark, '.' | ','));
        mark.ok_or_else(|| self.error("must be \".\" or \",\""))
    }
}
