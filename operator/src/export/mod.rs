//! `leveret export`: the newest record of each task, as JSON, CSV, Parquet, SQLite or Markdown.
//!
//! The files are read more than once, so that memory never holds the bodies. The first pass selects the
//! records. For a `table`, the next finds the columns and their types. The last writes to the `target`.

mod cell;
mod csv;
mod destination;
mod json;
mod markdown;
mod parquet;
mod sqlite;
mod table;
mod target;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use leveret_common::Crawl;
use leveret_common::task::Runs;
use leveret_common::text::{counted, excerpt, thousands};
use leveret_stored::{Outcomes, Selection, Sources};
use tracing::{info, warn};

pub(crate) use destination::Destination;
use destination::Format;
use table::{Layout, Table};
use target::Target;

#[derive(Clone, Debug, clap::Args)]
pub struct ExportOptions {
    /// Folders of results, single files, or s3://BUCKET/PREFIX
    #[arg(value_name = "SOURCE", default_value = "results")]
    pub sources: Vec<String>,
    /// `latest`, `previous`, `all`, a date, or a name that `leveret runs` lists
    #[arg(long, default_value = "latest", value_parser = Runs::parse)]
    run: Runs,
    /// Which records to keep
    #[arg(long, value_enum, default_value = "fetched")]
    outcome: Outcomes,
    #[command(flatten)]
    destination: Destination,

    /// A row for each item in JSON too, where otherwise it is one for each record
    #[arg(long)]
    items: bool,
    /// Only the items of the extract rule that has this `name`
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    /// One row for each value of this field: the one that was fetched last
    #[arg(long, value_name = "FIELD")]
    unique: Option<String>,
    /// Replace the file of --to even if there is nothing to export
    #[arg(long)]
    allow_empty: bool,
}

#[derive(Debug)]
pub struct Exported {
    rows: u64,
    crawl: String,
    /// For each run, the whole lines whose outcome is fetched or skipped, repeats included.
    done_lines: BTreeMap<String, u64>,
    /// Unreadable lines, other than the torn end of a file.
    damaged: u64,
    orphans: u64,
}

impl Exported {
    fn of(selection: &Selection, rows: u64) -> Self {
        selection.lack().inspect(|lack| warn!("{lack}"));
        let (crawl, done_lines) = (selection.crawl.clone(), selection.done_lines.clone());
        Self { rows, crawl, done_lines, damaged: selection.damaged, orphans: selection.orphans }
    }

    pub fn is_whole(&self) -> bool {
        self.damaged + self.orphans == 0
    }

    /// The name of the crawl whose records these are, if it has one.
    pub fn crawl(&self) -> Option<String> {
        (!self.crawl.is_empty()).then(|| self.crawl.clone())
    }

    /// Warns when the current run has ended more tasks than the sources hold records of.
    pub async fn compare_with_ledger(&self, crawl: &Crawl) -> Result<()> {
        let survey = crawl.store.survey().await?;
        let (done, held) =
            (survey.fetched + survey.skipped, self.done_lines.get(&survey.run.to_string()).map_or(0, |lines| *lines));
        if survey.total_open() > 0 {
            warn!("the run of {} is unfinished, with {} to go", survey.run, counted(survey.total_open(), "task"));
        }
        if done > held {
            let causes = if survey.workers.is_empty() {
                "other machines or folders may hold the rest"
            } else {
                "workers are still writing, here or elsewhere"
            };
            warn!(
                "the ledger knows of {} in the run of {}, and these sources hold {}; {causes}",
                counted(done, "record"),
                survey.run,
                thousands(held)
            );
        }
        Ok(())
    }
}

pub async fn export(options: &ExportOptions, crawl: Option<&str>) -> Result<Exported> {
    options.destination.check()?;
    let sources = Sources::gather(&options.sources).await?;
    let (options, crawl) = (options.clone(), crawl.unwrap_or_default().to_owned());
    let to = options.destination.file().map(PathBuf::from);
    let is_markdown = options.destination.format() == Format::Markdown;
    let (write, unit): (fn(&_, &_, &_) -> _, _) = if is_markdown { (write_pages, "page") } else { (write, "row") };
    let exported = tokio::task::spawn_blocking(move || write(&sources, &crawl, &options)).await??;
    if let Some(to) = to {
        info!("wrote {} to {}", counted(exported.rows, unit), to.display());
    }
    Ok(exported)
}

fn write_pages(sources: &Sources, crawl: &str, options: &ExportOptions) -> Result<Exported> {
    let Some(folder) = options.destination.file().filter(|to| !to.starts_with("s3:")) else {
        bail!("--format markdown writes a file for each page; pass --to with a local folder");
    };
    let is_by_page = !options.items && options.unique.is_none() && options.rule.is_none();
    ensure!(is_by_page, "--format markdown writes pages; leave out --items, --rule and --unique");
    let selection = Selection::build(sources, crawl, options.run, options.outcome)?;
    selection.why_empty.as_ref().inspect(|why| warn!("nothing to export: {why}"));
    let rows = markdown::write(sources, &selection, folder)?;
    Ok(Exported::of(&selection, rows))
}

fn write(sources: &Sources, crawl: &str, options: &ExportOptions) -> Result<Exported> {
    let target = Target::open(options.destination.file(), sources)?;
    let selection = Selection::build(sources, crawl, options.run, options.outcome)?;
    let (is_json, unique) = (!options.destination.is_table(), options.unique.as_deref());
    let records = |visit: &mut dyn FnMut(&[u8]) -> Result<()>| selection.each(sources, visit);
    let by_item = options.items
        || options.rule.is_some()
        || selection.itemized && (!is_json || unique.is_some_and(table::is_of_items));
    let layout = Layout {
        of_changes: false,
        by_item,
        failures: options.outcome != Outcomes::Fetched,
        unique,
        rule: options.rule.as_deref(),
    };
    let is_table = !is_json || by_item || unique.is_some();
    let table = is_table.then(|| Table::survey(&records, layout)).transpose()?;

    let no_items = || match &options.rule {
        Some(rule) => format!("no item is from a rule with `name = \"{}\"`", excerpt(rule)),
        None => "the records hold no items; check the extract rules with `leveret try URL`".to_owned(),
    };
    if let Some(why) =
        selection.why_empty.clone().or(table.as_ref().filter(|table| table.rows == 0).map(|_| no_items()))
    {
        if let Some(name) = target.replaces().filter(|_| !options.allow_empty) {
            bail!("nothing to export: {why}. {name} is left as it was; pass --allow-empty to replace it");
        }
        warn!("nothing to export: {why}");
    }
    let rows = std::cell::Cell::new(table.as_ref().map_or(0, |table| table.rows));
    options.destination.write(target, table.as_ref(), &|emit| match &table {
        Some(table) if by_item => table.each(|row| emit(json::object(table, row).as_bytes())),
        Some(table) => table.each_with_record(|record, _| emit(record)),
        None => records(&mut |record| emit(record).map(|()| rows.update(|rows| rows + 1))),
    })?;
    Ok(Exported::of(&selection, rows.get()))
}
