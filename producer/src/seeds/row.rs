//! Splits a table's lines into cells.
//!
//! A CSV library reads an unclosed quote as a cell that swallows the rest of the file. Here it costs one line.

use super::address::{is_padding, trim};
use super::lines::{Flaw, Lines, MAX_LINE_BYTES};

/// Bounds the search for a closing quote, which starts again on the next line when it fails.
const MOST_LINES: usize = 1000;

pub(super) struct Row {
    pub line: u64,
    /// How many lines it takes.
    pub span: usize,
    /// Trimmed.
    pub cells: Vec<String>,
    pub flaw: Option<Flaw>,
    pub unclosed: bool,
    pub commented: bool,
}

impl Row {
    /// The row that starts `index` lines ahead.
    pub(super) fn peek(lines: &mut Lines, index: usize, delimiter: char) -> Option<Self> {
        let first = lines.peek(index)?;
        let commented = first.is_comment();
        let mut row =
            Self { line: first.number, span: 1, cells: Vec::new(), flaw: first.flaw, unclosed: false, commented };
        let mut bytes = first.text.len();
        let mut end = split(&first.text, delimiter, &mut row.cells, false);
        let cells_on_first_line = row.cells.len();
        while end == End::InQuotes && !commented && row.span < MOST_LINES && bytes <= MAX_LINE_BYTES {
            let Some(next) = lines.peek(index + row.span) else { break };
            end = split(&next.text, delimiter, &mut row.cells, true);
            row.flaw = row.flaw.or(next.flaw);
            row.span += 1;
            bytes += next.text.len();
        }
        if end != End::Whole {
            row.cells.truncate(cells_on_first_line - 1);
            (row.span, row.unclosed) = (1, true);
        }
        for cell in &mut row.cells {
            if trim(cell).len() != cell.len() {
                *cell = trim(cell).to_owned();
            }
        }
        Some(row)
    }

    pub(super) fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    pub(super) fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    pub(super) fn is_blank(&self) -> bool {
        self.filled() == 0 && self.flaw.is_none() && !self.unclosed
    }
}

#[derive(PartialEq, Eq)]
enum End {
    Whole,
    InQuotes,
    /// The quote that would close an earlier line's cell opens one of this line's own.
    Stray,
}

/// Adds the line's cells to `cells`. With `resume`, the line starts inside the quotes of the last of them.
fn split(mut rest: &str, delimiter: char, cells: &mut Vec<String>, mut resume: bool) -> End {
    loop {
        let (mut cell, quoted) = match resume {
            true => (cells.pop().unwrap_or_default() + "\n", Some(rest)),
            false => (String::new(), rest.trim_start_matches(|c| c != delimiter && is_padding(c)).strip_prefix('"')),
        };
        if let Some(quoted) = quoted {
            let Some(after) = unquote(quoted, &mut cell) else {
                cells.push(cell);
                return End::InQuotes;
            };
            rest = after;
        }
        let (text, next) = rest.split_once(delimiter).map_or((rest, None), |(text, next)| (text, Some(next)));
        match quoted {
            None => cell.push_str(text),
            Some(_) if trim(text).is_empty() => {}
            Some(_) if resume => return End::Stray,
            // As in `"Best" shoes`, the quotes were part of the text.
            Some(_) => cell = format!("\"{cell}\"{text}"),
        }
        cells.push(cell);
        let Some(next) = next else { return End::Whole };
        (rest, resume) = (next, false);
    }
}

/// Copies the text up to the closing quote, and returns what follows that.
fn unquote<'a>(mut text: &'a str, cell: &mut String) -> Option<&'a str> {
    while let Some((before, after)) = text.split_once('"') {
        cell.push_str(before);
        let Some(after) = after.strip_prefix('"') else { return Some(after) };
        cell.push('"');
        text = after;
    }
    cell.push_str(text);
    None
}
