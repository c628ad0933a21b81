//! Writes a table as CSV that a spreadsheet can open safely.

use std::borrow::Cow;
use std::io::Write;

use anyhow::Result;
use leveret_common::text::counted;

use super::cell::Cell;
use super::table::Table;

pub(super) fn write(table: &Table, output: impl Write, raw: bool) -> Result<()> {
    let (mut writer, changed) = (::csv::Writer::from_writer(output), std::cell::Cell::new(0));
    let defuse = |text: Cow<'_, str>| {
        let is_changed = !raw && is_formula(&text);
        changed.set(changed.get() + u64::from(is_changed));
        if is_changed { format!("'{text}") } else { text.into_owned() }
    };
    writer.write_record(table.columns.iter().map(|column| defuse(column.name.as_str().into())))?;
    table.each(|row| {
        for cell in row {
            let text = cell.and_then(Cell::string).map(defuse);
            writer.write_field(text.as_deref().or(cell.map(|cell| cell.0)).unwrap_or_default())?;
        }
        Ok(writer.write_record(None::<&[u8]>)?)
    })?;
    if changed.get() > 0 {
        tracing::warn!(
            "{} began with =, +, - or @, and got an apostrophe so that no spreadsheet runs a formula; --raw leaves them as they are",
            counted(changed.get(), "cell")
        );
    }
    Ok(writer.flush()?)
}

/// A page's author chooses its text, and a spreadsheet would run a formula in it. An apostrophe keeps it text.
fn is_formula(text: &str) -> bool {
    let starts_like_one =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let is_negative_number = || {
        text.strip_prefix('-')
            .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()) && rest.parse::<f64>().is_ok())
    };
    starts_like_one && !is_negative_number()
}
