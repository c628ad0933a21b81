//! Applies the extract rules to a page.

use std::sync::Arc;

use dom_query::NodeRef;
use leveret_common::record::{Failure, Item, Reason};
use leveret_common::text::excerpt;
use serde_json::Value;

use super::budget::Budget;
use super::media::Media;
use super::number::{self, NumberError};
use super::select::{Hit, select};
use super::source::Source;
use super::{Parsed, json_ld, table, text};
use crate::rules::{ExtractRule, Field, Kind, Query, Rules};

/// What the fields of one item are looked up in.
#[derive(Clone, Copy)]
enum Scope<'s> {
    Page,
    Element(NodeRef<'s>),
    Json(&'s Value),
}

/// Fills in `items`, `fields`, `signs` and `warnings`.
pub(super) fn run(source: &Source, rules: &Rules, parsed: &mut Parsed) -> Option<Failure> {
    let page = source.page;
    // A rule for every page is not meant for the images and PDFs that a crawl also meets.
    let is_meant = |rule: &ExtractRule| source.media != Media::Binary || rule.on.is_some() || !rule.matches.is_empty();
    let budget = Budget::new(page.limits.extracted_bytes());
    let mut extractor = Extractor { source, parsed, budget, warned: Vec::new(), failure: None };
    for rule in rules.extract.iter().filter(|rule| rule.applies(page.url, page.label) && is_meant(rule)) {
        extractor.apply(rule);
    }
    if extractor.budget.is_spent() {
        let detail = format!(
            "the rules take over {} MiB from this page; narrow their selectors, or raise --memory-budget",
            page.limits.extracted_bytes() >> 20
        );
        return Some(Failure::new(Reason::TooLarge, detail));
    }
    extractor.failure
}

struct Extractor<'s, 'a, 'p> {
    source: &'s Source<'a>,
    parsed: &'s mut Parsed<'p>,
    budget: Budget,
    /// Each field warns once a page, however many items it has.
    warned: Vec<(Arc<str>, usize)>,
    failure: Option<Failure>,
}

impl<'s> Extractor<'s, '_, '_> {
    fn apply(&mut self, rule: &'s ExtractRule) {
        let scopes = self.scopes(rule);
        let mut empty = vec![0; rule.fields.len()];
        if let Some(field) = rule.fields.iter().find(|field| field.required && scopes.is_empty()) {
            self.miss(field, "`each` matches nothing");
        }
        if scopes.is_empty() {
            let signs = &mut self.parsed.signs;
            return signs.extend(signs.is_empty().then_some("page:no_match"));
        }
        for (scope, position) in scopes.iter().zip(1..) {
            let mut item = Item::new();
            for (field, empty) in rule.fields.iter().zip(&mut empty) {
                let value = self.value(field, *scope);
                if self.budget.spend(field.name.len()).is_none() || !self.source.deadline.allows() {
                    return;
                }
                if value.is_null() || value.as_array().is_some_and(|list| list.iter().all(Value::is_null)) {
                    *empty += 1;
                    if field.required {
                        self.miss(field, &format!("it is empty in item {position} of {}", scopes.len()));
                    }
                }
                item.insert(field.name.to_string(), value);
            }
            self.parsed.items.push(item);
        }
        let tried = scopes.len() as u64;
        self.parsed
            .fields
            .extend(rule.fields.iter().zip(empty).map(|(field, empty)| (field.name.clone(), tried, empty)));
    }

