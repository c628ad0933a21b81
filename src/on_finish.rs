//! `--on-finish`: one worker of the fleet runs a command when a run has finished.

use std::convert::Infallible;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use leveret_common::Crawl;
use leveret_operator::Status;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Does nothing unless the run has finished, and no worker has seen the command to its end since. So a worker that dies
/// meanwhile leaves it to another.
pub(crate) async fn run_if_due(crawl: &Crawl, command: &str) -> Result<()> {
    let survey = crawl.store.survey().await?;
    // Tasks that are added to a finished run make it finish again.
    let ending = format!("{} {}", survey.run.0, survey.fetched + survey.skipped + survey.failed);
    if survey.total_open() > 0 || crawl.store.announced_ending().await? == ending {
        return Ok(());
    }
    let Some(lock) = crawl.store.try_lock("on-finish").await? else { return Ok(()) };
    let announce = async {
        let status = Status::take(crawl).await?;
        if !status.finished || crawl.store.announced_ending().await? == ending {
            return Ok(());
        }
        let ran = run(command, &status).await;
        crawl.store.announce_ending(&ending).await?;
        ran
    };
    let announced = announce.await;
    lock.release().await;
    announced
}

/// For a worker that stays from run to run.
pub(crate) async fn watch(crawl: &Crawl, command: &str) -> Infallible {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        if let Err(error) = run_if_due(&crawl.patient(), command).await {
            tracing::error!("{error:#}");
        }
    }
}

async fn run(command: &str, status: &Status) -> Result<()> {
    let mut shell = Command::new("sh");
    // The summary or the records may have stdout.
    shell.args(["-c", command]).stdin(Stdio::piped()).stdout(std::io::stderr()).kill_on_drop(true);
    let mut child = shell.spawn().context("cannot start the command of --on-finish")?;
    if let Some(mut input) = child.stdin.take() {
        // It need not read its input.
        let _ = input.write_all((serde_json::to_string(status)? + "\n").as_bytes()).await;
    }
    let ended = child.wait().await?;
    ensure!(ended.success(), "the command of --on-finish failed ({ended}), and is not run again for this run");
    Ok(())
}
