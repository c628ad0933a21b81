//! A TOML value that keeps the place and the order of all its parts.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Value, json};
use toml::Spanned;

#[derive(Debug)]
pub(super) enum Setting {
    Scalar(Value),
    List(Vec<Spanned<Setting>>),
    /// In the order of the file.
    Table(Vec<(String, Spanned<Setting>)>),
}

impl Setting {
    pub(super) fn get(&self, key: &str) -> Option<&Spanned<Self>> {
        let Self::Table(entries) = self else { return None };
        entries.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub(super) fn scalar(&self) -> Option<&Value> {
        if let Self::Scalar(value) = self { Some(value) } else { None }
    }

    pub(super) fn to_json(&self) -> Value {
        match self {
            Self::Scalar(value) => value.clone(),
            Self::List(list) => list.iter().map(|member| member.get_ref().to_json()).collect(),
            Self::Table(entries) => {
                entries.iter().map(|(key, value)| (key.clone(), value.get_ref().to_json())).collect()
            }
        }
    }

    /// The same for every way to write one rule. Only the order of fields counts, since it is that of the columns.
    pub(super) fn canonical(&self) -> Value {
        match self {
            Self::Scalar(value) => value.clone(),
            Self::List(list) => match list.as_slice() {
                [only] => only.get_ref().canonical(),
                _ => list.iter().map(|member| member.get_ref().canonical()).collect(),
            },
            Self::Table(entries) => {
                let field = |(name, field): &(String, Spanned<Self>)| match field.get_ref() {
                    Self::Scalar(select) => json!([name, { "select": select }]),
                    table => json!([name, table.canonical()]),
                };
                let entry = |(key, value): &(String, Spanned<Self>)| match value.get_ref() {
                    Self::Table(fields) if key == "fields" || key == "carry" => {
                        (key.clone(), fields.iter().map(field).collect())
                    }
                    value if ["value", "default", "start"].contains(&key.as_str()) => {
                        (key.clone(), json!([value.to_json()]))
                    }
                    value => (key.clone(), value.canonical()),
                };
                let is_set = |(key, value): &(String, Value)| *value != (key == "nofollow") && *value != 0;
                let mut entries: Vec<_> = entries.iter().map(entry).filter(is_set).collect();
                entries.sort_by(|(a, _), (b, _)| a.cmp(b));
                entries.into_iter().collect()
            }
        }
    }
}

impl<'de> Deserialize<'de> for Setting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SettingVisitor)
    }
}

struct SettingVisitor;

impl<'de> Visitor<'de> for SettingVisitor {
    type Value = Setting;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string, a number, true, false, a list or a table")
    }

    fn visit_bool<E>(self, value: bool) -> Result<Setting, E> {
        Ok(Setting::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Setting, E> {
        Ok(Setting::Scalar(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Setting, E> {
        Ok(Setting::Scalar(value.into()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Setting, E> {
        Ok(Setting::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut members: A) -> Result<Setting, A::Error> {
        std::iter::from_fn(|| members.next_element().transpose()).collect::<Result<_, _>>().map(Setting::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Setting, A::Error> {
        let mut entries: Vec<(String, Spanned<Setting>)> =
            std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>()?;
        entries.sort_by_key(|(_, value)| value.span().start);
        Ok(Setting::Table(entries))
    }
}
