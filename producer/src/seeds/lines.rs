//! Cuts text into numbered lines of bounded length, and lets a reader look ahead.

use std::collections::VecDeque;
use std::io::{self, BufRead};

use anyhow::{Context, Result};

use super::{address, input};

pub(super) const MAX_LINE_BYTES: usize = 1024 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    TooLong,
    NotText,
}

impl Flaw {
    pub(crate) fn cause(self) -> String {
        match self {
            Self::TooLong => "the line is longer than the limit of 1 MiB; put one seed on each line",
            Self::NotText => {
                "the line is not valid text; save the file as UTF-8, or name its encoding with --encoding, \
                 such as windows-1252, gbk or utf-16le"
            }
        }
        .to_owned()
    }
}

pub(crate) struct Line {
    pub number: u64,
    /// Without its line break. Empty where the line is too long.
    pub text: String,
    pub flaw: Option<Flaw>,
}

impl Line {
    pub(super) fn is_comment(&self) -> bool {
        address::trim(&self.text).starts_with('#')
    }

    /// Neither blank nor a comment.
    pub(crate) fn has_content(&self) -> bool {
        let text = address::trim(&self.text);
        self.flaw == Some(Flaw::TooLong) || !(text.is_empty() || text.starts_with('#'))
    }
}

pub(crate) struct Lines<'a> {
    input: Box<dyn BufRead + 'a>,
    /// The decoder has put U+FFFD in place of bad bytes.
    replaced: bool,
    ahead: VecDeque<Line>,
    count: u64,
    after_cr: bool,
    drained: bool,
    end: Option<io::Result<()>>,
}

impl<'a> Lines<'a> {
    pub(crate) fn new(input: Box<dyn BufRead + 'a>, replaced: bool) -> Self {
        Self { input, replaced, ahead: VecDeque::new(), count: 0, after_cr: false, drained: true, end: None }
    }

    /// The line that is `index` lines ahead. A read error looks like the end, until [`Lines::finish`].
    pub(super) fn peek(&mut self, index: usize) -> Option<&Line> {
        while self.ahead.len() <= index && self.end.is_none() {
            match self.read_line() {
                Ok(Some(line)) => self.ahead.push_back(line),
                other => self.end = Some(other.map(drop)),
            }
        }
        self.ahead.get(index)
    }

    pub(super) fn advance(&mut self, count: usize) {
        self.ahead.drain(..count.min(self.ahead.len()));
    }

    /// Nothing has arrived beyond the lines that were looked at, so asking for another may wait on a pipe.
    pub(super) fn is_drained(&self) -> bool {
        self.drained
    }

    pub(crate) fn finish(self) -> Result<()> {
        let end = self.end.unwrap_or(Ok(()));
        end.map_err(input::explain).with_context(|| format!("stopped after line {}", self.count))
    }

    /// LF, CRLF and CR each end a line. The LF after a CR is left for the next call, so as not to wait for it.
    fn read_line(&mut self) -> io::Result<Option<Line>> {
        let (mut bytes, mut length) = (Vec::new(), 0);
        loop {
            let buffer = match self.input.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                other => other?,
            };
            if buffer.is_empty() {
                return Ok((length > 0).then(|| self.line(bytes, length)));
            }
            if std::mem::take(&mut self.after_cr) && buffer[0] == b'\n' {
                self.input.consume(1);
                continue;
            }
            let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let taken = end.unwrap_or(buffer.len());
            length += taken;
            if length <= MAX_LINE_BYTES {
                bytes.extend_from_slice(&buffer[..taken]);
            }
            if end.is_some() {
                self.after_cr = buffer[taken] == b'\r';
                self.drained = matches!(buffer[taken + 1..], [] | [b'\n']);
                self.input.consume(taken + 1);
                return Ok(Some(self.line(bytes, length)));
            }
            self.input.consume(taken);
        }
    }

    fn line(&mut self, bytes: Vec<u8>, length: usize) -> Line {
        self.count += 1;
        let (text, flaw) = match String::from_utf8(bytes) {
            _ if length > MAX_LINE_BYTES => (String::new(), Some(Flaw::TooLong)),
            Ok(text) if text.contains('\0') || (self.replaced && text.contains('\u{fffd}')) => {
                (text, Some(Flaw::NotText))
            }
            Ok(text) => (text, None),
            Err(error) => (String::from_utf8_lossy(error.as_bytes()).into_owned(), Some(Flaw::NotText)),
        };
        Line { number: self.count, text, flaw }
    }
}

impl Iterator for Lines<'_> {
    type Item = Line;

    fn next(&mut self) -> Option<Line> {
        self.peek(0);
        self.ahead.pop_front()
    }
}
