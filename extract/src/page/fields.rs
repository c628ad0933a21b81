//! Gives fields their values, and knows why one has none.

use std::sync::Arc;

use leveret_common::record::{Failure, Item, Reason};
use leveret_common::text::counted;
use serde_json::Value;

use super::budget::Budget;
use super::convert::{Converter, Problem};
use super::finder::{Finder, Match, Scope};
use crate::rules::{Field, Lookup, Origin, Query, Within};

pub(super) struct Fields<'s, 'f> {
    pub finder: &'f Finder<'s>,
    pub budget: Budget,
    /// Each field warns once a page, however many items it has.
    pub warnings: Vec<(Arc<str>, String)>,
    /// Why fields are empty, the first time that each is. `None` if nobody asks.
    pub explanations: Option<Vec<(String, String)>>,
    /// The names of the fields whose rows are being read.
    around: Vec<&'s str>,
    failure: Option<Failure>,
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(|list| list.iter().all(Value::is_null))
}

impl<'s, 'f> Fields<'s, 'f> {
    pub(super) fn new(finder: &'f Finder<'s>, explains: bool) -> Self {
        let budget = Budget::new(finder.source.page.limits.extracted_bytes());
        Self {
            finder,
            budget,
            warnings: Vec::new(),
            explanations: explains.then(Vec::new),
            around: Vec::new(),
            failure: None,
        }
    }

    pub(super) fn failure(&self) -> Option<Failure> {
        let most = self.finder.source.page.limits.extracted_bytes() >> 20;
        let detail = || {
            format!("the rules take over {most} MiB from this page; narrow their selectors, or raise --memory-budget")
        };
        (self.budget.is_spent() || self.finder.is_full())
            .then(|| Failure::new(Reason::TooLarge, detail()))
            .or_else(|| self.failure.clone())
    }

    pub(super) fn fail(&mut self, failure: Failure) {
        self.failure.get_or_insert(failure);
    }

    pub(super) fn miss(&mut self, field: &Field, why: &str) {
        let advice = match self.warnings.iter().find(|(name, _)| *name == field.name) {
            Some((_, warning)) => warning.as_str(),
            None => "the site may have changed or sent a block page; check with `leveret try`",
        };
        let failure =
            || Failure::new(Reason::MissingField, format!("`{}` is required, but {why}: {advice}", field.name));
        self.failure.get_or_insert_with(failure);
    }

    pub(super) fn explain(&mut self, name: &str, why: impl FnOnce() -> String) {
        let Some(all) = &mut self.explanations else { return };
        let name = [&self.around[..], &[name]].concat().join(".");
        if all.iter().all(|(other, _)| *other != name) {
            all.push((name, why()));
        }
    }

    /// An item for each scope. `empty` counts, for each field, the items in which it found nothing.
    pub(super) fn items(&mut self, fields: &'s [Field], scopes: &[Scope<'s>], empty: &mut [u64]) -> Vec<Item> {
        let mut items = Vec::new();
        for (scope, position) in scopes.iter().zip(1..) {
            let mut item = Item::new();
            for (index, field) in fields.iter().enumerate() {
                let value = self.value(field, *scope);
                let is_bare_object = matches!(field.origin, Origin::Rows { each: None, .. })
                    && value.as_object().is_some_and(|object| object.values().all(is_empty));
                if is_empty(&value) || is_bare_object {
                    let is_meant = field.default.as_ref() == Some(&value);
                    empty.get_mut(index).into_iter().for_each(|count| *count += u64::from(!is_meant));
                    if field.required {
                        self.miss(field, &format!("it is empty in item {position} of {}", scopes.len()));
                    }
                }
                if self.budget.spend(field.name.len()).is_none() || !self.finder.source.effort.spend(16) {
                    return items;
                }
                item.insert(field.name.to_string(), value);
            }
            items.push(item);
        }
        items
    }

    fn copy(&mut self, value: &Value) -> Value {
        self.budget.copy(value).unwrap_or_default()
    }

    fn value(&mut self, field: &'s Field, scope: Scope<'s>) -> Value {
        let (finder, source) = (self.finder, self.finder.source);
        let mut converter = Converter::new(field, source, &mut self.budget);
        match &field.origin {
            Origin::Constant(value) => return self.copy(value),
            Origin::Rows { each, fields } => {
                self.around.push(&field.name);
                let mut rows = self.items(fields, &finder.scopes(each.as_ref(), scope), &mut []);
                self.around.pop();
                if rows.is_empty() {
                    self.explain(&field.name, || "its `each` matches nothing".to_owned());
                }
                return match &field.default {
                    Some(default) if rows.is_empty() => self.copy(default),
                    _ if each.is_some() => rows.into(),
                    _ => rows.pop().into(),
                };
            }
            Origin::Meta(key) => match source.meta().get(key) {
                Some(Value::Array(list)) if field.all => {
                    _ = list.iter().all(|member| converter.take(Match::Json(member)))
                }
                value => _ = value.map(|value| converter.take(Match::Json(value))),
            },
            Origin::Selected(lookup) => {
                // In JSON-LD any property may be one value or a list, and a column should not change its type.
                let keeps_lists = field.is_verbatim() && !field.all && !matches!(lookup.within, Within::JsonLd(_));
                finder.find(lookup, scope, keeps_lists, &mut |found| converter.take(found));
            }
        }
        let Converter { values, matches, problem, .. } = converter;
        if let Some(Problem { words, is_warning: true }) = &problem
            && self.warnings.iter().all(|(name, _)| *name != field.name)
        {
            self.warnings.push((field.name.clone(), format!("field `{}`: {words}", field.name)));
        }
        if values.iter().all(Value::is_null) {
            self.explain(&field.name, || match (problem, &field.origin) {
                (Some(problem), _) => format!(
                    "its selector has {}, but the value does not convert: {}",
                    counted(matches, "result"),
                    problem.words
                ),
                _ if matches > 0 => format!("its selector has {}, with only blank values; `::attr(name)` takes an attribute", counted(matches, "result")),
                (_, Origin::Meta(key)) => {
                    format!("the task's `meta` has no `{key}`; give `try` a task in JSON that has it")
                }
                (_, Origin::Selected(lookup @ Lookup { query: Query::Json(_), .. }))
                    if finder.roots(lookup, scope).is_empty() =>
                {
                    "its path has no JSON to read: `json` or `jsonld` finds none that is whole, or the response is not JSON".to_owned()
                }
                _ => "its selector matches nothing".to_owned(),
            });
        }
        match &field.default {
            // A value that cannot be trusted is there, and stays null.
            Some(default) if values.is_empty() => self.copy(default),
            _ if field.all => Value::Array(values),
            _ => values.into_iter().next().unwrap_or_default(),
        }
    }
}
