//! A table's values and their types. A value stays JSON text until it is written, so that no digit is lost.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// The JSON text of a value that is not null.
#[derive(Clone, Copy)]
pub(super) struct Cell<'a>(pub &'a str);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scalar {
    /// No value has shown the type yet.
    Unknown,
    Bool,
    Int,
    /// An integer that a double would round.
    LongInt,
    Double,
    Timestamp,
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    One(Scalar),
    List(Scalar),
}

impl Scalar {
    fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unknown, known) | (known, Self::Unknown) => known,
            (Self::Timestamp, Self::Text) => Self::Timestamp,
            (Self::Int, wider @ (Self::Double | Self::LongInt))
            | (wider @ (Self::Double | Self::LongInt), Self::Int) => wider,
            _ if self == other => self,
            _ => Self::Json,
        }
    }
}

impl Kind {
    /// The narrowest type that holds the values of both.
    pub(super) fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::One(Scalar::Unknown), known) => known,
            (Self::One(one), Self::One(other)) => Self::One(one.join(other)),
            (Self::List(one), Self::List(other)) if one.join(other) != Scalar::Json => Self::List(one.join(other)),
            _ => Self::One(Scalar::Json),
        }
    }
}

impl<'a> Cell<'a> {
    pub(super) fn new(value: &'a RawValue) -> Option<Self> {
        Some(Self(value.get())).filter(|cell| cell.0 != "null")
    }

    /// The content of a string. `None` is any other value.
    pub(super) fn string(self) -> Option<Cow<'a, str>> {
        let inner = self.0.strip_prefix('"')?.strip_suffix('"')?;
        // Half of a surrogate pair, which `meta` can hold, has no UTF-8, so such a string keeps its escapes.
        let unescaped = inner.contains('\\').then(|| serde_json::from_str::<String>(self.0).ok()).flatten();
        Some(unescaped.map_or(Cow::Borrowed(inner), Cow::Owned))
    }

    pub(super) fn elements(self) -> Vec<Option<Self>> {
        serde_json::from_str::<Vec<&RawValue>>(self.0).unwrap_or_default().into_iter().map(Self::new).collect()
    }

    pub(super) fn kind(self) -> Kind {
        if !self.0.starts_with('[') {
            return Kind::One(self.scalar());
        }
        match self.elements().into_iter().flatten().map(Self::scalar).fold(Scalar::Unknown, Scalar::join) {
            Scalar::Json => Kind::One(Scalar::Json),
            scalar => Kind::List(scalar),
        }
    }

    fn scalar(self) -> Scalar {
        match (self.0.bytes().next(), self.0.parse::<i64>()) {
            (Some(b'"'), _) => Scalar::Text,
            (Some(b't' | b'f'), _) => Scalar::Bool,
            (_, Ok(number)) if number.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS => Scalar::Int,
            (_, Ok(_)) => Scalar::LongInt,
            (Some(b'-' | b'0'..=b'9'), _) if self.0.contains(['.', 'e', 'E']) => Scalar::Double,
            _ => Scalar::Json,
        }
    }
}

/// A JSON object's members, in their order.
pub(super) struct Members<'a>(pub Vec<(String, Option<Cell<'a>>)>);

impl<'a> Members<'a> {
    /// `None` where the cell is no object.
    pub(super) fn of(cell: Cell<'a>) -> Option<Self> {
        serde_json::from_str(cell.0).ok()
    }

    pub(super) fn get(&self, name: &str) -> Option<Cell<'a>> {
        self.0.iter().find(|(key, _)| key == name)?.1
    }
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry()? {
            self.0.push((key, Cell::new(value)));
        }
        Ok(self)
    }
}
