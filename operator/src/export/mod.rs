//! `leveret export`: the newest record of each task, as JSON Lines, CSV or Parquet.
//!
//! The files are read more than once, so that memory never holds the bodies. The first pass builds the
//! `index`. For a `table`, the next finds the columns and their types. The last writes to the `target`.

mod cell;
mod csv;
mod index;
mod parquet;
mod table;
mod target;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use leveret_common::Crawl;
use leveret_common::record::Outcome;
use leveret_common::text::{counted, thousands};
use tracing::{info, warn};

use index::{Runs, Selection};
use table::Table;
use target::Target;

use crate::results::Sources;

#[derive(Clone, Debug, clap::Args)]
pub struct ExportOptions {
    /// Folders of results, single files, or s3://BUCKET/PREFIX
    #[arg(value_name = "SOURCE", default_value = "results")]
    pub sources: Vec<String>,
    /// `latest`, `all`, or a run's name, such as 2026-01-01T03:00:00Z
    #[arg(long, default_value = "latest", value_parser = Runs::parse)]
    run: Runs,
    /// Which records to keep
    #[arg(long, value_enum, default_value = "fetched")]
    outcome: Outcomes,
    /// Write to this file, which appears whole or not at all, and not to stdout
    #[arg(long, value_name = "FILE")]
    pub to: Option<PathBuf>,
    /// By default the ending of --to decides, and otherwise it is jsonl
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// In CSV, leave text that starts like a formula as it is
    #[arg(long)]
    raw: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Outcomes {
    Fetched,
    Skipped,
    Failed,
    All,
}

impl Outcomes {
    fn include(self, outcome: Outcome) -> bool {
        match self {
            Self::Fetched => outcome == Outcome::Fetched,
            Self::Skipped => outcome == Outcome::Skipped,
            Self::Failed => outcome == Outcome::Failed,
            Self::All => true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Jsonl,
    Csv,
    Parquet,
}

#[derive(Debug)]
pub struct Exported {
    rows: u64,
    crawl: String,
    /// For each run, the whole lines whose outcome is fetched or skipped, repeats included.
    done_lines: BTreeMap<String, u64>,
    /// Unreadable lines, other than the torn end of a file.
    damaged: u64,
}

impl ExportOptions {
    fn format(&self) -> Format {
        let ending = self.to.as_ref().and_then(|path| path.extension()).map(|ending| ending.to_ascii_lowercase());
        self.format.unwrap_or(match ending.as_ref().and_then(|ending| ending.to_str()) {
            Some("csv") => Format::Csv,
            Some("parquet" | "pq") => Format::Parquet,
            _ => Format::Jsonl,
        })
    }
}

impl Exported {
    pub fn is_whole(&self) -> bool {
        self.damaged == 0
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
    let ending = options.to.as_ref().and_then(|to| to.extension()?.to_str()).unwrap_or_default().to_ascii_lowercase();
    let promises_more = ["xlsx", "xls", "tsv", "gz", "zst", "zip"].contains(&ending.as_str());
    ensure!(
        options.format.is_some() || !promises_more,
        "export writes no .{ending}; end --to in .jsonl, .csv or .parquet"
    );
    let to_terminal = options.to.as_ref().is_none_or(|to| to.as_os_str() == "-") && std::io::stdout().is_terminal();
    ensure!(!(to_terminal && options.format() == Format::Parquet), "Parquet is not text; pass --to FILE, or pipe it");
    let sources = Sources::gather(&options.sources).await?;
    let (options, crawl) = (options.clone(), crawl.unwrap_or_default().to_owned());
    let to = options.to.clone().filter(|to| to.as_os_str() != "-");
    let exported = tokio::task::spawn_blocking(move || write(&sources, &crawl, &options)).await??;
    if let Some(to) = to {
        info!("wrote {} to {}", counted(exported.rows, "row"), to.display());
    }
    Ok(exported)
}

fn write(sources: &Sources, crawl: &str, options: &ExportOptions) -> Result<Exported> {
    let mut target = Target::open(options.to.as_deref(), sources)?;
    let selection = Selection::build(sources, crawl, options.run, options.outcome)?;
    let mut rows = 0;
    let written = match options.format() {
        Format::Jsonl => selection.each(sources, |line| {
            target.write_all(line)?;
            rows += 1;
            Ok(target.write_all(b"\n")?)
        }),
        format => {
            let table = Table::survey(sources, &selection, options.outcome != Outcomes::Fetched)?;
            rows = table.rows;
            if rows == 0 && !selection.is_empty() {
                tracing::warn!("the records hold no items; check the extract rules with `leveret try URL`");
            }
            match format {
                Format::Csv => csv::write(&table, &mut target, options.raw),
                _ => parquet::write(&table, &mut target),
            }
        }
    };
    target.finish(written)?;
    Ok(Exported { rows, crawl: selection.crawl, done_lines: selection.done_lines, damaged: selection.damaged })
}
