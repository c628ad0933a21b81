//! Applies the extract rules to a page.

use leveret_common::record::{Item, RULE_KEY};
use leveret_markup::Media;

use super::Parsed;
use super::fields::Fields;
use super::finder::Scope;

use crate::rules::{ExtractRule, Rules};

/// Fills in `items`, `fields` and `signs`.
pub(super) fn run<'s>(fields: &mut Fields<'s, '_>, rules: &'s Rules, parsed: &mut Parsed) {
    let source = fields.finder.source;
    // A rule for every page is not meant for the images and PDFs that a crawl also meets.
    let is_meant = |rule: &ExtractRule| source.media != Media::Binary || rule.on.is_some() || !rule.matches.is_empty();
    let applying: Vec<_> = rules
        .extract
        .iter()
        .filter(|rule| rule.applies(source.page.url, source.page.label) && is_meant(rule))
        .collect();
    if applying.is_empty() && rules.extracts() {
        fields.explain("[[extract]]", || "no rule's `on` and `match` fit this page; see --label and --url".to_owned());
    }
    applying.into_iter().for_each(|rule| apply(fields, rule, parsed));
}

fn apply<'s>(fields: &mut Fields<'s, '_>, rule: &'s ExtractRule, parsed: &mut Parsed) {
    let scopes = fields.finder.scopes(rule.each.as_ref(), Scope::Page);
    if scopes.is_empty() {
        if let Some(field) = rule.fields.iter().find(|field| field.required) {
            fields.miss(field, "`each` matches nothing");
        }
        fields.explain("each", || "its selector matches nothing".to_owned());
        return parsed.signs.extend(parsed.signs.is_empty().then_some("page:no_match"));
    }
    let mut empty = vec![0; rule.fields.len()];
    for item in fields.items(&rule.fields, &scopes, &mut empty) {
        parsed.items.push(match &rule.name {
            Some(name) => [(RULE_KEY.to_owned(), name.as_str().into())].into_iter().chain(item).collect::<Item>(),
            None => item,
        });
    }
    let tried = scopes.len() as u64;
    parsed.fields.extend(rule.fields.iter().zip(empty).map(|(field, empty)| (field.name.clone(), tried, empty)));
}
