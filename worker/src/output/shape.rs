//! The form in which each output takes a record.

use leveret_common::record::{Outcome, Record};

use crate::memory::Share;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    /// The record and a line break.
    Lines,
    /// The record.
    Messages,
    /// Each item; or in a crawl without items, the record of each fetched page.
    Items,
}

/// A record that is ready to be written.
pub(crate) struct EncodedRecord {
    pub(super) values: Vec<Vec<u8>>,
    /// Its share of the memory budget, until it is safe.
    _room: Share,
}

impl Shape {
    pub(crate) fn entry(self, record: &Record) -> EncodedRecord {
        let values = match self {
            Self::Items if record.itemized => record.items.iter().map(|item| json(item, 0)).collect(),
            Self::Items if record.outcome != Outcome::Fetched => Vec::new(),
            _ => {
                let body = record.body.as_deref().or(record.body_base64.as_deref()).map_or(0, str::len);
                let mut line = json(record, body + body / 8);
                line.extend((self == Self::Lines).then_some(b'\n'));
                vec![line]
            }
        };
        EncodedRecord { values, _room: Share::default() }
    }
}

fn json(value: &impl serde::Serialize, body: usize) -> Vec<u8> {
    let mut json = Vec::with_capacity(512 + body);
    serde_json::to_writer(&mut json, value).expect("records and items have only string keys");
    json
}

impl EncodedRecord {
    pub(super) fn size(&self) -> usize {
        self.values.iter().map(Vec::len).sum()
    }

    /// Takes as much of `room` as the entry and its copy in a batch need.
    pub(crate) fn holding(self, room: &mut Share) -> Self {
        Self { _room: room.take(2 * self.size() as u64), ..self }
    }
}

impl From<Vec<u8>> for EncodedRecord {
    fn from(value: Vec<u8>) -> Self {
        Self { values: vec![value], _room: Share::default() }
    }
}
