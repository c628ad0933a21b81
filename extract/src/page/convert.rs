//! Turns what a selector matched into values of a field's type.

use leveret_common::text::excerpt;
use leveret_markup::text::{collapse, trim_lines};
use leveret_markup::{Hit, Node, Tree};
use serde_json::Value;

use super::budget::Budget;
use super::date::{self, DateError};
use super::finder::Match;
use super::number::{self, NumberError};
use super::source::Source;
use super::table;
use crate::rules::{Field, Kind};

/// Why a text gave no value.
pub(super) struct Problem {
    pub words: String,
    /// A null holds its place, so that a later value is not taken for it. Otherwise the search goes on.
    pub is_warning: bool,
}

pub(super) struct Converter<'c> {
    field: &'c Field,
    source: &'c Source<'c>,
    budget: &'c mut Budget,
    pub values: Vec<Value>,
    pub matches: u64,
    /// The first warning, or else the first of any kind.
    pub problem: Option<Problem>,
}

impl<'c> Converter<'c> {
    pub(super) fn new(field: &'c Field, source: &'c Source<'c>, budget: &'c mut Budget) -> Self {
        Self { field, source, budget, values: Vec::new(), matches: 0, problem: None }
    }

    /// Whether the field wants more.
    pub(super) fn take(&mut self, found: Match) -> bool {
        self.matches += 1;
        match found {
            Match::Markup(Hit::Element(element)) => self.element(element),
            Match::Markup(Hit::Text(node, text)) => self.text(&text, node.is_preformatted()),
            Match::Markup(Hit::Value(value)) => self.json(&value),
            Match::Json(value) => self.json(value),
        }
        self.wants_more() && self.source.effort.spend(8)
    }

    fn wants_more(&self) -> bool {
        !self.budget.is_spent() && (self.field.all || self.values.is_empty())
    }

    fn element(&mut self, element: Node) {
        let first_of = |names: &[&str]| names.iter().find_map(|name| element.attribute(name)).map(str::to_owned);
        let own = match self.field.kind {
            Some(Kind::Url) => first_of(&["href", "src"]),
            Some(Kind::Date) => first_of(&["datetime", "content"]),
            Some(Kind::Bool) if element.is("input") => {
                match element.attribute("type").map(str::to_ascii_lowercase).as_deref() {
                    Some("checkbox" | "radio") => Some(element.attribute("checked").is_some().to_string()),
                    _ => first_of(&["value"]),
                }
            }
            _ => None,
        };
        if own.is_none() && !self.source.effort.spend(4 * element.descendants().len()) {
            return;
        }
        let text = match self.field.kind {
            Some(Kind::Table) => {
                let rows = table::read(element, self.budget).filter(|rows| !rows.is_empty());
                return self.values.extend(rows.map(Value::from));
            }
            Some(Kind::Html) => element.markup(self.budget.left()),
            // A feed holds its HTML as text.
            Some(Kind::Markdown) if self.source.is_xml() && element.descendants().len() == 1 => {
                self.markdown_of(element.string())
            }
            Some(Kind::Markdown) => self.source.markdown(element, self.budget.left()),
            _ => own.unwrap_or_else(|| element.text()),
        };
        self.text(&text, element.is_preformatted());
    }

    fn markdown_of(&self, html: &str) -> String {
        self.source.effort.spend(64 + html.len());
        self.source.markdown(
            Tree::html(html, self.source.page.limits.tree_bytes().min(1000 * html.len() + 65536)).root(),
            self.budget.left(),
        )
    }

    fn json(&mut self, value: &Value) {
        match (value, self.field.kind) {
            (Value::Null, _) => {}
            (Value::String(text), _) if text.trim().is_empty() => {}
            (Value::Number(_), Some(Kind::Number)) if self.field.regex.is_none() => self.values.push(value.clone()),
            _ if self.field.is_verbatim() => self.values.extend(self.budget.copy(value)),
            (Value::String(html), Some(Kind::Markdown)) => self.text(&self.markdown_of(html), false),
            (Value::String(text), _) => self.text(text, false),
            (Value::Number(_) | Value::Bool(_), _) => self.text(&value.to_string(), false),
            (Value::Array(_) | Value::Object(_), _) => {
                self.note("", false, "is a list or an object, which `type` and `regex` cannot apply to");
            }
        }
    }

    fn text(&mut self, text: &str, is_preformatted: bool) {
        let Field { kind, regex, .. } = self.field;
        if self.budget.spend(text.len()).is_none() || !self.source.effort.spend_bytes(text.len()) {
            return;
        }
        if is_preformatted && regex.is_none() && matches!(kind, None | Some(Kind::Text)) {
            return self.values.extend(Some(trim_lines(text)).filter(|lines| !lines.is_empty()).map(Value::from));
        }
        let text = if matches!(kind, Some(Kind::Html | Kind::Markdown)) { text.to_owned() } else { collapse(text) };
        let Some(regex) = regex else { return self.convert(&text) };
        let before = self.values.len();
        for captures in regex.captures_iter(&text) {
            let group = captures.iter().skip(usize::from(captures.len() > 1)).flatten().next();
            self.convert(group.map_or("", |group| group.as_str()));
            if self.budget.spend(0).is_none() || !self.wants_more() {
                break;
            }
        }
        if self.values.len() == before && !text.is_empty() {
            self.note(&text, false, "does not match `regex`");
        }
    }

    fn convert(&mut self, text: &str) {
        let (text, field) = (text.trim(), self.field);
        let value = match field.kind {
            _ if text.is_empty() => return,
            Some(Kind::Url) => match self.source.resolve(text) {
                Some(url) => Ok(self.budget.spend(url.as_str().len()).map(|()| String::from(url)).into()),
                None => Err((false, "is not a URL")),
            },
            Some(Kind::Number) => number::parse(text, field.decimal).map(Value::from).map_err(|error| match error {
                NumberError::Absent => (false, "has no number"),
                NumberError::Ambiguous => {
                    (true, r#"is ambiguous; set `decimal = "."` or `decimal = ","` on the field"#)
                }
                NumberError::Malformed => {
                    (true, "is not a number; check the field's `decimal`, or narrow it with `regex`")
                }
            }),
            Some(Kind::Date) => date::parse(text, &field.date).map(Value::from).map_err(|error| match error {
                DateError::Absent => (false, "has no date with a year; set `format` on the field"),
                DateError::Ambiguous => {
                    (true, r#"is ambiguous; set `date_order` to "dmy", "mdy" or "ymd" on the field"#)
                }
                DateError::Malformed => (true, "is not a date; check the field's `date_order` or `format`"),
            }),
            Some(Kind::Bool) => match text.to_lowercase().as_str() {
                "true" | "yes" | "y" | "on" | "1" => Ok(true.into()),
                "false" | "no" | "n" | "off" | "0" => Ok(false.into()),
                _ => Err((true, r#"is not true, false, yes, no, on, off, 1 or 0; ask with `xpath = "boolean(…)"`"#)),
            },
            _ => Ok(text.into()),
        };
        match value {
            Ok(value) => self.values.push(value),
            Err((is_warning, problem)) => {
                self.values.extend(is_warning.then_some(Value::Null));
                self.note(text, is_warning, problem);
            }
        }
    }

    fn note(&mut self, text: &str, is_warning: bool, problem: &str) {
        if self.problem.as_ref().is_none_or(|known| is_warning && !known.is_warning) {
            let subject = if text.is_empty() { "it".to_owned() } else { format!("\"{}\"", excerpt(text)) };
            self.problem = Some(Problem { words: format!("{subject} {problem}"), is_warning });
        }
    }
}
