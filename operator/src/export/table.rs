//! Lays records out as rows and columns: a row for each item where the crawl has items, and else for each record.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use leveret_common::fingerprint::Fingerprint;
use leveret_common::record::RULE_KEY;
use leveret_common::task::REQUEST_KEY;
use leveret_common::text::{excerpt, nearest};

use super::cell::{Cell, Kind, Members, Scalar};

/// More than this means that data, such as a product's name, was used as a key.
const MOST_COLUMNS: usize = 10_000;

/// Columns that are there even in an empty table, with their types.
const RECORD_COLUMNS: [(&str, Scalar); 17] = [
    ("id", Scalar::Text),
    ("url", Scalar::Text),
    ("outcome", Scalar::Text),
    ("reason", Scalar::Text),
    ("detail", Scalar::Text),
    ("final_url", Scalar::Text),
    ("status", Scalar::Int),
    ("content_type", Scalar::Text),
    ("fetched_at", Scalar::Timestamp),
    ("elapsed_ms", Scalar::Int),
    ("bytes", Scalar::Int),
    ("depth", Scalar::Int),
    ("attempts", Scalar::Int),
    ("run", Scalar::Timestamp),
    ("parent", Scalar::Text),
    ("label", Scalar::Text),
    ("title", Scalar::Text),
];
const ITEM_COLUMNS: [(&str, Scalar); 6] = [
    ("id", Scalar::Text),
    ("url", Scalar::Text),
    ("fetched_at", Scalar::Timestamp),
    ("item_index", Scalar::Int),
    ("outcome", Scalar::Text),
    ("reason", Scalar::Text),
];

const CHANGE_COLUMNS: [(&str, Scalar); 5] = [
    ("change", Scalar::Text),
    ("url", Scalar::Text),
    ("fields", Scalar::Unknown),
    ("old", Scalar::Json),
    ("new", Scalar::Json),
];

/// Where a value comes from, in the order of the columns.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Fixed,
    Meta,
    Field,
    /// `final_url` beside items.
    Last,
}

/// Visits JSON objects, as often as it is called.
pub(crate) type Lines<'a> = &'a dyn Fn(&mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;

#[derive(Clone, Copy, Default)]
pub(super) struct Layout<'a> {
    /// The lines are no records, and each is a row.
    pub of_changes: bool,
    /// A row is an item, and not a record.
    pub by_item: bool,
    /// Adds the columns that explain skipped and failed tasks.
    pub failures: bool,
    pub unique: Option<&'a str>,
    /// Only items of the rule with this name.
    pub rule: Option<&'a str>,
}

/// Whether a field's name can only be that of an item's field.
pub(super) fn is_of_items(field: &str) -> bool {
    !field.starts_with("meta.") && !matches!(field, "id" | "url" | "final_url")
}

type Value<'a> = (Group, &'a str, Option<Cell<'a>>);

pub(super) struct Column {
    pub name: String,
    pub kind: Kind,
    group: Group,
    key: String,
}

pub(super) struct Table<'a> {
    pub columns: Vec<Column>,
    pub rows: u64,
    /// What a database calls it.
    pub name: &'static str,
    by_item: bool,
    rule: Option<&'a str>,
    /// The numbers of the rows that `--unique` leaves out.
    repeats: HashSet<u64>,
    positions: [HashMap<String, usize>; 4],
    fixed: Vec<(&'static str, Scalar)>,
    lines: Lines<'a>,
}

impl<'a> Table<'a> {
    /// Reads the chosen records to find every column and its type.
    pub(super) fn survey(lines: Lines<'a>, layout: Layout<'a>) -> Result<Self> {
        let Layout { of_changes, by_item, failures, unique, rule } = layout;
        let mut fixed = if of_changes {
            CHANGE_COLUMNS.to_vec()
        } else if by_item {
            ITEM_COLUMNS.to_vec()
        } else {
            RECORD_COLUMNS.to_vec()
        };
        let explains = |name: &str| matches!(name, "reason" | "detail") || (by_item && name == "outcome");
        fixed.retain(|(name, _)| failures || !explains(name));
        let mut table = Self {
            columns: Vec::new(),
            rows: 0,
            name: if of_changes {
                "changes"
            } else if by_item {
                "items"
            } else {
                "pages"
            },
            by_item,
            rule,
            repeats: HashSet::new(),
            positions: Default::default(),
            fixed,
            lines,
        };
        for (name, scalar) in table.fixed.clone() {
            table.add(Group::Fixed, name, Kind::One(scalar));
        }
        if by_item {
            table.add(Group::Last, "final_url", Kind::One(Scalar::Text));
        }
        let fixed = table.fixed.clone();
        lines(&mut |line| {
            rows_of(line, &fixed, by_item, rule, |values| {
                table.rows += 1;
                for (group, key, cell) in values {
                    let at = table.add(*group, key, Kind::One(Scalar::Unknown));
                    if let Some(cell) = cell {
                        table.columns[at].kind = table.columns[at].kind.join(cell.kind());
                    }
                }
                ensure!(table.columns.len() <= MOST_COLUMNS, "the table has over 10,000 columns; use --format jsonl");
                Ok(())
            })
        })?;
        table.arrange();
        if let Some(field) = unique.filter(|_| table.rows > 0) {
            table.repeats = table.find_repeats(field)?;
            table.rows -= table.repeats.len() as u64;
        }
        Ok(table)
    }

