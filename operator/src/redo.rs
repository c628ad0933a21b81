//! `leveret redo`: puts recorded tasks into the current run again, as they were.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Context, Result, bail};
use leveret_common::Crawl;
use leveret_common::broker::Publisher;
use leveret_common::dead_letters::{Action, Filter, review};
use leveret_common::drops::Choice;
use leveret_common::fingerprint::Fingerprint;
use leveret_common::intake::{self, Intake, Offer};
use leveret_common::record::Item;
use leveret_common::store::Edit;
use leveret_common::task::{Runs, Stamp, Task, Token};
use leveret_common::text::{counted, excerpt, nearest, printable, readable, without_password};
use leveret_stored::{Outcomes, RecordedTask, Selection, Sources};
use serde::Deserialize;

use serde_json::{Value, json};
use tracing::warn;
use url::Url;

use crate::show::Format;

const BATCH: usize = 1000;
const SHOWN: usize = 10;

#[derive(Clone, Debug, clap::Args)]
pub struct RedoOptions {
    /// Folders of results, single files, or s3://BUCKET/PREFIX
    #[arg(value_name = "SOURCE", default_value = "results")]
    sources: Vec<String>,
    #[command(flatten)]
    choice: Choice,
    /// Only fetched pages with an item in which this field is empty, or with no item at all
    #[arg(long, value_name = "FIELD")]
    empty: Option<String>,
    /// The run whose records are taken: `latest`, `previous`, `all`, a date or a name
    #[arg(long, default_value = "latest", value_parser = Runs::parse)]
    run: Runs,
    /// Only show what would be done
    #[arg(long)]
    dry_run: bool,
}

#[derive(Deserialize)]
struct Recorded {
    id: Fingerprint,

    #[serde(default)]
    items: Vec<Item>,
    run: String,

    /// What its items have added to that run's tallies.
    #[serde(skip)]
    tallies: BTreeMap<String, u64>,
}

#[derive(Default)]
struct Chosen {
    tasks: Vec<(Recorded, Task, Url)>,
    /// Matching records whose request had more to it than its URL.
    unrepeatable: u64,
}

/// Returns whether every task that matched could be enqueued.
pub async fn redo(crawl: &Crawl, options: &RedoOptions, format: Format) -> Result<bool> {
    let sources = Sources::gather(&options.sources).await?;
    let Chosen { tasks, unrepeatable } = tokio::task::block_in_place(|| Chosen::find(crawl, &sources, options))?;
    if unrepeatable > 0 {
        warn!(
            "{} left out: a record keeps no method, headers, body or password, so enqueue those tasks again with --force. If the crawl had \
             --ignore-param, give that here too",
            counted(unrepeatable, "task")
        );
    }
    let shown =
        |(_, task, _): &(Recorded, Task, Url)| format!("  {}\n", printable(&readable(&without_password(&task.url))));
    let (matched, first) = (tasks.len() as u64, tasks.iter().take(SHOWN).map(shown).collect::<String>());
    if matched > 0 && !options.dry_run {
        let (run, producing) = intake::begin(crawl, false).await?;
        let (intake, mut tasks) =
            (Intake::new(crawl, Publisher::start(&crawl.broker), false), tasks.into_iter().peekable());
        let (mut letters, mut redone) = (review(crawl, &Filter::default(), Action::Look).await?, HashSet::new());
        while tasks.peek().is_some() {
            let with_tallies = |(record, mut task, url): (Recorded, Task, Url)| {
                let stamp = Stamp { run, ..task.stamp.take().unwrap_or(Stamp::new(record.id, run, Token::random())) };
                (Offer::new(task, &url, stamp, 0), Some(record.tallies).filter(|_| record.run == run.to_string()))
            };
            let (offers, tallies): (Vec<Offer>, Vec<_>) = tasks.by_ref().take(BATCH).map(with_tallies).unzip();
            let (cleared, mut counted) = (intake.clear(Edit::Redo, &offers).await?, BTreeMap::new());
            for (name, count) in
                tallies.into_iter().zip(cleared).filter_map(|(tallies, was)| tallies.filter(|_| was)).flatten()
            {
                *counted.entry(name).or_default() += count;
            }
            crawl.store.untally(&counted).await?;
            redone.extend(offers.iter().map(|offer| offer.entry().0));
            intake.send(run, offers).land().await?;
        }
        // A task that is queued again is no dead letter any more. If it fails again, it gets a new one.
        letters.retain(|letter| letter.key.is_some_and(|key| redone.contains(&key)));
        if !letters.is_empty() {
            let among = Some(letters.iter().map(|letter| letter.identity()).collect());
            review(crawl, &Filter { among, ..Filter::default() }, Action::Discard).await?;
        }
        producing.release().await;
    }
    let has_workers = !crawl.store.survey().await?.workers.is_empty();
    let enqueued = if options.dry_run { 0 } else { matched };
    let answer =
        json!({ "matched": matched, "enqueued": enqueued, "unrepeatable": unrepeatable, "dry_run": options.dry_run });
    format.show(&answer, || match counted(matched, "task") {
        _ if matched == 0 => "No record matches.".to_owned(),
        count if options.dry_run => format!("Would enqueue {count} again, such as:\n{first}"),
        count if has_workers => format!("Enqueued {count} again."),
        count => format!("Enqueued {count} again. No worker is running; `leveret crawl` fetches them."),
    })?;
    Ok(unrepeatable == 0)
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || value == "" || value.as_array().is_some_and(|list| list.iter().all(Value::is_null))
}

