//! The form in which each output takes a record.

use leveret_common::record::{Failure, Outcome, Reason, Record};
use tokio::sync::OwnedSemaphorePermit;

/// RabbitMQ 4 closes the channel on a larger message.
const LARGEST_MESSAGE: usize = 16 * 1024 * 1024;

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
pub(crate) struct Entry {
    pub(super) values: Vec<Vec<u8>>,
    /// Its share of the memory budget, until it is safe.
    room: Option<OwnedSemaphorePermit>,
}

impl Shape {
    pub(crate) fn entry(self, record: &Record) -> Entry {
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
        Entry { values, room: None }
    }

    pub(crate) fn check(self, entry: &Entry) -> Result<(), Failure> {
        if self == Self::Messages && entry.size() > LARGEST_MESSAGE {
            let detail = "the record has more than the 16 MiB that a message may; use --files, or --save less";
            return Err(Failure::new(Reason::TooLarge, detail));
        }
        Ok(())
    }
}

fn json(value: &impl serde::Serialize, body: usize) -> Vec<u8> {
    let mut json = Vec::with_capacity(512 + body);
    serde_json::to_writer(&mut json, value).expect("records and items have only string keys");
    json
}

impl Entry {
    pub(super) fn size(&self) -> usize {
        self.values.iter().map(Vec::len).sum()
    }

    /// Keeps as much of `room` as the entry and its copy in a batch take, and gives back the rest.
    pub(crate) fn holding(mut self, mut room: Option<OwnedSemaphorePermit>) -> Self {
        self.room = room.as_mut().and_then(|room| room.split(self.size() / 512)).or(room);
        self
    }
}

impl From<Vec<u8>> for Entry {
    fn from(value: Vec<u8>) -> Self {
        Self { values: vec![value], room: None }
    }
}
