//! Paths of only keys, indexes and `*`, such as `$.offers[0].price`.

use serde_json::Value;

use super::as_list;
use crate::effort::Effort;

#[derive(Debug)]
enum Step {
    /// As it is written, and what its escapes mean if it has any.
    Key(String, Option<String>),
    /// A negative index counts from the end.
    Index(isize),
    Every,
}

#[derive(Debug, Default)]
pub(super) struct Plain(Vec<Step>);

impl Plain {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut rest = text.trim().strip_prefix('$')?;
        let mut steps = Vec::new();
        while !rest.is_empty() {
            let (step, after) = next_step(rest)?;
            steps.push(step);
            rest = after;
        }
        Some(Self(steps))
    }

    /// A key steps into each member of a list, and a lone value is a list of one: JSON-LD writes `offers` either way.
    pub(super) fn find<'v>(&self, root: &'v Value, effort: &Effort) -> Vec<&'v Value> {
        self.0.iter().fold(vec![root], |values, step| {
            let mut next = Vec::new();
            for value in values {
                let list = as_list(value);
                effort.spend(if matches!(step, Step::Index(_)) { 1 } else { 4 * list.len() });
                match (step, value) {
                    (Step::Key(key, meant), _) => next.extend(
                        list.iter().filter_map(|member| member.get(key).or_else(|| member.get(meant.as_ref()?))),
                    ),
                    (Step::Index(index @ 0..), _) => next.extend(list.get(index.unsigned_abs())),
                    (Step::Index(index), _) => next.extend(list.iter().nth_back(index.unsigned_abs() - 1)),
                    (Step::Every, Value::Object(object)) => next.extend(object.values()),
                    (Step::Every, _) => next.extend(list),
                }
            }
            next
        })
    }

    pub(super) fn ends_in_members(&self) -> bool {
        matches!(self.0.last(), Some(Step::Every))
    }
}

fn next_step(text: &str) -> Option<(Step, &str)> {
    if let Some(rest) = text.strip_prefix('.') {
        return match rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len())) {
            ("", _) => None,
            ("*", rest) => Some((Step::Every, rest)),
            (key, rest) => Some((Step::Key(key.to_owned(), None), rest)),
        };
    }
    let inside = text.strip_prefix('[')?;
    if let Some(quote) = inside.chars().next().filter(|c| matches!(c, '"' | '\'')) {
        let (key, rest) = inside[1..].split_once(quote)?;
        let meant = key.contains('\\').then(|| serde_json::from_str(&format!("\"{key}\"")).ok()).flatten();
        return Some((Step::Key(key.to_owned(), meant), rest.strip_prefix(']')?));
    }
    match inside.split_once(']')? {
        ("*", rest) => Some((Step::Every, rest)),
        (index, rest) => Some((Step::Index(index.parse().ok()?), rest)),
    }
}
