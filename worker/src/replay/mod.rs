//! `leveret replay`: today's rules or parser on stored bodies, with no network and no services.
//!
//! `recorded` takes pages from records and `--files`, and `archived` from WARC files.

mod archived;
mod recorded;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use leveret_common::record::{Item, Outcome, Record};
use leveret_common::revisit::Revisit;
use leveret_common::settings::{Global, SettingsFile};
use leveret_common::task::{Run, Runs};
use leveret_common::text::{counted, thousands};
use leveret_stored::{Outcomes, Selection, Sources, differences, each_response, fields_that_differ};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tracing::warn;

use self::archived::Leads;
use self::recorded::{Recorded, StoredPage};
use crate::found::Found;
use crate::handler::Handler;
use crate::options::PageOptions;
use crate::output::{EncodedRecord, Shape, Transcript};
use crate::scrape::{Fetched, Scraper};
use crate::stop::Stop;
use crate::{cpu, warnings};
use leveret_extract::page::Notes;
use leveret_extract::rules::Rules;

#[derive(Clone, Debug, clap::Args)]
pub struct ReplayOptions {
    /// Results with bodies, WARC files, or both: folders, single files, or for results s3://BUCKET/PREFIX
    #[arg(value_name = "SOURCE", default_value = "results")]
    sources: Vec<String>,

    /// The folder for the new records
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,

    /// Write nothing, print how the items differ from the stored ones, and exit 1 if any does
    #[arg(long)]
    check: bool,

    /// The run whose records are taken: `latest`, `previous`, `all`, a date or a name
    #[arg(long, default_value = "latest", value_parser = Runs::parse)]
    run: Runs,

    /// The label of archived pages that no record or follow rule gives one
    #[arg(long, default_value = "", hide_default_value = true)]
    label: String,

    #[command(flatten)]
    page: PageOptions,
}

#[derive(Debug, Default, Serialize)]
pub struct Replayed {
    pub pages: u64,
    pub items: u64,
    pub failed: u64,
    /// Pages that were fetched, and whose body is in none of the sources.
    pub without_body: u64,
    /// Under `--check`, pages whose items are not the stored ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub differing: Option<u64>,
    #[serde(skip)]
    damaged: u64,
}

/// Options and rules that have been found usable.
pub struct Replay {
    options: ReplayOptions,
    scraper: Arc<Scraper>,
    global: Global,
}

/// What the reading thread has found.
enum Stored {
    Record(Vec<u8>),
    Response(leveret_stored::Archived),
}

struct Read {
    entry: EncodedRecord,
    items: Vec<Item>,
    failure: Option<String>,
    found: Vec<Found>,
    page: StoredPage,
}

/// Takes in what has been read, in order.
struct Tally<'a> {
    transcript: Option<Transcript>,
    leads: Leads,
    counts: Replayed,
    report: &'a mut (dyn FnMut(Value) -> Result<()> + Send),
}

type Reading = FuturesOrdered<JoinHandle<Result<Option<Read>>>>;

impl Replay {
    pub async fn new(
        options: ReplayOptions,
        global: &Global,
        file: &SettingsFile,
        handler: Option<Arc<dyn Handler>>,
    ) -> Result<Self> {
        ensure!(
            options.check || options.output.is_some(),
            "say where the new records go with --output DIR, or pass --check"
        );
        let scraper =
            Scraper::new(&options.page, Rules::load(file, options.page.spec.follow)?, global.name.clone(), handler)
                .await?;
        ensure!(
            scraper.is_itemized() || !options.check,
            "--check compares items, and there are no extract rules and no parser"
        );
        Ok(Self { options, scraper: scraper.into(), global: global.clone() })
    }

    /// Under `--check`, `report` gets each row that differs.
    pub async fn run(self, report: &mut (dyn FnMut(Value) -> Result<()> + Send)) -> Result<Replayed> {
        let replayed = self.replay(report).await;
        self.scraper.close(replayed.is_ok()).await;
        replayed
    }

