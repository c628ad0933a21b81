//! Writes objects as JSON Lines, or as one array that still has each on a line of its own.

use std::io::Write;

use anyhow::Result;

use super::cell::Cell;
use super::table::{Lines, Table};

pub(super) fn write(mut output: impl Write, is_array: bool, objects: Lines) -> Result<()> {
    let mut is_first = true;
    objects(&mut |object| {
        let (before, after) = match (is_array, std::mem::take(&mut is_first)) {
            (false, _) => ("", "\n"),
            (true, true) => ("[\n", ""),
            (true, false) => (",\n", ""),
        };
        Ok([before.as_bytes(), object, after.as_bytes()].iter().try_for_each(|part| output.write_all(part))?)
    })?;
    if is_array {
        output.write_all(if is_first { b"[]\n" } else { b"\n]\n" })?;
    }
    Ok(())
}

/// A row, with the names of the columns as its keys.
pub(super) fn object(table: &Table, row: &[Option<Cell>]) -> String {
    let members = table.columns.iter().zip(row);
    let members = members
        .map(|(column, cell)| format!("{}:{}", serde_json::json!(column.name), cell.map_or("null", |cell| cell.0)));
    format!("{{{}}}", members.collect::<Vec<_>>().join(","))
}
