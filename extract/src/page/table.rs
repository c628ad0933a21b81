//! Reads a `<table>` as a list of `{heading: cell}`.

use std::collections::HashSet;
use std::rc::Rc;

use leveret_common::record::Item;
use leveret_markup::{Kind, Node, text};
use serde_json::Value;

use super::budget::Budget;

/// The widest `colspan` that HTML allows.
const MAX_COLUMNS: usize = 1000;

struct Cell {
    text: String,
    is_heading: bool,
}

struct Row {
    /// A cell that spans is in every slot that it covers.
    slots: Vec<Option<Rc<Cell>>>,
    in_head: bool,
}

impl Row {
    fn is_all_headings(&self) -> bool {
        let mut cells = self.slots.iter().flatten();
        cells.clone().any(|cell| cell.is_heading) && cells.all(|cell| cell.is_heading || cell.text.is_empty())
    }

    /// The two cells of a row that has two.
    fn pair(&self) -> Option<(&Cell, &Cell)> {
        match self.slots.as_slice() {
            [Some(left), Some(right)] if !Rc::ptr_eq(left, right) => Some((left, right)),
            _ => None,
        }
    }
}

/// Reads `element`, or the first table inside it. `None` if there is none, or the budget runs out.
pub(super) fn read(element: Node, budget: &mut Budget) -> Option<Vec<Item>> {
    let table = element.subtree().find(|node| node.is("table"))?;
    let rows = grid(table, budget)?;
    if let Some(item) = sideways(&rows, budget) {
        return Some(vec![item]);
    }
    let head = match rows.iter().take_while(|row| row.in_head).count() {
        0 => rows.iter().take_while(|row| row.is_all_headings()).count(),
        head => head,
    };
    let (head, body) = rows.split_at(head);
    let width = rows.iter().map(|row| row.slots.len()).max()?;
    let headings = distinct((0..width).map(|column| heading(head, column)));
    let mut items = Vec::new();
    for row in body {
        let mut item = Item::new();
        for (column, heading) in headings.iter().enumerate() {
            let text = row.slots.get(column).and_then(Option::as_ref).map(|cell| cell.text.as_str());
            budget.spend(heading.len() + text.map_or(0, str::len))?;
            item.insert(heading.clone(), text.into());
        }
        items.push(item);
    }
    Some(items)
}

fn grid(table: Node, budget: &mut Budget) -> Option<Vec<Row>> {
    let mut groups: Vec<_> = table.children().filter(|node| node.kind() == Kind::Element).collect();
    groups.sort_by_key(|group| (!group.is("thead"), group.is("tfoot")));
    // Only XML has rows that stand in no group.
    groups.extend(table.is_in_xml().then_some(table));
    let mut rows = Vec::new();
    for group in groups {
        // For each column, the cell that covers it and for how many more rows. A span ends with its group.
        let mut spans: Vec<Option<(Rc<Cell>, usize)>> = Vec::new();
        for row in group.children().filter(|node| node.is("tr")) {
            let mut column = 0;
            for node in row.children().filter(|node| node.is("td") || node.is("th")) {
                column += spans.iter().skip(column).take_while(|span| span.is_some()).count();
                let end = (column + span(node, "colspan").clamp(1, MAX_COLUMNS)).min(MAX_COLUMNS);
                let height = Some(span(node, "rowspan")).filter(|height| *height > 0).unwrap_or(usize::MAX);
                let text = node.text();
                budget.spend(text.len())?;
                let cell = Rc::new(Cell { text: text::collapse(&text), is_heading: node.is("th") });
                spans.resize(spans.len().max(end), None);
                spans[column..end].fill(Some((cell, height)));
                column = end;
            }
            let slots: Vec<_> = spans.iter().map(|span| span.as_ref().map(|(cell, _)| Rc::clone(cell))).collect();
            budget.spend(slots.iter().map(|slot| 8 + slot.as_ref().map_or(0, |cell| cell.text.len())).sum())?;
            for span in &mut spans {
                *span = span.take().filter(|(_, left)| *left > 1).map(|(cell, left)| (cell, left - 1));
            }
            if column > 0 {
                rows.push(Row { slots, in_head: group.is("thead") });
            }
        }
    }
    Some(rows)
}

fn span(cell: Node, name: &str) -> usize {
    let value = cell.attribute(name).unwrap_or_default();
    value.trim().split(|c: char| !c.is_ascii_digit()).next().and_then(|digits| digits.parse().ok()).unwrap_or(1)
}

/// A table with its headings down the left and one column of values, such as an infobox, describes one thing.
fn sideways(rows: &[Row], budget: &mut Budget) -> Option<Item> {
    let pairs: Vec<_> = rows.iter().filter_map(Row::pair).collect();
    let fits = rows.iter().all(|row| row.slots.len() <= 2 && !(row.in_head && row.pair().is_some()))
        && pairs.iter().all(|(left, right)| left.is_heading && !right.is_heading);
    if !fits || pairs.is_empty() {
        return None;
    }
    budget.spend(pairs.len())?;
    let headings = distinct(pairs.iter().map(|(left, _)| left.text.clone()));
    Some(headings.into_iter().zip(pairs.iter().map(|(_, right)| Value::from(right.text.as_str()))).collect())
}

fn heading(head: &[Row], column: usize) -> String {
    let cells = head.iter().filter_map(|row| row.slots.get(column)?.as_ref());
    let mut parts: Vec<&str> = cells.map(|cell| cell.text.as_str()).filter(|text| !text.is_empty()).collect();
    parts.dedup();
    parts.join(" / ")
}

/// Names a blank heading after its position, and adds the position to one that is taken.
fn distinct(headings: impl Iterator<Item = String>) -> Vec<String> {
    let mut taken = HashSet::new();
    let rename = |(heading, position): (String, usize)| {
        let mut name = if heading.is_empty() { format!("column {position}") } else { heading };
        while !taken.insert(name.clone()) {
            name = format!("{name} ({position})");
        }
        name
    };
    headings.zip(1..).map(rename).collect()
}
