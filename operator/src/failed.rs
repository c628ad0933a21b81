//! `leveret failed`: list, retry or discard dead letters.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use leveret_common::Crawl;
use leveret_common::dead_letters::{self, Action, DeadLetter, Filter};
use leveret_common::text::{counted, readable, thousands};
use serde_json::json;

use crate::show::{Format, json, say, table};

const GROUPS: usize = 10;

#[derive(Clone, Debug, clap::Subcommand)]
pub enum FailedCommand {
    /// Show dead letters, after their counts by reason, host and run
    List {
        #[command(flatten)]
        filter: Filter,
        /// Show only the newest of them; 0 shows all [default: 50, or all with --json]
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Queue dead letters again, with their attempts reset
    Retry(Change),
    /// Remove dead letters for good
    Discard(Change),
}

#[derive(Clone, Debug, clap::Args)]
pub struct Change {
    #[command(flatten)]
    filter: Filter,
    /// Every dead letter, where no filter is given
    #[arg(long)]
    all: bool,
    /// Only show what would be done
    #[arg(long)]
    dry_run: bool,
}

impl FailedCommand {
    /// Changing every dead letter must be asked for in so many words.
    pub fn lacks_filter(&self) -> bool {
        matches!(self, Self::Retry(change) | Self::Discard(change) if change.filter.is_empty() && !change.all)
    }
}

pub async fn failed(crawl: &Crawl, command: &FailedCommand, format: Format) -> Result<()> {
    let (change, action, verb, done) = match command {
        FailedCommand::List { filter, limit } => {
            return list(&dead_letters::review(crawl, filter, Action::Look).await?, filter, *limit, format);
        }
        FailedCommand::Retry(change) => (change, Action::Retry, "retry", "Retried"),
        FailedCommand::Discard(change) => (change, Action::Discard, "discard", "Discarded"),
    };
    let letters =
        dead_letters::review(crawl, &change.filter, if change.dry_run { Action::Look } else { action }).await?;
    let (count, changed) =
        (counted(letters.len() as u64, "dead letter"), if change.dry_run { 0 } else { letters.len() });
    let has_workers = !crawl.store.survey().await?.workers.is_empty();
    let answer = json!({ "matched": letters.len(), done.to_lowercase(): changed, "dry_run": change.dry_run });
    format.show(&answer, || match action {
        _ if letters.is_empty() => "No dead letter matches.".to_owned(),
        _ if change.dry_run => format!("Would {verb} {count}.\n{}", describe(&letters, GROUPS)),
        Action::Retry if !has_workers => format!("{done} {count}. No worker is running; `leveret crawl` fetches them."),
        _ => format!("{done} {count}."),
    })
}

pub(crate) fn list(letters: &[DeadLetter], filter: &Filter, limit: Option<usize>, format: Format) -> Result<()> {
    let limit = limit.or((format == Format::Text).then_some(50)).filter(|limit| *limit > 0).unwrap_or(usize::MAX);
    if format == Format::Json {
        for letter in newest(letters, limit) {
            if !say(&json(letter)?)? {
                break;
            }
        }
    } else if letters.is_empty() {
        say(if filter.is_empty() { "There are no dead letters." } else { "No dead letter matches." })?;
    } else {
        say(&format!("{}.\n{}", counted(letters.len() as u64, "dead letter"), describe(letters, limit)))?;
    }
    Ok(())
}

fn newest(letters: &[DeadLetter], most: usize) -> &[DeadLetter] {
    &letters[letters.len().saturating_sub(most)..]
}

/// The counts of each value of `key`, largest first.
pub(crate) fn group<'a>(
    letters: impl Iterator<Item = &'a DeadLetter>,
    key: fn(&DeadLetter) -> &str,
) -> Vec<(&'a str, u64)> {
    let mut counts = HashMap::new();
    letters.for_each(|letter| *counts.entry(key(letter)).or_insert(0) += 1);
    let mut groups: Vec<_> = counts.into_iter().collect();
    groups.sort_unstable_by_key(|(name, count)| (std::cmp::Reverse(*count), *name));
    groups
}

/// The counts of each run, the latest first.
pub(crate) fn by_run<'a>(letters: impl Iterator<Item = &'a DeadLetter>) -> Vec<(String, u64)> {
    let mut counts = BTreeMap::new();
    letters.for_each(|letter| *counts.entry(letter.run).or_insert(0) += 1);
    counts
        .into_iter()
        .rev()
        .map(|(run, count)| (run.map_or("(none)".to_owned(), |run| run.to_string()), count))
        .collect()
}

fn describe(letters: &[DeadLetter], most: usize) -> String {
    let counts = |heading, key| {
        let groups = group(letters.iter(), key);
        let rest = groups.get(GROUPS..).filter(|rest| !rest.is_empty());
        let rest = rest
            .map(|rest| [thousands(rest.iter().map(|(_, count)| count).sum()), counted(rest.len() as u64, "other")]);
        let name = |name: &str| if name.is_empty() { "(none)".to_owned() } else { name.to_owned() };
        table(
            [">count", heading],
            groups.iter().take(GROUPS).map(|(one, count)| [thousands(*count), name(one)]).chain(rest),
        )
    };
    let rows = newest(letters, most).iter().map(|letter| {
        let at = letter.failed_at.map_or("-".to_owned(), |at| at.to_rfc3339_opts(chrono::SecondsFormat::Secs, true));
        [
            at,
            letter.reason.clone(),
            letter.attempts.to_string(),
            readable(&letter.url).into_owned(),
            letter.detail.clone(),
        ]
    });
    let more = if letters.len() > most {
        format!("\nThese are the newest {most}; `leveret failed list --limit 0` shows all.")
    } else {
        String::new()
    };
    let rows = table(["failed at", "reason", ">attempts", "url", "detail"], rows);
    let runs = by_run(letters.iter()).into_iter().take(GROUPS).map(|(run, count)| [thousands(count), run]);
    let (reasons, hosts) = (counts("reason", |letter| &letter.reason), counts("host", |letter| &letter.host));
    format!("\n{reasons}\n{hosts}\n{}\n{rows}{more}", table([">count", "run"], runs))
}