    /// Of rows with the same value, all but the one that was fetched last. A row with no value is like no other.
    fn find_repeats(&self, field: &str) -> Result<HashSet<u64>> {
        let named = |name: &str| self.columns.iter().position(|column| column.name == name);
        let at =
            self.positions[Group::Field as usize].get(field).copied().or_else(|| named(field)).with_context(|| {
                let meant = nearest(field, self.columns.iter().map(|column| column.name.as_str())).unwrap_or_default();
                format!("--unique: no row has a field `{}`; did you mean `{}`?", excerpt(field), excerpt(meant))
            })?;
        let (time, mut newest, mut repeats, mut number) = (named("fetched_at"), HashMap::new(), HashSet::new(), 0);
        self.each(|row| {
            let time = time.and_then(|time| row[time]?.string()?.parse::<chrono::DateTime<chrono::Utc>>().ok());
            if let Some(cell) = row[at] {
                let (kept_time, kept) =
                    newest.entry(Fingerprint::digest(&[cell.0.as_bytes()])).or_insert((time, number));
                if time > *kept_time {
                    *kept_time = time;
                    repeats.insert(std::mem::replace(kept, number));
                } else if *kept != number {
                    repeats.insert(number);
                }
            }
            number += 1;
            Ok(())
        })?;
        Ok(repeats)
    }

    fn add(&mut self, group: Group, key: &str, kind: Kind) -> usize {
        let positions = &mut self.positions[group as usize];
        if let Some(at) = positions.get(key) {
            return *at;
        }
        positions.insert(key.to_owned(), self.columns.len());
        self.columns.push(Column { name: String::new(), kind, group, key: key.to_owned() });
        self.columns.len() - 1
    }

    /// Orders and names the columns. Names differ by more than case, because databases ignore that.
    fn arrange(&mut self) {
        self.columns.sort_by_key(|column| column.group);
        let mut taken = HashSet::new();
        for (at, column) in self.columns.iter_mut().enumerate() {
            let key = &column.key;
            let wanted = match column.group {
                Group::Meta => format!("meta.{key}"),
                Group::Field if key.is_empty() || taken.contains(&key.to_lowercase()) => format!("item.{key}"),
                Group::Fixed | Group::Field | Group::Last => key.clone(),
            };
            let mut names = std::iter::once(wanted.clone()).chain((2..).map(|number| format!("{wanted}_{number}")));
            column.name = names.find(|name| taken.insert(name.to_lowercase())).unwrap_or_default();
            self.positions[column.group as usize].insert(key.clone(), at);
        }
    }

    /// Visits each row, with a cell for each column.
    pub(super) fn each(&self, mut visit: impl FnMut(&[Option<Cell>]) -> Result<()>) -> Result<()> {
        self.each_with_record(|_, row| visit(row))
    }

    pub(super) fn each_with_record(&self, mut visit: impl FnMut(&[u8], &[Option<Cell>]) -> Result<()>) -> Result<()> {
        let mut numbers = 0..;
        (self.lines)(&mut |line| {
            rows_of(line, &self.fixed, self.by_item, self.rule, |values| {
                if numbers.next().is_some_and(|number| self.repeats.contains(&number)) {
                    return Ok(());
                }
                let mut row = vec![None; self.columns.len()];
                for (group, key, cell) in values {
                    let at = self.positions[*group as usize].get(*key);
                    row[*at.context("a source changed during the export; run it again")?] = *cell;
                }
                visit(line, &row)
            })
        })
    }
}

fn rows_of(
    line: &[u8],
    fixed: &[(&str, Scalar)],
    itemized: bool,
    rule: Option<&str>,
    mut visit: impl FnMut(&[Value]) -> Result<()>,
) -> Result<()> {
    let record: Members = serde_json::from_slice(line).context("a source changed during the export; run it again")?;
    let meta = record.get("meta").and_then(Members::of);
    let mut shared: Vec<Value> = fixed.iter().map(|(name, _)| (Group::Fixed, *name, record.get(name))).collect();
    shared.extend(
        meta.iter()
            .flat_map(|meta| &meta.0)
            .filter(|(key, _)| key != REQUEST_KEY)
            .map(|(key, cell)| (Group::Meta, key.as_str(), *cell)),
    );
    if !itemized {
        let is_placed = |key: &str| {
            matches!(key, "meta" | "items" | "itemized" | "crawl" | "v" | "forced_id" | "revisit")
                || fixed.iter().any(|(name, _)| *name == key)
        };
        let rest = record.0.iter().filter(|(key, _)| !is_placed(key));
        shared.extend(rest.map(|(key, cell)| (Group::Field, key.as_str(), *cell)));
        return visit(&shared);
    }
    shared.push((Group::Last, "final_url", record.get("final_url")));
    let items = record.get("items").map(Cell::elements).unwrap_or_default();
    if items.is_empty() && record.get("outcome").and_then(Cell::string).is_some_and(|outcome| outcome != "fetched") {
        return visit(&shared);
    }
    for (index, item) in items.into_iter().enumerate() {
        let fields = item.and_then(Members::of).unwrap_or_else(|| Members(vec![("value".to_owned(), item)]));
        if rule.is_some_and(|rule| fields.get(RULE_KEY).and_then(Cell::string).is_none_or(|own| own != rule)) {
            continue;
        }
        let index = index.to_string();
        let mut values = shared.clone();
        values.push((Group::Fixed, "item_index", Some(Cell(&index))));
        values.extend(fields.0.iter().map(|(key, cell)| (Group::Field, key.as_str(), *cell)));
        visit(&values)?;
    }
    Ok(())
}
