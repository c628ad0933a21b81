//! The first rows of a file as one delimiter would split them, and what they show of a table.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use leveret_common::text::{counted, excerpt};

use super::address::{has_scheme, is_address, shown};
use super::lines::Lines;
use super::row::Row;

pub(super) struct Sample {
    pub delimiter: char,
    pub header: Option<Row>,
    /// The header has the heading that `--column` gave, or else `url`.
    pub named: bool,
    /// The rows under the header that hold an address, each with the columns that do.
    pub data: Vec<(Row, Vec<usize>)>,
    /// The first line that is neither a title nor the header.
    pub start: u64,
}

pub(super) fn is_heading(cell: &str, wanted: &str) -> bool {
    cell.trim_start_matches(['#', ' ']).to_lowercase() == wanted.trim().to_lowercase()
}

/// A failed try at an address, which is to be reported, and not taken for a title or a heading.
pub(super) fn resembles_address(cell: &str) -> bool {
    has_scheme(cell) || (!cell.contains(' ') && cell.trim_end_matches('.').contains(['.', '@']) && cell.contains('/'))
}

fn is_number(cell: &str) -> bool {
    !cell.is_empty() && cell.bytes().all(|byte| byte.is_ascii_digit() || matches!(byte, b'.' | b','))
}

impl Sample {
    pub(super) fn take(lines: &mut Lines, window: usize, delimiter: char, wanted: &str) -> Self {
        let (mut rows, mut index) = (Vec::new(), 0);
        while index < window
            && let Some(row) = Row::peek(lines, index, delimiter)
        {
            index += row.span;
            let addresses: Vec<_> =
                (0..row.cells.len()).filter(|at| !row.commented && is_address(row.cell(*at))).collect();
            if !row.is_blank() {
                rows.push((row, addresses));
            }
        }
        let by_name = named_header(&rows, wanted);
        let found = by_name.or_else(|| unnamed_header(&rows));
        let is_data = |(row, addresses): &&(Row, Vec<usize>)| {
            !addresses.is_empty() || row.filled() > 1 || row.cells.iter().any(|cell| resembles_address(cell))
        };
        let start = match found {
            Some(at) => rows[at].0.line + rows[at].0.span as u64,
            None => rows.iter().find(is_data).map_or(0, |(row, _)| row.line),
        };
        let mut rows = rows.into_iter();
        let header = found.and_then(|at| rows.nth(at)).map(|(row, _)| row);
        let data = rows.filter(|(_, addresses)| !addresses.is_empty()).collect();
        Self { delimiter, header, named: by_name.is_some(), data, start }
    }

    /// The header's number of cells, or else the commonest.
    pub(super) fn width(&self) -> usize {
        let mut counts = BTreeMap::new();
        for (row, _) in &self.data {
            *counts.entry(row.cells.len()).or_insert(0) += 1;
        }
        let commonest = counts.into_iter().max_by_key(|(_, count)| *count).map_or(0, |(width, _)| width);
        self.header.as_ref().map_or(commonest, |header| header.cells.len())
    }

    /// Greater for the delimiter that explains the file better.
    pub(super) fn fit(&self) -> (bool, bool, usize) {
        let width = self.width();
        let even = self.data.iter().filter(|(row, _)| row.cells.len() == width).count();
        (self.named, self.header.is_some() && even > 0, even)
    }

    /// The index of the column of URLs.
    pub(super) fn column(&self, given: Option<&str>) -> Result<usize> {
        let wanted = given.unwrap_or("url");
        let holding = |column: &usize| self.data.iter().filter(|(_, addresses)| addresses.contains(column)).count();
        let all = 0..self.width();
        let mut columns: Vec<usize> = all.clone().collect();
        if let Some(header) = self.header.as_ref().filter(|_| self.named) {
            columns.retain(|column| is_heading(header.cell(*column), wanted));
            if columns.iter().any(|column| holding(column) > 0) {
                columns.retain(|column| holding(column) > 0);
            }
        } else if let Some(given) = given {
            let Ok(number) = given.trim().parse::<usize>() else {
                bail!("no column is headed `{}`; give --column one of {}", excerpt(given), self.names(all));
            };
            let width = counted(self.width() as u64, "column");
            ensure!(all.contains(&number.wrapping_sub(1)), "it has {width}; give --column one of {}", self.names(all));
            return Ok(number - 1);
        } else {
            // A name such as `Booking.com` here and there does not make a column of URLs.
            let filled = |column: &usize| self.data.iter().filter(|(row, _)| !row.cell(*column).is_empty()).count();
            columns.retain(|column| holding(column) * 2 > filled(column));
        }
        match columns[..] {
            [column] => Ok(column),
            [] => bail!("no column holds URLs; choose one with --column: {}", self.names(all)),
            _ => bail!("more than one column holds URLs: {}; choose one with --column", self.names(columns)),
        }
    }

    fn names(&self, columns: impl IntoIterator<Item = usize>) -> String {
        let example = self.header.as_ref().or(self.data.first().map(|(row, _)| row));
        let name = |column| format!("{} (`{}`)", column + 1, shown(example.map_or("", |row| row.cell(column))));
        columns.into_iter().take(30).map(name).collect::<Vec<_>>().join(", ")
    }
}

/// A title may hold an address, but a row under many addresses is data, whatever it says.
fn named_header(rows: &[(Row, Vec<usize>)], wanted: &str) -> Option<usize> {
    if is_number(wanted) {
        return None;
    }
    let mut addresses_above = 0;
    for (at, (row, addresses)) in rows.iter().enumerate() {
        addresses_above += usize::from(!addresses.is_empty());
        let Some(column) = row.cells.iter().position(|cell| is_heading(cell, wanted)) else { continue };
        let is_data = |(row, addresses): &(Row, Vec<usize>)| addresses.contains(&column) && row.filled() > 1;
        let is_remark = row.commented && (row.cells.len() < 2 || row.cell(0).len() > 20);
        if addresses.is_empty() && addresses_above <= 2 && !is_remark && !rows[..at].iter().any(is_data) {
            return Some(at);
        }
    }
    None
}

/// The fullest row above the first address, unless it looks like a row of data whose address is bad.
fn unnamed_header(rows: &[(Row, Vec<usize>)]) -> Option<usize> {
    let first = rows.iter().position(|(_, addresses)| !addresses.is_empty())?;
    let (data, addresses) = &rows[first];
    let could_head = |row: &Row| {
        let like_data = |(at, cell): (usize, &String)| {
            resembles_address(cell) || (at < addresses[0] && is_number(cell) && is_number(data.cell(at)))
        };
        (!row.commented || row.cell(0) == "#" && row.filled() > 1)
            && !row.cell(addresses[0]).is_empty()
            && row.filled() >= data.filled().min(2)
            && !row.cells.iter().enumerate().any(like_data)
    };
    (0..first).filter(|at| could_head(&rows[*at].0)).max_by_key(|at| rows[*at].0.filled())
}
