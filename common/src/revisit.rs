//! What a record keeps for the next recrawl, and what a recrawl's task is told of its last visit.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::render::Render;
use crate::request_options::RequestOptions;

/// How to tell that a page would give the same record as before.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Validators {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etag: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_modified: Option<String>,
    /// Of the decoded body.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash: Option<Digest>,
    /// Of all else that decides the record: the rules, the options, the final URL, the label and the meta. Without it
    /// the page is always read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<Digest>,
}

/// The record's key `revisit`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Revisit {
    #[serde(flatten)]
    pub validators: Validators,
    /// The task came from a recrawl.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub again: Option<Again>,
    /// How many items an unchanged page has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub items: Option<u64>,
    /// The request had a method, headers or a password, which no record keeps.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unrepeatable: bool,
    /// As in the task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub named: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub render: Option<Render>,
    #[serde(skip_serializing_if = "RequestOptions::is_empty")]
    pub options: RequestOptions,
}

/// Which pages a recrawl takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Again {
    All,
    Due,
}

/// In the stamp of a recrawl's task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Earlier {
    pub again: Again,
    pub validators: Validators,
    pub items: u64,
}

/// 64 bits of XXH3, as hex. It is only ever compared with that of the same page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest(pub u64);

impl Digest {
    pub fn of(parts: &[&[u8]]) -> Self {
        Self(parts.iter().fold(0, |seed, part| xxhash_rust::xxh3::xxh3_64_with_seed(part, seed)))
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:016x}", self.0))
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        u64::from_str_radix(&String::deserialize(deserializer)?, 16).map(Self).map_err(de::Error::custom)
    }
}
