//! Reads seed files: text, JSON Lines, a JSON array, CSV and TSV, gzipped or not, in constant memory.
//!
//! `input` turns bytes into text. Unless that is an `array`, `lines` cuts it up, and
//! `layout` decides from the first lines between a `list`, with a seed on each line, and a `table`,
//! whose rows come from `row`. `address` judges a single URL.

pub(crate) mod address;
mod array;
pub(crate) mod input;
mod layout;
pub(crate) mod lines;
mod list;
mod row;
mod sample;
mod table;
#[cfg(test)]
mod tests;

use std::io::Read;
use std::ops::ControlFlow;

use anyhow::{Context, Result};
use leveret_common::task::Task;
use leveret_common::text::printable;
use url::Url;

use layout::Layout;
use lines::Lines;

/// Endings that are top-level domains too, but that mean a file when they are typed on a command line.
const FILE_ENDINGS: [&str; 7] = ["zip", "md", "py", "sh", "mov", "data", "new"];

#[derive(Clone, Debug, Default)]
pub(crate) struct ReadOptions {
    /// The heading of the column of URLs, or its number from 1.
    pub column: Option<String>,
    /// `None` is UTF-8. A byte-order mark wins over either.
    pub encoding: Option<&'static encoding_rs::Encoding>,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every entry is a task, so a box would only add an allocation")]
pub(crate) enum SeedLine {
    /// The task has passed [`Task::check`].
    Task {
        task: Task,
        url: Url,
        line: u64,
        /// When its sitemap says that it last changed, in seconds since 1970.
        lastmod: Option<i64>,
    },
    Invalid {
        line: u64,
        cause: String,
    },
}

impl SeedLine {
    pub(crate) fn new(line: u64, seed: Result<(Task, Url), String>) -> Self {
        match seed {
            Ok((task, url)) => Self::Task { task, url, line, lastmod: None },
            Err(cause) => Self::Invalid { line, cause },
        }
    }
}

/// Emits the file's entries in order. An error means that the file, or the rest of it, cannot be read.
pub(crate) fn read(
    input: impl Read,
    name: &str,
    options: &ReadOptions,
    emit: &mut dyn FnMut(SeedLine) -> ControlFlow<()>,
) -> Result<()> {
    let read_all = || {
        let text = input::decode(input::unpack(input)?, options.encoding);
        let (is_array, text) = array::detect(text).map_err(input::explain)?;
        if is_array {
            return array::read(text, emit);
        }
        let mut lines = Lines::new(text, options.encoding.is_some());
        let flow = match layout::decide(&mut lines, name, options.column.as_deref())? {
            Layout::List { skip } => {
                lines.advance(skip);
                list::read(&mut lines, emit)
            }
            Layout::Table(table) => table.read(&mut lines, emit),
        };
        if flow.is_break() { Ok(()) } else { lines.finish() }
    };
    read_all().with_context(|| format!("cannot read {}", printable(name)))
}

/// A command-line seed that names no existing file. `None` means that it looks like a mistyped file name.
pub(crate) fn from_argument(text: &str) -> Option<SeedLine> {
    let text = address::trim(text);
    if text.starts_with('{') || address::has_scheme(text) {
        return Some(SeedLine::new(1, list::seed(text)));
    }
    let ending = text.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
    if text.starts_with('/') || (!text.contains('/') && FILE_ENDINGS.contains(&ending.as_str())) {
        return None;
    }
    address::seed(text).ok().map(|seed| SeedLine::new(1, Ok(seed)))
}
