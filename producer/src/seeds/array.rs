//! A file that is one JSON array of URLs or tasks, of any length.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::ops::ControlFlow;

use anyhow::{Result, anyhow};
use serde::Deserializer;
use serde::de::{Error, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{SeedLine, address, input, list};

const LONGEST_START: usize = 4096;

/// Looks at the start of the text, and gives all of it back. A URL can start with `[` too, but not with `["` or `[{`.
pub(super) fn detect<'a>(mut text: Box<dyn BufRead + 'a>) -> io::Result<(bool, Box<dyn BufRead + 'a>)> {
    let (mut start, mut marks) = (Vec::new(), Vec::new());
    while matches!(marks[..], [] | [b'[']) && start.len() < LONGEST_START {
        let Some(byte) = text.by_ref().bytes().next().transpose()? else { break };
        start.push(byte);
        marks.extend(Some(byte).filter(|byte| !byte.is_ascii_whitespace() && !"\u{feff}".as_bytes().contains(byte)));
    }
    let is_array = matches!(marks[..], [b'[', b'"' | b'{' | b']']);
    start.retain(|byte| !is_array || byte.is_ascii());
    // What has arrived goes along, so that a reader of lines can still tell when a pipe has run dry.
    if !start.is_empty() && !is_array {
        let arrived = text.fill_buf()?.to_vec();
        text.consume(arrived.len());
        start.extend(arrived);
    }
    Ok((is_array, Box::new(Cursor::new(start).chain(text))))
}

/// An entry's `line` is its place in the array.
pub(super) fn read(text: impl Read, emit: &mut dyn FnMut(SeedLine) -> ControlFlow<()>) -> Result<()> {
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(text));
    let mut is_stopped = false;
    match json.deserialize_seq(Elements { emit, is_stopped: &mut is_stopped }).and_then(|()| json.end()) {
        Err(error) if error.is_io() => Err(input::explain(error.into())),
        Err(error) if !is_stopped => {
            Err(anyhow!("its JSON array is broken ({error}); correct it there, or save it as UTF-8"))
        }
        _ => Ok(()),
    }
}

struct Elements<'e> {
    emit: &'e mut dyn FnMut(SeedLine) -> ControlFlow<()>,
    is_stopped: &'e mut bool,
}

impl<'de> Visitor<'de> for Elements<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        for place in 1.. {
            let Some(element) = elements.next_element::<Box<RawValue>>()? else { break };
            let seed = match serde_json::from_str::<String>(element.get()) {
                Ok(url) => address::seed(address::trim(&url)),
                Err(_) if element.get().starts_with('{') => list::seed(element.get()),
                Err(_) => Err("an element of the array must be a URL in quotes, or a task in braces".to_owned()),
            };
            if (self.emit)(SeedLine::new(place, seed)).is_break() {
                *self.is_stopped = true;
                return Err(A::Error::custom("stopped"));
            }
        }
        Ok(())
    }
}
