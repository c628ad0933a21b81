//! Prints answers: as JSON for programs, or as text in which crawled words cannot act on the terminal.

use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
use leveret_common::settings::Global;
use leveret_common::text::printable;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

impl Format {
    pub fn of(global: &Global) -> Self {
        if global.json { Self::Json } else { Self::Text }
    }

    pub fn show(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        say(&if self == Self::Json { json(value)? } else { text() }).map(drop)
    }
}

/// JSON may hold C1 controls and direction marks as they are, and a terminal would obey them.
pub(crate) fn json(value: &impl Serialize) -> Result<String> {
    let escape = |c: char| match printable(c.encode_utf8(&mut [0; 4])).len() == c.len_utf8() {
        true => c.to_string(),
        false => format!("\\u{:04x}", u32::from(c)),
    };
    let json = serde_json::to_string(value)?;
    Ok(if printable(&json).len() == json.len() { json } else { json.chars().map(escape).collect() })
}

/// Prints a line. False means that the reader has gone, as `head` does.
pub fn say(text: &str) -> Result<bool> {
    match writeln!(std::io::stdout().lock(), "{}", text.trim_end()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to stdout"),
    }
}

/// Columns under their headings, indented. A heading that starts with `>` is set to the right, with its cells.
pub(crate) fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let titles = headings.map(|heading| heading.trim_start_matches('>').to_owned());
    let rows: Vec<[String; N]> =
        [titles].into_iter().chain(rows).map(|row| row.map(|cell| printable(&cell).into_owned())).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(60));
    let line = |row: &[String; N]| {
        let cell = |column: usize| match (headings[column].starts_with('>'), &row[column], widths[column]) {
            (true, text, width) => format!("  {text:>width$}"),
            (false, text, width) => format!("  {text:width$}"),
        };
        (0..N).map(cell).collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// Values after their labels, indented.
pub(crate) fn labelled(lines: Vec<(&str, String)>) -> String {
    let width = lines.iter().map(|(label, _)| label.len()).fold(9, usize::max);
    lines.into_iter().map(|(label, value)| format!("  {label:width$} {value}\n")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crawled_text_cannot_act_on_the_terminal() {
        assert_eq!(
            table(["url", ">n"], [["a\u{1b}c".to_owned(), "12".to_owned()]]),
            "  url        n\n  a\\u{1b}c  12\n"
        );
        assert_eq!(json(&"é\u{9b}2J\u{202e}").unwrap(), "\"é\\u009b2J\\u202e\"");
    }
}
