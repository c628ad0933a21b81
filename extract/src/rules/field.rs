//! One field of an item, or of what a link carries.

use std::sync::Arc;

use anyhow::Result;
use chrono::format::StrftimeItems;
use regex::Regex;
use serde_json::Value;

use super::entry::Key;
use super::lookup::{Lookup, Query, Surroundings};
use super::setting::Setting;

#[rustfmt::skip]
const KEYS: [&str; 17] = [
    "select", "xpath", "json", "jsonld", "page", "meta", "value", "each", "fields",
    "type", "regex", "decimal", "date_order", "format", "all", "required", "default",
];
const KINDS: [(&str, Kind); 8] = [
    ("text", Kind::Text),
    ("number", Kind::Number),
    ("url", Kind::Url),
    ("date", Kind::Date),
    ("bool", Kind::Bool),
    ("html", Kind::Html),
    ("markdown", Kind::Markdown),
    ("table", Kind::Table),
];
const ORDERS: [(&str, DateOrder); 3] = [("dmy", DateOrder::Dmy), ("mdy", DateOrder::Mdy), ("ymd", DateOrder::Ymd)];

pub struct Field {
    pub name: Arc<str>,
    pub origin: Origin,
    pub kind: Option<Kind>,
    pub regex: Option<Regex>,
    pub decimal: Option<char>,
    pub date: DateForm,
    pub all: bool,
    pub required: bool,
    pub default: Option<Value>,
}

pub enum Origin {
    Selected(Lookup),
    /// A key of the task's `meta`.
    Meta(String),
    Constant(Value),
    /// A list of objects; or with no `each`, one.
    Rows {
        each: Option<Lookup>,
        fields: Vec<Field>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Text,
    Number,
    Url,
    Date,
    Bool,
    Html,
    Markdown,
    Table,
}

#[derive(Default)]
pub struct DateForm {
    pub order: Option<DateOrder>,
    /// As for `strftime`.
    pub format: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

impl Field {
    pub(super) fn new(name: &str, origin: Origin) -> Self {
        let (kind, regex, decimal, date, all, required, default) = Default::default();
        Self { name: name.into(), origin, kind, regex, decimal, date, all, required, default }
    }

    /// Whether a JSON value is kept as it is.
    pub fn is_verbatim(&self) -> bool {
        self.kind.is_none() && self.regex.is_none()
    }
}

/// In the order of the file.
pub(super) fn fields(table: &Key, surroundings: Surroundings) -> Result<Vec<Field>> {
    if !matches!(table.node.get_ref(), Setting::Table(_)) {
        return Err(table.error("must be a table, such as `{ name = \"h1\" }`"));
    }
    table.entries().iter().map(|entry| field(entry, surroundings)).collect()
}

fn field(entry: &Key, surroundings: Surroundings) -> Result<Field> {
    entry.check_keys(&KEYS)?;
    let format = |text: &str| match StrftimeItems::new(text).parse() {
        Ok(_) => Ok(text.to_owned()),
        Err(_) => Err("a format such as `%d.%m.%Y %H:%M`".to_owned()),
    };
    let field = Field {
        kind: entry.optional("type", |kind| kind.choice(&KINDS))?,
        regex: entry.optional("regex", Key::regex)?,
        decimal: entry.optional("decimal", Key::decimal)?,
        date: DateForm {
            order: entry.optional("date_order", |order| order.choice(&ORDERS))?,
            format: entry.optional("format", |entry| entry.compiled(format))?,
        },
        all: entry.optional("all", Key::switch)?.unwrap_or(false),
        required: entry.optional("required", Key::switch)?.unwrap_or(false),
        default: entry.optional("default", |default| Ok(default.node.get_ref().to_json()))?,
        ..Field::new(entry.key, origin(entry, surroundings)?)
    };
    conflict(&field).map_or(Ok(field), |problem| Err(entry.error(problem)))
}

fn origin(entry: &Key, surroundings: Surroundings) -> Result<Origin> {
    let kinds = [&["select", "xpath"][..], &["meta"], &["value"], &["each", "fields"]];
    if !matches!(entry.node.get_ref(), Setting::Table(_)) {
        surroundings.short(entry).map(Origin::Selected)
    } else if kinds.iter().filter(|keys| keys.iter().any(|key| entry.has(key))).count() > 1 {
        Err(entry.error("can have only one of `select`, `meta`, `value` and `each` with `fields`"))
    } else if entry.has("each") || entry.has("fields") {
        let each = surroundings.each(entry)?;
        let fields = entry.optional("fields", |table| fields(table, surroundings.inside(each.as_ref())))?;
        let fields = fields.filter(|fields| !fields.is_empty());
        Ok(Origin::Rows {
            fields: fields.ok_or_else(|| entry.error("has no fields; add `fields = { name = \"h2\" }`"))?,
            each,
        })
    } else {
        let constant = entry.optional("value", |value| Ok(Origin::Constant(value.node.get_ref().to_json())))?;
        let found = constant.or(entry.optional("meta", Key::string)?.map(Origin::Meta));
        let found = found.or(surroundings.lookup(entry)?.map(Origin::Selected));
        found.ok_or_else(|| entry.error("needs `select`: a CSS selector, an XPath or a `$.json.path`"))
    }
}

fn conflict(field: &Field) -> Option<&'static str> {
    let takes_elements = matches!(&field.origin, Origin::Selected(lookup) if lookup.takes_elements());
    // JSON often holds markup in a string.
    let is_json = matches!(&field.origin, Origin::Meta(_) | Origin::Selected(Lookup { query: Query::Json(_), .. }));
    Some(match (field.kind, &field.origin) {
        (_, Origin::Rows { .. } | Origin::Constant(_)) if !field.is_verbatim() => {
            "takes no `type` or `regex`; remove that"
        }
        (Some(Kind::Markdown), _) if is_json => return None,
        (Some(Kind::Html | Kind::Markdown | Kind::Table), _) if !takes_elements => {
            "needs an element for its type; select one, with no `::text`, `::attr()`, `text()` or `@` at the end"
        }
        (Some(Kind::Table), _) if field.regex.is_some() => "is a table, which `regex` cannot apply to; remove it",
        (kind, _) if field.decimal.is_some() && kind != Some(Kind::Number) => {
            "has `decimal`, so it needs `type = \"number\"`"
        }
        (kind, _) if (field.date.order.is_some() || field.date.format.is_some()) && kind != Some(Kind::Date) => {
            "has `date_order` or `format`, so it needs `type = \"date\"`"
        }
        _ if field.required && field.default.is_some() => {
            "has a `default`, so it is never missing; remove that or `required`"
        }
        _ => return None,
    })
}
