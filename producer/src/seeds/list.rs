//! A file with one seed on each line: a URL or a JSON task.

use std::ops::ControlFlow;

use leveret_common::task::Task;
use url::Url;

use super::SeedLine;
use super::address::{self, shown};
use super::lines::{Line, Lines};

pub(super) fn read(lines: &mut Lines, emit: &mut dyn FnMut(SeedLine) -> ControlFlow<()>) -> ControlFlow<()> {
    for line in lines.filter(Line::has_content) {
        // A spreadsheet writes the empty rows of a single column like this.
        if address::trim(&line.text) == "\"\"" {
            continue;
        }
        let seed = line.flaw.map_or_else(|| seed(&line.text), |flaw| Err(flaw.cause()));
        emit(SeedLine::new(line.number, seed))?;
    }
    ControlFlow::Continue(())
}

pub(super) fn seed(text: &str) -> Result<(Task, Url), String> {
    let text = address::trim(text);
    if text.starts_with('{') {
        let mut task = Task::parse(text).map_err(|error| error.to_string())?;
        if !task.url.is_ascii() || !address::has_scheme(&task.url) {
            task.url = address::seed(&task.url)?.0.url;
        }
        return task.check().map(|url| (task, url)).map_err(|error| error.to_string());
    }
    let (text, rest) = match text.split_once(char::is_whitespace) {
        Some((first, rest)) if address::unwrapped(text).is_none() && address::is_address(first) => (first, rest),
        _ => (text, ""),
    };
    let rest = address::trim(rest);
    if !rest.is_empty() && !rest.starts_with('#') {
        return Err(format!(
            "`{}` is followed by a space and more text; write a space in a URL as %20, or put # before a comment",
            shown(text)
        ));
    }
    address::seed(text)
}