    async fn replay(&self, report: &mut (dyn FnMut(Value) -> Result<()> + Send)) -> Result<Replayed> {
        let ReplayOptions { sources, output, check, run, label, page } = &self.options;
        let sources = Sources::gather_with_archives(sources).await?;
        let output = output.as_ref().filter(|_| !check);
        ensure!(
            !output.is_some_and(|output| sources.has_results_in(output)),
            "--output holds some of the sources; give it a new folder"
        );
        let name = self.global.name.as_deref().unwrap_or_default();
        let selection = tokio::task::block_in_place(|| Selection::build(&sources, name, *run, Outcomes::All))?;
        if let Some(why) = selection.why_empty.as_ref().filter(|_| *check || !sources.has_archives()) {
            bail!("there is nothing to {}: {why}", if *check { "compare with" } else { "replay" });
        }
        selection.lack().inspect(|lack| warn!("{lack}"));
        let (has_archives, most_bytes) = (sources.has_archives(), page.max_body);
        let run = Some(selection.run).filter(|run| run.0 > 0).unwrap_or(Run(chrono::Utc::now().timestamp()));
        let mut tally = Tally {
            transcript: output.map(|folder| Transcript::new(folder)).transpose()?,
            leads: Leads::new(label, &self.global.ignore_param, has_archives && self.scraper.may_find_tasks()),
            counts: Replayed { differing: check.then_some(0), damaged: selection.damaged, ..Replayed::default() },
            report,
        };

        let (sender, mut stored) = mpsc::channel(cpu::cores());
        let reader = tokio::task::spawn_blocking(move || {
            let send = |stored| sender.blocking_send(stored).ok().context("the replay has ended");
            selection.each(&sources, |line| send(Stored::Record(line.to_vec())))?;
            each_response(&sources, most_bytes, |response| send(Stored::Response(response)))
        });
        let mut reading = Reading::new();
        while let Some(stored) = stored.recv().await {
            let scraper = self.scraper.clone();
            match stored {
                Stored::Record(line) => reading.push_back(tokio::spawn(async move {
                    let recorded: Recorded = serde_json::from_slice(&line).context("a record is damaged")?;
                    let task = serde_json::from_slice(&line).context("a record is damaged")?;
                    let Some(page) = recorded.into_page(task, run).await? else { return Ok(None) };
                    read(&scraper, page).await.map(Some)
                })),
                Stored::Response(response) => {
                    // Its record, or the page that links to it, may still be being read.
                    while tally.leads.awaits(&response) && tally.next(&mut reading).await? {}
                    let page =
                        tally.leads.page_of(response, run, most_bytes).filter(|page| !check || page.stored.is_some());
                    reading.extend(page.map(|page| tokio::spawn(async move { read(&scraper, page).await.map(Some) })));
                }
            }
            while reading.len() > 4 * cpu::cores() && tally.next(&mut reading).await? {}
        }
        while tally.next(&mut reading).await? {}
        reader.await??;
        tally.finish().await
    }
}

async fn read(scraper: &Scraper, mut page: StoredPage) -> Result<Read> {
    let Some(mut response) = page.response.take() else {
        return Ok(Read { entry: Vec::new().into(), items: Vec::new(), failure: None, found: Vec::new(), page });
    };
    page.is_read = true;
    let (mut notes, cap) = (Notes::default(), leveret_fetch::Cap::Refuse(page.most_bytes));
    let scraped = async {
        cpu::run_if(response.is_encoded(), || response.decode(cap)).await?;
        let shape = |record: &Record| (Shape::Lines.entry(&page.as_it_was(record)), record.items.to_vec());
        let fetched = Fetched { may_render: page.is_rendered(), ..Fetched::plain(&page.job, &response) };
        scraper.scrape(fetched, &mut notes, shape).await
    };
    let scraped = scraped.await;
    notes.warnings.first().inspect(|warning| {
        warnings::now_and_then(&leveret_common::text::printable(&format!("{}: {warning}", page.job.task.url)))
    });
    Ok(match scraped {
        Ok(findings) => {
            Read { entry: findings.record.0, items: findings.record.1, failure: None, found: findings.found, page }
        }
        Err(Stop::Failed(why, _)) => {
            let record = Record { revisit: Revisit::default(), ..scraper.record_of(&page.job, Outcome::Failed, &why) };
            Read {
                entry: Shape::Lines.entry(&record),
                items: Vec::new(),
                failure: Some(why.to_string()),
                found: Vec::new(),
                page,
            }
        }
        Err(Stop::Fatal(error)) => bail!(error),
        Err(Stop::Local(cause)) => bail!(cause),
        Err(_) => bail!("a page was left to a queue, and `replay` has none"),
    })
}

