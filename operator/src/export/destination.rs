//! Where rows are written, and in which format.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use leveret_stored::Sources;

use super::table::{Layout, Lines, Table};
use super::target::Target;
use super::{csv, json, parquet, sqlite};

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Destination {
    /// Write to this file, which appears whole or not at all, and not to stdout
    #[arg(long, value_name = "FILE")]
    to: Option<PathBuf>,

    /// By default the ending of --to decides, and otherwise it is jsonl
    #[arg(long, value_enum)]
    format: Option<Format>,

    /// In CSV, leave text that starts like a formula as it is
    #[arg(long)]
    raw: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    Jsonl,
    /// One array
    Json,
    Csv,
    Parquet,
    Sqlite,
    /// For export: a file for each page, in the folder that --to names
    Markdown,
}

impl Destination {
    /// `None` is stdout.
    pub(super) fn file(&self) -> Option<&Path> {
        self.to.as_deref().filter(|to| to.as_os_str() != "-")
    }

    fn ending(&self) -> String {
        self.to.as_ref().and_then(|to| to.extension()?.to_str()).unwrap_or_default().to_ascii_lowercase()
    }

    pub(super) fn format(&self) -> Format {
        self.format.unwrap_or(match self.ending().as_str() {
            "json" => Format::Json,
            "csv" => Format::Csv,
            "parquet" | "pq" => Format::Parquet,
            "sqlite" | "sqlite3" | "db" => Format::Sqlite,
            _ => Format::Jsonl,
        })
    }

    pub(crate) fn is_table(&self) -> bool {
        !matches!(self.format(), Format::Jsonl | Format::Json)
    }

    pub(crate) fn check(&self) -> Result<()> {
        let ending = if self.format.is_none() { self.ending() } else { String::new() };
        ensure!(ending != "md", "Markdown is a file for each page; pass --format markdown --to FOLDER");
        ensure!(
            !["xlsx", "xls", "tsv", "gz", "zst", "zip"].contains(&ending.as_str()),
            "export writes no .{ending}; end --to in .jsonl, .json, .csv, .parquet or .sqlite"
        );
        let is_binary = matches!(self.format(), Format::Parquet | Format::Sqlite);
        let to_terminal = self.file().is_none() && std::io::stdout().is_terminal();
        ensure!(!(to_terminal && is_binary), "{:?} is not text; pass --to FILE, or pipe it", self.format());

        Ok(())
    }

    /// A format that is a table needs `table`, and JSON takes the `objects`.
    pub(super) fn write(&self, mut target: Target, table: Option<&Table>, objects: Lines) -> Result<()> {
        let written = match (table, self.format()) {
            (Some(table), Format::Csv) => csv::write(table, &mut target, self.raw),
            (Some(table), Format::Parquet) => parquet::write(table, &mut target),
            (Some(table), Format::Sqlite) => sqlite::write(table, &mut target),
            (_, format) => json::write(&mut target, format == Format::Json, objects),
        };
        target.finish(written)
    }

    pub(crate) fn write_changes(&self, sources: &Sources, lines: Lines) -> Result<()> {
        ensure!(
            self.format() != Format::Markdown,
            "changes are rows; give --format jsonl, json, csv, parquet or sqlite"
        );
        let table = self
            .is_table()
            .then(|| Table::survey(lines, Layout { of_changes: true, ..Layout::default() }))
            .transpose()?;
        self.write(Target::open(self.file(), sources)?, table.as_ref(), lines)
    }
}
