//! `leveret worker`, and `leveret crawl`: a producer and a worker in one process.

use std::time::Duration;

use anyhow::{Result, ensure};
use leveret_common::{Crawl, losses};
use leveret_operator::Status;
use leveret_producer::{Enqueue, Enqueued};
use leveret_worker::{Exit, ExitReason, Plan};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

/// A seed file that is read within this time is whole before the first request, so its priorities hold exactly.
const HEAD_START: Duration = Duration::from_secs(3);

pub(crate) struct Crawled {
    pub enqueued: Option<Enqueued>,
    pub exit: Exit,
    pub status: Status,
}

/// Returns false if the crawl has finished, and the broker deleted a part of it.
pub(crate) async fn work(crawl: &Crawl, plan: Plan, signal: CancellationToken) -> Result<bool> {
    let exit = leveret_worker::run(plan, crawl, signal, None).await?;
    let survey = if exit.reason == ExitReason::Finished { crawl.store.survey().await.ok() } else { None };
    let losses = survey.and_then(|survey| losses::explain(survey.missing, survey.missing_letters));
    losses.iter().for_each(|losses| error!("{losses}"));
    exit.log();
    Ok(losses.is_none())
}

pub(crate) async fn crawl(
    crawl: &Crawl,
    seeds: Option<Enqueue>,
    plan: Plan,
    signal: &CancellationToken,
) -> Result<Crawled> {
    // Whichever part ends for good takes the other with it.
    let (end, seeded) = (signal.child_token(), CancellationToken::new());
    if seeds.is_none() {
        ensure!(!Status::take(crawl).await?.is_unseeded(), "there is no crawl to resume; give a seed file or a URL");
        seeded.cancel();
    } else {
        crawl.broker.declare().await?;
    }
    let produce = async {
        let Some(seeds) = seeds else { return Ok(None) };
        let enqueued = seeds.run(crawl, &end).await.and_then(|enqueued| {
            info!("{}", enqueued.summary());
            enqueued.advice().inspect(|advice| warn!("{advice}"));
            ensure!(
                enqueued.read > enqueued.invalid || enqueued.interrupted,
                "no seed could be read, so there is nothing to crawl"
            );
            Ok(enqueued)
        });
        seeded.cancel();
        enqueued.map(Some).inspect_err(|_| end.cancel())
    };
    let work = async {
        let _ = tokio::time::timeout(HEAD_START, seeded.cancelled()).await;
        let exit = leveret_worker::run(plan, crawl, end.clone(), Some(seeded.clone())).await;
        end.cancel();
        exit
    };
    let (enqueued, exit) = tokio::join!(produce, work);
    Ok(Crawled { enqueued: enqueued?, exit: exit?, status: Status::take(crawl).await? })
}
