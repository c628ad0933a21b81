//! A table as GitHub's Markdown has it: a grid, whose first row is its head.

use crate::node::Node;

/// The widest span, and the last column that one can reach down from.
const MAX_COLUMNS: usize = 100;

/// One that only arranges the page is written as the blocks that it holds.
pub(super) fn holds_data(table: Node) -> bool {
    let is_large = |node: Node| matches!(node.name(), "table" | "pre" | "h1" | "h2" | "h3");
    table.attribute("role") != Some("presentation")
        && !table.descendants().any(is_large)
        && table.descendants().filter(|node| node.is("td") || node.is("th")).nth(1).is_some()
}

#[derive(Default)]
pub(super) struct Table {
    rows: Vec<Vec<String>>,
    /// For each column, the number of the last row that a cell covers.
    covered: Vec<usize>,
    /// About the bytes that it will have.
    pub size: usize,
}

impl Table {
    pub(super) fn start_row(&mut self) {
        self.rows.push(Vec::new());
    }

    /// The other places that the cell covers stay blank.
    pub(super) fn add(&mut self, cell: Node, text: &str) {
        let span = |name| cell.attribute(name).and_then(|span| span.parse::<u16>().ok()).map_or(1, usize::from).max(1);
        let number = self.rows.len();
        let Some(row) = self.rows.last_mut() else { return };
        let before = row.len();
        let start = before + self.covered.iter().skip(before).take_while(|last| **last >= number).count();
        let end = start + span("colspan").min(MAX_COLUMNS);
        row.resize(end, String::new());
        row[start] = text.replace('|', "\\|");
        self.covered.resize(self.covered.len().max(end.min(MAX_COLUMNS)), 0);
        self.covered.iter_mut().take(end).skip(start).for_each(|last| *last = number + span("rowspan") - 1);
        self.size += text.len() + (end - before) * size_of::<String>();
    }

    pub(super) fn finish(mut self) -> Option<String> {
        self.rows.retain(|row| row.iter().any(|cell| !cell.is_empty()));
        let width = self.rows.iter().map(Vec::len).max()?;
        self.rows[0].resize(width, String::new());
        self.rows.insert(1, vec!["---".to_owned(); width]);
        Some(self.rows.iter().map(|row| format!("| {} |", row.join(" | "))).collect::<Vec<_>>().join("\n"))
    }
}
