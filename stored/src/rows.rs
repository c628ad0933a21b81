//! How the items of one page, or of one key, differ between two times.

use std::collections::{HashMap, VecDeque};

use leveret_common::record::{Item, RULE_KEY};
use serde_json::Value;

/// The places of the old row and of the new. One that lacks either was added or removed.
pub type Difference = (Option<usize>, Option<usize>);

/// A field that is missing counts as null, so a new column alone changes no row that has nothing in it.
pub fn fields_that_differ<'i>(old: &'i Item, new: &'i Item) -> Vec<&'i str> {
    let value = |item: &'i Item, name: &str| item.get(name).unwrap_or(&Value::Null);
    let names = new.keys().chain(old.keys().filter(|name| !new.contains_key(*name)));
    names.map(String::as_str).filter(|name| value(old, name) != value(new, name)).collect()
}

/// Equal rows are left out. Of the rest, two are one row that has changed if their first fields are equal, or if they
/// are all that the page has of their rule. Rows that `share_a_key` are paired in any case.
pub fn differences(old: &[&Item], new: &[&Item], share_a_key: bool) -> Vec<Difference> {
    let rule = |item: &Item| item.get(RULE_KEY).map(Value::to_string).unwrap_or_default();
    let mut counts = HashMap::<String, [usize; 2]>::new();
    for (side, rows) in [old, new].into_iter().enumerate() {
        rows.iter().for_each(|item| counts.entry(rule(item)).or_default()[side] += 1);
    }
    let whole = |item: &Item| {
        let mut fields: Vec<_> = item.iter().filter(|(_, value)| !value.is_null()).collect();
        fields.sort_by_key(|(name, _)| *name);
        serde_json::to_string(&fields).ok()
    };
    let first = |item: &Item| {
        item.iter().find(|(name, _)| *name != RULE_KEY).map(|(_, value)| format!("{}{value}", rule(item)))
    };
    let alone = |item: &Item| Some(rule(item)).filter(|rule| share_a_key || counts[rule] == [1, 1]);

    let (mut olds, mut news): (Vec<usize>, Vec<usize>) = ((0..old.len()).collect(), (0..new.len()).collect());
    let mut pairs = Vec::new();
    for likeness in [&whole as &dyn Fn(&Item) -> Option<String>, &first, &alone] {
        let mut waiting = HashMap::<Option<String>, VecDeque<usize>>::new();
        olds.iter().for_each(|at| waiting.entry(likeness(old[*at])).or_default().push_back(*at));
        news.retain(|at| {
            let partner = likeness(new[*at]).and_then(|like| waiting.get_mut(&Some(like))?.pop_front());
            pairs.extend(partner.map(|partner| (partner, *at)));
            partner.is_none()
        });
        olds = waiting.into_values().flatten().collect();
        olds.sort_unstable();
    }
    pairs.retain(|(one, other)| !fields_that_differ(old[*one], new[*other]).is_empty());
    let changed = pairs.into_iter().map(|(one, other)| (Some(one), Some(other)));
    changed
        .chain(news.into_iter().map(|at| (None, Some(at))))
        .chain(olds.into_iter().map(|at| (Some(at), None)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(old: &str, new: &str, share_a_key: bool) -> Vec<Difference> {
        let [old, new] = [old, new].map(|rows| serde_json::from_str::<Vec<Item>>(rows).unwrap());
        differences(&old.iter().collect::<Vec<_>>(), &new.iter().collect::<Vec<_>>(), share_a_key)
    }

    #[test]
    fn a_list_that_shifts_changes_only_the_rows_that_differ() {
        let old = r#"[{"name": "a", "price": 1}, {"name": "b", "price": 2}, {"name": "c", "price": 3}]"#;
        let new = r#"[{"name": "z", "price": 9}, {"price": 1, "name": "a", "note": null}, {"name": "b", "price": 5}]"#;
        assert_eq!(of(old, new, false), [(Some(1), Some(2)), (None, Some(0)), (Some(2), None)]);
        assert_eq!(of(old, new, true), [(Some(1), Some(2)), (Some(2), Some(0))]);
        assert_eq!(of(r#"[{"a": 1}, {"a": 1}]"#, r#"[{"a": 1}]"#, false), [(Some(1), None)]);
    }

    #[test]
    fn the_only_row_of_a_rule_has_changed_whatever_it_holds() {
        let old = r#"[{"_rule": "product", "name": "a"}, {"_rule": "review", "by": "x"}]"#;
        let new = r#"[{"_rule": "product", "name": "b"}]"#;
        assert_eq!(of(old, new, false), [(Some(0), Some(0)), (Some(1), None)]);
    }
}