impl Tally<'_> {
    /// Returns false if nothing is being read.
    async fn next(&mut self, reading: &mut Reading) -> Result<bool> {
        let Some(read) = reading.next().await else { return Ok(false) };
        let Some(Read { entry, items, failure, found, page }) = read?? else { return Ok(true) };
        if !page.is_read {
            self.leads.lacks_body(page);
            return Ok(true);
        }
        self.leads.note_read(&page, found);
        let counts = &mut self.counts;
        (counts.pages, counts.items, counts.failed) =
            (counts.pages + 1, counts.items + items.len() as u64, counts.failed + u64::from(failure.is_some()));
        if let Some(transcript) = &mut self.transcript {
            transcript.add(entry).await?;
        }
        if let Some((differing, stored)) = counts.differing.as_mut().zip(page.stored) {
            // Numbers must have been through the same text as the stored ones.
            let items: Vec<Item> = serde_json::from_slice(&serde_json::to_vec(&items)?)?;
            let (old, new) = (Vec::from_iter(&stored.items), Vec::from_iter(&items));
            let mut rows: Vec<Value> = differences(&old, &new, old.len() == new.len())
                .into_iter()
                .map(|(before, after)| {
                    let (old, new) = (before.map(|at| old[at]), after.map(|at| new[at]));
                    let change = if old.is_none() {
                        "added"
                    } else if new.is_none() {
                        "removed"
                    } else {
                        "changed"
                    };
                    let fields = old.zip(new).map(|(old, new)| fields_that_differ(old, new));
                    json!({ "change": change, "url": stored.url, "fields": fields, "old": old, "new": new })
                })
                .collect();
            if let Some(why) = failure.filter(|_| stored.outcome == Outcome::Fetched) {
                rows = vec![json!({ "change": "failed", "url": stored.url, "detail": why })];
            }
            *differing += u64::from(!rows.is_empty());
            rows.into_iter().try_for_each(&mut *self.report)?;
        }
        Ok(true)
    }

    async fn finish(self) -> Result<Replayed> {
        if let Some(mut transcript) = self.transcript {
            transcript.flush().await?;
        }
        let counts = Replayed { without_body: self.leads.without_body(), ..self.counts };
        let remedy = "crawl with --save body or --warc, and name the archive among the sources";
        ensure!(counts.pages > 0, "the sources hold no body of a page; {remedy}");
        if counts.without_body > 0 {
            warn!(
                "{} left out for want of a whole body within --max-body; {remedy}",
                counted(counts.without_body, "page")
            );
        }
        Ok(counts)
    }
}

impl Replayed {
    pub fn is_whole(&self) -> bool {
        self.without_body + self.damaged + self.differing.unwrap_or(0) == 0
    }

    pub fn summary(&self) -> String {
        let (pages, items) = (counted(self.pages, "page"), counted(self.items, "item"));
        match self.differing {
            None => format!("Replayed {pages}: {items}, {} failed.", thousands(self.failed)),
            Some(0) => format!("Checked {pages}: {items}, all as stored."),
            Some(differing) => format!("Checked {pages}: the items of {} differ.", thousands(differing)),
        }
    }
}
