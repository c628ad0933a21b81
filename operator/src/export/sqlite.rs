//! Writes a table as a SQLite database that holds only it.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};

use super::cell::{Cell, Kind, Scalar};
use super::table::Table;

const MOST_COLUMNS: usize = 2000;
const NO_ROOM: &str = "cannot build the database in a temporary file; set TMPDIR to a folder with room";

pub(super) fn write(table: &Table, mut output: impl Write) -> Result<()> {
    ensure!(table.columns.len() <= MOST_COLUMNS, "SQLite takes at most 2,000 columns; use --format jsonl");
    let file = tempfile::NamedTempFile::new().context(NO_ROOM)?;
    let (database, name) = (Connection::open(file.path()).context(NO_ROOM)?, table.name);
    let columns = table.columns.iter();
    let columns = columns.map(|column| {
        format!("\"{}\" {}", column.name.replace('"', "\"\"").replace('\0', "\\0"), sql_type(column.kind))
    });
    let columns = columns.collect::<Vec<_>>().join(", ");
    // The file counts only once it is whole, so it needs no journal.
    let start = format!("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; CREATE TABLE {name} ({columns}); BEGIN");
    database.execute_batch(&start).context(NO_ROOM)?;
    let mut insert =
        database.prepare(&format!("INSERT INTO {name} VALUES ({})", vec!["?"; table.columns.len()].join(",")))?;
    table.each(|row| {
        let values = table.columns.iter().zip(row).map(|(column, cell)| cell.and_then(|cell| value(column.kind, cell)));
        insert.execute(params_from_iter(values)).map(drop).context(NO_ROOM)
    })?;
    database.execute_batch("COMMIT").context(NO_ROOM)?;
    std::io::copy(&mut file.reopen()?, &mut output)?;
    Ok(())
}

fn sql_type(kind: Kind) -> &'static str {
    match kind {
        Kind::One(Scalar::Bool | Scalar::Int | Scalar::LongInt) => "INTEGER",
        Kind::One(Scalar::Double) => "REAL",
        _ => "TEXT",
    }
}

/// Lists, objects and columns of mixed types are JSON text, which SQLite's `json_*` functions read.
fn value(kind: Kind, cell: Cell) -> Option<Value> {
    Some(match kind {
        Kind::One(Scalar::Bool) => (cell.0 == "true").into(),
        Kind::One(Scalar::Int | Scalar::LongInt) => Value::Integer(cell.0.parse().ok()?),
        Kind::One(Scalar::Double) => Value::Real(cell.0.parse().ok()?),
        Kind::One(Scalar::Json) | Kind::List(_) => cell.0.to_owned().into(),
        Kind::One(_) => cell.string()?.into_owned().into(),
    })
}