fn tallies(items: &[Item]) -> BTreeMap<String, u64> {
    let mut tallies = BTreeMap::from([("count:items".to_owned(), items.len() as u64)]);
    for (name, value) in items.iter().flatten() {
        *tallies.entry(format!("tried:{name}")).or_default() += 1;
        *tallies.entry(format!("empty:{name}")).or_default() += u64::from(is_empty(value));
    }
    tallies
}

impl Chosen {
    fn find(crawl: &Crawl, sources: &Sources, options: &RedoOptions) -> Result<Self> {
        let outcomes = if options.empty.is_some() { Outcomes::Fetched } else { Outcomes::All };
        let (selection, chooser) =
            (Selection::build(sources, &crawl.name, options.run, outcomes)?, options.choice.compile()?);
        selection.why_empty.iter().for_each(|why| warn!("{why}"));
        let (mut chosen, mut fields) = (Self::default(), BTreeSet::new());
        selection.each(sources, |line| {
            let damaged = "a record lacks its URL, or is damaged";
            let mut record: Recorded = serde_json::from_slice(line).context(damaged)?;
            let task: RecordedTask = serde_json::from_slice(line).context(damaged)?;
            let Ok(url) = Url::parse(&task.url) else { return Ok(()) };
            let items = std::mem::take(&mut record.items);
            let lacks =
                |field: &String| items.is_empty() || items.iter().any(|item| item.get(field).is_some_and(is_empty));
            if chooser.takes(&url, &task.label) && options.empty.as_ref().is_none_or(lacks) {
                match task.repeat(record.id, &crawl.ignored_params) {
                    Some((task, url)) => {
                        chosen.tasks.push((Recorded { tallies: tallies(&items), ..record }, task, url))
                    }
                    None => chosen.unrepeatable += 1,
                }
            }
            fields.extend(items.into_iter().flatten().map(|(name, _)| name));
            Ok(())
        })?;
        if let Some(field) = options.empty.as_ref().filter(|field| !fields.contains(*field))
            && let Some(meant) = nearest(field, fields.iter().map(String::as_str))
        {
            bail!("--empty: no item has a field `{}`; did you mean `{}`?", excerpt(field), excerpt(meant));
        }
        Ok(chosen)
    }
}
