//! Writes a table as CSV that a spreadsheet can open safely.

use std::borrow::Cow;
use std::io::Write;

use anyhow::Result;

use super::cell::Cell;
use super::table::Table;

pub(super) fn write(table: &Table, output: impl Write, raw: bool) -> Result<()> {
    let mut writer = ::csv::Writer::from_writer(output);
    writer.write_record(table.columns.iter().map(|column| defuse(column.name.as_str().into(), raw).into_owned()))?;
    table.each(|row| {
        for cell in row {
            let text = cell.and_then(Cell::string).map(|text| defuse(text, raw));
            writer.write_field(text.as_deref().or(cell.map(|cell| cell.0)).unwrap_or_default())?;
        }
        Ok(writer.write_record(None::<&[u8]>)?)
    })?;
    Ok(writer.flush()?)
}

/// A page's author chooses its text, and a spreadsheet would run a formula in it. An apostrophe keeps it text.
fn defuse(text: Cow<'_, str>, raw: bool) -> Cow<'_, str> {
    let is_formula =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let is_negative_number = || {
        text.strip_prefix('-')
            .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()) && rest.parse::<f64>().is_ok())
    };
    if raw || !is_formula || is_negative_number() { text } else { format!("'{text}").into() }
}
