//! `leveret worker`, and what follows when a worker has ended.

use anyhow::Result;
use leveret_common::{Crawl, losses};
use leveret_operator::{Bounds, Status};
use leveret_worker::{Exit, ExitReason, Plan, WorkerOptions};
use tokio_util::sync::CancellationToken;
use tracing::error;

use crate::exit::OutOfBounds;
use crate::on_finish;

/// Returns false if the crawl has finished, and the broker deleted a part of it.
pub(crate) async fn work(
    crawl: &Crawl,
    plan: Plan,
    options: &WorkerOptions,
    bounds: &Bounds,
    signal: CancellationToken,
) -> Result<bool> {
    let (working, command) = (leveret_worker::run(plan, crawl, signal, None), options.on_finish.as_deref());
    let exit = match command.filter(|_| !options.until_done) {
        Some(command) => {
            tokio::select! { exit = working => exit?, never = on_finish::watch(crawl, command) => match never {} }
        }
        None => working.await?,
    };
    let announced = announce(crawl, command, &exit).await;
    let survey = if exit.reason == ExitReason::Finished { crawl.store.survey().await.ok() } else { None };
    let is_judged = survey.as_ref().is_some_and(|survey| bounds.may_be_missed(survey.fetched));
    let losses = survey.and_then(|survey| losses::explain(survey.missing, survey.missing_letters));
    losses.iter().for_each(|losses| error!("{losses}"));
    exit.log();
    if is_judged && losses.is_none() {
        judge(bounds, &Status::take(crawl).await?)?;
    }
    Ok(losses.is_none() && announced)
}

/// Returns false if the command of `--on-finish` has failed.
pub(super) async fn announce(crawl: &Crawl, command: Option<&str>, exit: &Exit) -> bool {
    let Some(command) = command.filter(|_| matches!(exit.reason, ExitReason::Finished | ExitReason::IdleTimeout))
    else {
        return true;
    };
    on_finish::run_if_due(crawl, command).await.inspect_err(|error| error!("{error:#}")).is_ok()
}

pub(super) fn judge(bounds: &Bounds, status: &Status) -> Result<(), OutOfBounds> {
    Some(bounds.missed_by(status)).filter(|missed| !missed.is_empty()).map_or(Ok(()), |missed| Err(OutOfBounds(missed)))
}
