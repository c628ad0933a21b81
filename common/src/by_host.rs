//! What the hosts' tables set, by an exact name or by `*.` and a name.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ByHost<T>(BTreeMap<String, T>);

impl<T> ByHost<T> {
    pub fn of(&self, host: &str) -> Option<&T> {
        self.all_of(host).next().map(|(_, value)| value)
    }

    /// Every table that covers `host`, with its name: the exact one, and then the wildcards from the nearest.
    pub fn all_of<'s>(&'s self, host: &str) -> impl Iterator<Item = (&'s String, &'s T)> {
        // A `*` sorts before every character of a name.
        let has_wildcards = self.0.keys().next().is_some_and(|first| first.starts_with('*'));
        let dots = host.match_indices('.').take_while(move |_| has_wildcards).filter(|(at, _)| &host[..*at] != "*");
        self.0
            .get_key_value(host)
            .into_iter()
            .chain(dots.filter_map(|(at, _)| self.0.get_key_value(&format!("*{}", &host[at..]))))
    }
}

impl<T> Default for ByHost<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Deref for ByHost<T> {
    type Target = BTreeMap<String, T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> DerefMut for ByHost<T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<T> FromIterator<(String, T)> for ByHost<T> {
    fn from_iter<I: IntoIterator<Item = (String, T)>>(tables: I) -> Self {
        Self(tables.into_iter().collect())
    }
}

impl<T> IntoIterator for ByHost<T> {
    type Item = (String, T);
    type IntoIter = std::collections::btree_map::IntoIter<String, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exact_name_wins_and_then_the_nearest_wildcard() {
        let tables: ByHost<u8> =
            ["*.a.example", "*.shop.a.example", "www.a.example"].map(String::from).into_iter().zip(1..).collect();
        let found = ["x.y.a.example", "x.shop.a.example", "www.a.example", "a.example", "xa.example"]
            .map(|host| tables.of(host).copied());
        assert_eq!(found, [Some(1), Some(2), Some(3), None, None]);
    }
}
