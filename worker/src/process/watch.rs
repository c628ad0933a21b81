//! Ends a worker under `--until-done` or `--idle-timeout`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use leveret_common::progress::{self, Progress};
use leveret_common::{Crawl, Result, dead_letters, losses};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::control::{Control, ExitReason};
use crate::options::WorkerOptions;
use crate::stats::Stats;

/// While the ledger awaits tasks, the broker is asked this often whether they still exist.
const CHECK_EVERY: Duration = Duration::from_secs(2);

pub(super) async fn watch(
    crawl: Crawl,
    options: Arc<WorkerOptions>,
    control: Arc<Control>,
    stats: Arc<Stats>,
    seeded: Option<CancellationToken>,
) -> Result<()> {
    let (until_done, idle_timeout) = (options.until_done, options.idle_timeout);
    if !until_done && idle_timeout.is_none() {
        return Ok(());
    }
    if let Some(seeded) = seeded {
        seeded.cancelled().await;
    }
    let mut orders = control.orders.subscribe();
    let (mut checked, mut said) = (Instant::now(), None);
    // Since when nothing has happened, and the counts that show it.
    let mut idle: Option<(Instant, (u64, u64))> = None;
    while orders.changed().await.is_ok() {
        let is_open = orders.borrow_and_update().open > 0;
        if stats.held.load(Relaxed) > 0 || stats.connecting.load(Relaxed) || is_open && checked.elapsed() < CHECK_EVERY
        {
            idle = None;
            continue;
        }
        checked = Instant::now();
        let (snapshot, progress) = progress::look(&crawl).await?;
        if until_done && progress == Progress::Finished {
            losses::count_missing_letters(&crawl).await?;
            dead_letters::clear_fetched(&crawl).await?;
            control.stop(Ok(ExitReason::Finished));
        }
        let kind = std::mem::discriminant(&progress);
        match progress {
            Progress::Working
                if snapshot.is_quiet() && snapshot.survey.awaits_beat() && said.replace(kind) != Some(kind) =>
            {
                warn!("{}", progress::AWAITS_BEAT)
            }
            Progress::Unseeded if said.replace(kind) != Some(kind) => {
                info!("the crawl has no seeds yet; waiting for them")
            }
            // A worker that is joining or leaving looks like a stranger for a moment.
            Progress::Doubtful(left)
                if left + Duration::from_secs(1) < crawl.settle_time && said.replace(kind) != Some(kind) =>
            {
                warn!(
                    "the queues are empty, but Redis has lost data, a queue was purged, or a consumer belongs to no live \
                 worker, so a task may be out of sight; waiting {} s to be sure",
                    left.as_secs() + 1
                )
            }
            _ => {}
        }
        let counts = (snapshot.survey.activity, stats.received.load(Relaxed));
        let is_idle = snapshot.is_quiet() && snapshot.survey.total_open() == 0;
        idle = is_idle.then(|| idle.filter(|(_, then)| *then == counts).unwrap_or((checked, counts)));
        if idle.zip(idle_timeout).is_some_and(|((since, _), timeout)| since.elapsed() >= timeout) {
            control.stop(Ok(ExitReason::IdleTimeout));
        }
    }
    Ok(())
}
