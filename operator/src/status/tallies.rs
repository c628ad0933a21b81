//! What the workers have counted in a run: empty fields, and all that was left out.

use std::collections::BTreeMap;

use leveret_common::text::{counted, thousands};
use serde::Serialize;

use crate::show::table;

/// Each cause, what it means, and how to have those links after all.
pub(crate) const CAUSES: [(&str, &str); 8] = [
    ("scope", "on other hosts; see a rule's `domains`"),
    ("rule", "no follow rule takes them"),
    ("nofollow", "marked so; see --ignore-nofollow"),
    ("depth", "beyond --max-depth"),
    ("budget", "beyond --host-budget"),
    ("trap", "they look like a trap; see --ignore-traps"),
    ("limit", "beyond --max-links on their page"),
    ("dropped", "by `leveret queue drop`"),
];
const CUTS: [(&str, &str); 1] =
    [("render", "pages that were taken with requests failed or still open; see `leveret try --render URL`")];

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Tallies {
    pub fields: BTreeMap<String, Field>,
    /// Pages on which a rule's `each` matched nothing, so that it gave no item.
    pub pages_without_match: u64,
    /// Links, by cause. One that is on many pages counts once for each.
    pub not_followed: BTreeMap<String, u64>,
    pub cut: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Field {
    pub tried: u64,
    pub empty: u64,
}

impl Tallies {
    pub(super) fn new(counts: &BTreeMap<String, u64>) -> Self {
        let mut tallies = Self::default();
        for (name, &count) in counts {
            match name.split_once(':').map(|(kind, what)| (kind, what.to_owned())) {
                Some(("tried", field)) => tallies.fields.entry(field).or_default().tried = count,
                Some(("empty", field)) => tallies.fields.entry(field).or_default().empty = count,
                Some(("link", cause)) => _ = tallies.not_followed.insert(cause, count),
                Some(("cut", what)) => _ = tallies.cut.insert(what, count),
                Some(("page", what)) if what == "no_match" => tallies.pages_without_match = count,
                _ => {}
            }
        }
        tallies
    }

    pub(super) fn text(&self) -> String {
        // How often each field came out empty is how a changed site shows itself.
        let field = |(name, field): (&String, &Field)| {
            let share = format!("{:.0}%", field.empty as f64 * 100.0 / field.tried.max(1) as f64);
            [name.clone(), thousands(field.empty), thousands(field.tried), share]
        };
        let tables = [
            (!self.fields.is_empty()).then(|| table(["field", ">empty", ">of", ">"], self.fields.iter().map(field))),
            (self.pages_without_match > 0)
                .then(|| format!("  `each` matched nothing on {}.\n", counted(self.pages_without_match, "page"))),
            explained(["not followed", ">links", ""], &self.not_followed, &CAUSES),
            explained(["cut", ">count", ""], &self.cut, &CUTS),
        ];
        tables.into_iter().flatten().map(|table| format!("\n{table}")).collect()
    }
}

fn explained(headings: [&str; 3], counts: &BTreeMap<String, u64>, meanings: &[(&str, &str)]) -> Option<String> {
    let row = |(name, meaning): &(&str, &str)| {
        Some([(*name).to_owned(), thousands(*counts.get(*name)?), (*meaning).to_owned()])
    };
    (!counts.is_empty()).then(|| table(headings, meanings.iter().filter_map(row)))
}
