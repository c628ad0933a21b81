//! Turns a table's rows into tasks.

use std::collections::HashSet;
use std::ops::ControlFlow;

use anyhow::{Result, bail};
use leveret_common::task::{MAX_PRIORITY, MAX_TASK_BYTES, Task};
use serde_json::value::to_raw_value;
use serde_json::{Map, Value};
use url::Url;

use super::SeedLine;
use super::address::{self, is_address, shown};
use super::lines::Lines;
use super::row::Row;
use super::sample::Sample;

const UNCLOSED: &str = "a quote opens a cell and never closes it; close it, and write a quote inside a cell twice";

enum Role {
    Priority,
    Label,
    Meta(String),
    Unnamed,
}

pub(super) struct Table {
    delimiter: char,
    column: usize,
    width: usize,
    /// Empty where the table has no header.
    headings: Vec<String>,
    roles: Vec<Role>,
    start: u64,
}

impl Table {
    pub(super) fn new(sample: Sample, column: usize) -> Result<Self> {
        if let Some(Row { line, flaw: Some(flaw), .. }) = &sample.header {
            bail!("line {line}, which holds the headings: {}", flaw.cause());
        }
        let width = sample.width();
        let headings = sample.header.map(|header| header.cells).unwrap_or_default();
        Ok(Self { delimiter: sample.delimiter, column, width, roles: roles(&headings), headings, start: sample.start })
    }

    pub(super) fn read(&self, lines: &mut Lines, emit: &mut dyn FnMut(SeedLine) -> ControlFlow<()>) -> ControlFlow<()> {
        while let Some(mut row) = Row::peek(lines, 0, self.delimiter) {
            let is_row = |index: &usize| lines.peek(*index).is_some_and(|line| self.looks_like_row(&line.text));
            // Two rows within one show that two stray quotes have paired up.
            if row.span > 1 && (0..row.span).filter(is_row).count() > 1 {
                (row.span, row.unclosed) = (1, true);
            }
            lines.advance(row.span);
            if !self.is_filler(&row) {
                emit(SeedLine::new(row.line, self.seed(&row)))?;
            }
        }
        ControlFlow::Continue(())
    }

    fn looks_like_row(&self, text: &str) -> bool {
        let cells: Vec<_> = text.split(self.delimiter).collect();
        cells.len() >= self.width && cells.get(self.column).is_some_and(|cell| is_address(cell.trim_matches('"')))
    }

    /// A blank row, a comment, a title, or the header, which joined files repeat.
    fn is_filler(&self, row: &Row) -> bool {
        if row.commented {
            return self.column == 0 || row.cell(0).starts_with("# ") || !is_address(row.cell(self.column));
        }
        row.is_blank()
            || (row.line < self.start && !is_address(row.cell(self.column)))
            || row.cells == self.headings && !row.unclosed
    }

    fn seed(&self, row: &Row) -> Result<(Task, Url), String> {
        self.check_shape(row)?;
        let (mut task, url) = address::seed(row.cell(self.column))?;
        let mut meta = Map::new();
        for column in (0..row.cells.len().max(self.width)).filter(|column| *column != self.column) {
            let cell = row.cell(column);
            match self.roles.get(column).unwrap_or(&Role::Unnamed) {
                Role::Meta(key) => drop(meta.insert(key.clone(), Value::from(cell))),
                _ if cell.is_empty() => {}
                Role::Priority => task.priority = Some(priority(cell)?),
                Role::Label => task.label = cell.to_owned(),
                Role::Unnamed => drop(meta.entry(format!("column_{}", column + 1)).or_insert(Value::from(cell))),
            }
        }
        if !meta.is_empty() {
            task.meta = to_raw_value(&meta).ok();
        }
        // Only the size is still unchecked, and a full check would parse the URL a second time.
        if task.url.len() + task.label.len() + task.meta.as_ref().map_or(0, |meta| meta.get().len()) > MAX_TASK_BYTES {
            task.check().map_err(|error| error.to_string())?;
        }
        Ok((task, url))
    }

    fn check_shape(&self, row: &Row) -> Result<(), String> {
        let url = row.cell(self.column);
        let overflows = row.cells.iter().skip(self.width).any(|cell| !cell.is_empty());
        let url_may_be_cut =
            || self.delimiter != '\t' && url.rsplit("://").next().is_some_and(|rest| rest.contains('/'));
        Err(if row.unclosed {
            UNCLOSED.to_owned()
        } else if let Some(flaw) = row.flaw {
            flaw.cause()
        } else if row.commented {
            "the row starts with #; put a space after that for a comment, or quote the cell for a seed".to_owned()
        } else if row.line < self.start {
            format!("`{}` stands above the headings; move it below them or remove it", shown(url))
        } else if url.is_empty() {
            format!("the row has no URL in column {}; add one or remove the row", self.column + 1)
        } else if overflows && (!self.headings.is_empty() || url_may_be_cut()) {
            let (cells, width, delimiter) = (row.cells.len(), self.width, self.delimiter);
            format!("the row has {cells} cells, and the table has {width}; quote a cell that holds {delimiter:?}")
        } else {
            return Ok(());
        })
    }
}

/// A repeated heading gets a number, so that no cell is lost.
fn roles(headings: &[String]) -> Vec<Role> {
    let mut seen = HashSet::new();
    let role = |(column, heading): (usize, &String)| {
        let lower = heading.to_lowercase();
        match lower.as_str() {
            "" => Role::Unnamed,
            "priority" if seen.insert(lower.clone()) => Role::Priority,
            "label" if seen.insert(lower.clone()) => Role::Label,
            _ if seen.insert(heading.clone()) => Role::Meta(heading.clone()),
            _ => Role::Meta(format!("{heading}_{}", column + 1)),
        }
    };
    headings.iter().enumerate().map(role).collect()
}

/// A spreadsheet may have formatted 5 as `5.0`, `5,00` or `5E+00`.
fn priority(cell: &str) -> Result<u8, String> {
    let number = cell.replace(',', ".").parse::<f64>().ok();
    (0..=MAX_PRIORITY).find(|priority| Some(f64::from(*priority)) == number).ok_or_else(|| {
        format!("the priority `{}` is not a whole number from 0 to 10; correct it, or rename the column", shown(cell))
    })
}
