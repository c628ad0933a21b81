//! Notices a field that is filled far less often than in the last run, which is how a broken selector shows itself.

use std::collections::BTreeMap;

use serde::Serialize;

/// It stands for the pages on which the rules' `each` matches.
const EACH: &str = "each";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Fall {
    pub field: String,
    /// The shares that were filled.
    pub before: f64,
    pub now: f64,
}

/// How often each field was tried, and the share of those in which it was filled.
fn rates(tallies: &BTreeMap<String, u64>) -> BTreeMap<&str, (f64, f64)> {
    let count = |name: &str| tallies.get(name).map_or(0.0, |count| *count as f64);
    let fields = tallies.keys().filter_map(|name| name.strip_prefix("tried:"));
    let fields = fields.map(|field| (field, count(&format!("tried:{field}")), count(&format!("empty:{field}"))));
    let all = [(EACH, count("count:read"), count("page:no_match"))].into_iter().chain(fields);
    all.filter(|(_, tried, _)| *tried > 0.0)
        .map(|(field, tried, empty)| (field, (tried, (1.0 - empty / tried).max(0.0))))
        .collect()
}

/// A fall is to under three quarters of what it was, and by more than three standard deviations of mere chance.
pub(super) fn falls(before: &BTreeMap<String, u64>, now: &BTreeMap<String, u64>) -> Vec<Fall> {
    let before = rates(before);
    let fall = |(field, (tried, now)): (&str, (f64, f64))| {
        let (tried_before, before) = *before.get(field)?;
        // A field that has never been empty in a few items may yet be.
        let usual = (before * tried_before + 0.5) / (tried_before + 1.0);
        let chance = (usual * (1.0 - usual) / tried).sqrt();
        (now < 0.75 * before && tried * (before - now) >= 2.5 && usual - now > 3.0 * chance).then(|| Fall {
            field: field.to_owned(),
            before,
            now,
        })
    };
    rates(now).into_iter().filter_map(fall).collect()
}

impl Fall {
    pub(super) fn warning(&self) -> String {
        let (field, [before, now]) =
            (leveret_common::text::excerpt(&self.field), [self.before, self.now].map(|share| (share * 100.0).round()));
        let what = if field == EACH {
            format!("`each` matches on {now}% of pages")
        } else {
            format!("The field `{field}` is filled in {now}% of items")
        };
        format!(
            "{what}, against {before}% in the last run. The site may have changed; check the selector with `leveret try URL`."
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fall_is_large_and_is_no_chance() {
        let price =
            |(tried, empty)| BTreeMap::from([("tried:price".to_owned(), tried), ("empty:price".to_owned(), empty)]);
        for (before, now, has_fallen) in [
            ((8, 0), (8, 8), true),
            ((1000, 10), (1000, 400), true),
            ((1000, 700), (100, 100), true),
            ((1000, 10), (1000, 150), false),
            ((1000, 0), (2, 2), false),
            ((1000, 700), (10, 10), false),
            ((1000, 1000), (1000, 1000), false),
        ] {
            assert_eq!(falls(&price(before), &price(now)).len(), usize::from(has_fallen), "{before:?} {now:?}");
        }
    }
}