    fn scopes(&self, rule: &'s ExtractRule) -> Vec<Scope<'s>> {
        match &rule.each {
            None => vec![Scope::Page],
            Some(Query::Css(css)) => {
                let hits = self.source.dom().into_iter().flat_map(|root| select(css, root, &self.source.deadline));
                hits.map(|(Hit::Element(node) | Hit::Value(node, _))| Scope::Element(node)).collect()
            }
            Some(Query::Json(path)) => {
                self.source.json().into_iter().flat_map(|json| path.members(json)).map(Scope::Json).collect()
            }
        }
    }

    fn miss(&mut self, field: &Field, why: &str) {
        let advice = match self.warned.iter().find(|(name, _)| *name == field.name) {
            Some((_, index)) => self.parsed.warnings[*index].as_str(),
            None => "the site may have changed or sent a block page; check with `leveret try`",
        };
        let failure =
            || Failure::new(Reason::MissingField, format!("`{}` is required, but {why}: {advice}", field.name));
        self.failure.get_or_insert_with(failure);
    }

    fn value(&mut self, field: &'s Field, scope: Scope<'s>) -> Value {
        let mut values = Vec::new();
        let is_done = |values: &[Value], budget: &Budget| budget.is_spent() || !field.all && !values.is_empty();
        match &field.query {
            Query::Css(css) => {
                let root = if let Scope::Element(element) = scope { Some(element) } else { self.source.dom() };
                let deadline = &self.source.deadline;
                for hit in root.into_iter().flat_map(|root| select(css, root, deadline)) {
                    self.read_hit(field, hit, &mut values);
                    if is_done(&values, &self.budget) {
                        break;
                    }
                }
            }
            Query::Json(path) => {
                let roots = match (&field.json_ld, scope) {
                    (Some(kind), _) => json_ld::of_type(self.source.json_ld(), kind),
                    (None, Scope::Json(value)) => vec![value],
                    (None, _) => self.source.json().into_iter().collect(),
                };
                // In JSON-LD any property may be one value or a list, and a column should not change its type.
                let keeps_lists = field.is_verbatim() && !field.all && field.json_ld.is_none();
                let find = |root| if keeps_lists { path.find(root) } else { path.members(root) };
                for value in roots.into_iter().flat_map(find) {
                    self.read_json(field, value, &mut values);
                    if is_done(&values, &self.budget) {
                        break;
                    }
                }
            }
        }
        if field.all { Value::Array(values) } else { values.into_iter().next().unwrap_or_default() }
    }

    fn read_hit(&mut self, field: &Field, hit: Hit, values: &mut Vec<Value>) {
        let text = match (hit, field.kind) {
            (Hit::Value(_, text), _) => text,
            (Hit::Element(node), Some(Kind::Table)) => {
                values.extend(table::read(node, &mut self.budget).filter(|rows| !rows.is_empty()).map(Value::from));
                return;
            }
            (Hit::Element(node), Some(Kind::Html)) => node.try_html().unwrap_or_default().to_string(),
            (Hit::Element(node), Some(Kind::Url)) => {
                node.attr("href").or_else(|| node.attr("src")).map_or_else(|| text::of_element(node), String::from)
            }
            (Hit::Element(node), _) => text::of_element(node),
        };
        self.read_text(field, &text, values);
    }

    fn read_json(&mut self, field: &Field, value: &Value, values: &mut Vec<Value>) {
        match value {
            Value::Null => {}
            Value::String(text) if text.trim().is_empty() => {}
            Value::Number(_) if field.kind == Some(Kind::Number) && field.regex.is_none() => values.push(value.clone()),
            _ if field.is_verbatim() => {
                values.extend(self.budget.spend(value.to_string().len()).map(|()| value.clone()))
            }
            Value::String(text) => self.read_text(field, text, values),
            Value::Number(_) | Value::Bool(_) => self.read_text(field, &value.to_string(), values),
            Value::Array(_) | Value::Object(_) => {}
        }
    }

    fn read_text(&mut self, field: &Field, text: &str, values: &mut Vec<Value>) {
        if self.budget.spend(text.len()).is_none() {
            return;
        }
        let text = if field.kind == Some(Kind::Html) { text.to_owned() } else { text::collapse(text) };
        let Some(regex) = &field.regex else { return values.extend(self.convert(field, &text)) };
        for captures in regex.captures_iter(&text) {
            let group = captures.iter().skip(usize::from(captures.len() > 1)).flatten().next();
            values.extend(group.and_then(|group| self.convert(field, group.as_str())));
            if self.budget.spend(0).is_none() || !field.all && !values.is_empty() {
                break;
            }
        }
    }

    /// `None` is no value, and the search goes on. `Null` holds the place of a number that cannot be trusted, so
    /// that a later one is not taken for it.
    fn convert(&mut self, field: &Field, text: &str) -> Option<Value> {
        let text = Some(text.trim()).filter(|text| !text.is_empty())?;
        match field.kind {
            Some(Kind::Url) => {
                let url = self.source.resolve(text)?;
                self.budget.spend(url.as_str().len()).map(|()| String::from(url).into())
            }
            Some(Kind::Number) => match number::parse(text, field.decimal) {
                Ok(number) => Some(number.into()),
                Err(NumberError::Absent) => None,
                Err(NumberError::Ambiguous) => {
                    Some(self.warn(field, text, r#"is ambiguous; set `decimal = "."` or `decimal = ","` on the field"#))
                }
                Err(NumberError::Malformed) => Some(self.warn(
                    field,
                    text,
                    "is not a number; check the field's `decimal`, or narrow it with `regex`",
                )),
            },
            _ => Some(text.into()),
        }
    }

    fn warn(&mut self, field: &Field, text: &str, problem: &str) -> Value {
        if !self.warned.iter().any(|(name, _)| *name == field.name) {
            self.warned.push((field.name.clone(), self.parsed.warnings.len()));
            self.parsed.warnings.push(format!("field `{}`: \"{}\" {problem}", field.name, excerpt(text)));
        }
        Value::Null
    }
}
