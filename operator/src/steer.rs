//! The commands that change a crawl: pause, resume, stop, forget and reset.

use std::io::{BufRead, IsTerminal};

use anyhow::{Result, bail, ensure};
use leveret_common::Crawl;
use leveret_common::orders::{self, Order};
use leveret_common::progress::Snapshot;
use leveret_common::store::{Edit, LedgerKey};
use leveret_common::task::Task;
use leveret_common::text::{counted, thousands};
use serde_json::json;
use tracing::warn;

use crate::show::Format;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Steer {
    Pause,
    Resume,
    Stop,
}

pub async fn steer(crawl: &Crawl, order: Steer, format: Format) -> Result<()> {
    let workers = crawl.store.survey().await?.workers.len() as u64;
    match order {
        Steer::Stop => crawl.store.stop_workers().await?,
        _ => orders::give(crawl, Order::pause(order == Steer::Pause)).await?,
    }
    let name = ["pause", "resume", "stop"][order as usize];
    format.show(&json!({ "order": name, "workers": workers }), || match order {
        Steer::Pause => {
            format!("Paused, for {} and any that join, until `leveret resume`.", counted(workers, "worker"))
        }
        Steer::Resume => format!("Resumed, with {}.", counted(workers, "worker")),
        Steer::Stop => format!("Asked {} to finish what is in flight and exit.", counted(workers, "worker")),
    })
}

/// Takes URLs, or `-` for one on each line of stdin. Returns whether all of them were URLs.
pub async fn forget(crawl: &Crawl, urls: &[String], format: Format) -> Result<bool> {
    let (mut keys, mut read, mut forgotten, mut invalid) = (Vec::<(LedgerKey, &str)>::new(), 0u64, 0u64, 0u64);
    let stdin = urls.iter().any(|url| url == "-").then(|| std::io::BufReader::new(std::io::stdin()).split(b'\n'));
    let typed = urls.iter().filter(|url| *url != "-").map(|url| (Ok(url.clone().into_bytes()), 0));
    let mut lines = typed.chain(stdin.into_iter().flatten().zip(1u64..)).peekable();
    while let Some((line, number)) = lines.next() {
        let line = line?;
        let line = String::from_utf8_lossy(&line);
        let text = line.trim_start_matches('\u{feff}').trim();
        match Task::typed(text) {
            _ if text.is_empty() || text.starts_with('#') => {}
            Ok((task, url)) => keys.push((crawl.fingerprint(&task, &url).into(), "")),
            Err(cause) => {
                warn!("{}{cause}", if number > 0 { format!("stdin:{number}: ") } else { String::new() });
                invalid += 1;
            }
        }
        if keys.len() >= 2000 || lines.peek().is_none() {
            forgotten +=
                crawl.store.edit(Edit::Forget, &keys).await?.changed.into_iter().filter(|changed| *changed).count()
                    as u64;
            read += keys.drain(..).count() as u64;
        }
    }
    let answer = json!({ "forgotten": forgotten, "unchanged": read - forgotten, "invalid": invalid });
    format.show(&answer, || {
        let rest = format!(" {} unknown in this run, or still queued.", thousands(read - forgotten));
        format!("Forgot {}.{}", counted(forgotten, "URL"), if read > forgotten { &rest } else { "" })
    })?;
    Ok(invalid == 0)
}

/// Asks the person at the terminal.
async fn confirm(question: String) -> Result<()> {
    ensure!(std::io::stdin().is_terminal(), "reset erases queued tasks and dead letters; pass --yes to confirm");
    eprint!("{question} [y/N] ");
    let answer =
        tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await?.transpose()?.unwrap_or_default();
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was erased");
    Ok(())
}

pub async fn reset(crawl: &Crawl, confirmed: bool, format: Format) -> Result<()> {
    let snapshot = Snapshot::take(crawl).await?;
    let (workers, producers) = (snapshot.survey.workers.len() as u64, snapshot.survey.producers);
    if workers + producers > 0 {
        bail!(
            "{} and {} are at work, or were a few seconds ago; end them first, with `leveret stop` for the workers",
            counted(workers, "worker"),
            counted(producers, "producer")
        );
    }
    let (tasks, letters) = (snapshot.unfinished(), snapshot.depths.failed.messages);
    let what = format!("{}, {} and the ledger", counted(tasks, "task"), counted(letters, "dead letter"));
    if !confirmed {
        confirm(format!("Erase {what}? Results are kept.")).await?;
    }
    crawl.broker.check().await?;
    // The ledger goes first: without it tasks are only fetched again, but alone it would call erased tasks queued.
    crawl.store.erase().await?;
    crawl.broker.erase().await?;
    format.show(&json!({ "tasks": tasks, "dead_letters": letters }), || format!("Erased {what}."))
}
