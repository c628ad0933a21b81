//! Notices what the broker has deleted: by a policy, or in a purge. It says nothing itself, but the ledger knows.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::dead_letters::{self, Action, Filter};
use crate::progress::{REPORT_TIME, Snapshot};
use crate::store::{LedgerKey, Survey};
use crate::task::Token;
use crate::text::counted;
use crate::{Crawl, Result};

/// A dead letter takes milliseconds from its nack to `failed_urls`, and on a busy broker seconds.
const ARRIVAL_TIME: Duration = Duration::from_secs(4);

/// What has become of the tasks that the ledger has as failed.
#[derive(Default)]
pub struct Letters {
    /// Every task in `failed_urls`, with whether it failed in this run.
    pub present: Vec<(LedgerKey, bool)>,
    pub discarded: Vec<LedgerKey>,
    pub missing: Vec<LedgerKey>,
}

/// Looks for the dead letters of `failed`, and waits a moment for any that are still on their way.
pub async fn find_letters(crawl: &Crawl, survey: &Survey, failed: &[(LedgerKey, Token)]) -> Result<Letters> {
    let start = Instant::now();
    loop {
        let letters = dead_letters::review(crawl, &Filter::default(), Action::Look).await?;
        let keys: HashSet<LedgerKey> = letters.iter().filter_map(|letter| letter.key).collect();
        let present = letters
            .iter()
            .filter_map(|letter| Some((letter.key?, letter.run.map_or(survey.forgot, |run| run == survey.run))));
        let mut found = Letters { present: present.collect(), ..Letters::default() };
        let absent: Vec<_> = failed.iter().filter(|(key, _)| !keys.contains(key)).collect();
        for absent in absent.chunks(2000) {
            // An operator who removes a dead letter removes its details too, and the broker does not.
            let details = crawl.store.why(&absent.iter().map(|(_, token)| *token).collect::<Vec<_>>()).await?;
            for ((key, _), details) in absent.iter().zip(details) {
                if details.is_some() { &mut found.missing } else { &mut found.discarded }.push(*key);
            }
        }
        if found.missing.is_empty() {
            return Ok(found);
        }
        while crawl.broker.depths().await?.failed.messages <= letters.len() as u64 {
            if start.elapsed() > ARRIVAL_TIME {
                return Ok(found);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        if start.elapsed() > ARRIVAL_TIME * 2 {
            return Ok(found);
        }
    }
}

/// For a run that has finished: counts its missing dead letters, and notes that for `status`.
pub async fn count_missing_letters(crawl: &Crawl) -> Result<()> {
    let survey = crawl.store.survey().await?;
    // A ledger that went back in time may still have letters that were reviewed since.
    let (start, mut may_miss) = (Instant::now(), survey.failed > 0 && !survey.forgot);
    while may_miss && start.elapsed() < ARRIVAL_TIME / 4 {
        may_miss = survey.explained > crawl.broker.depths().await?.failed.messages;
        tokio::time::sleep(Duration::from_millis(if may_miss { 50 } else { 0 })).await;
    }
    let mut missing = 0;
    if may_miss {
        let mut failed = Vec::new();
        crawl.store.each_entry(survey.run, |entry| failed.extend(entry.token.map(|token| (entry.key, token)))).await?;
        missing = find_letters(crawl, &survey, &failed).await?.missing.len() as u64;
    }
    if missing != survey.missing_letters {
        crawl.store.set_missing_letters(survey.run, missing).await?;
    }
    Ok(())
}

/// How many tasks the queues and the workers hold. `None` if the crawl has moved since `survey`, or a consumer may hold
/// some that nobody counts.
pub async fn count_in_sight(crawl: &Crawl, survey: &Survey) -> Result<Option<u64>> {
    let (start, mut most) = (Instant::now(), 0);
    // A task between two queues is counted by neither, so the largest of several counts holds.
    while most < survey.total_open() && start.elapsed() < REPORT_TIME {
        let snapshot = Snapshot::take(crawl).await?;
        if snapshot.survey.activity != survey.activity || snapshot.has_strangers() {
            return Ok(None);
        }
        let Snapshot { survey, depths } = &snapshot;
        let held: u64 = survey.workers.iter().map(|worker| worker.held).sum();
        let packed = if depths.packed.messages + held > 0 { survey.packed } else { 0 };
        most = most.max(depths.total_ready() + depths.total_waiting() + held + packed);
        crawl.broker.confirm_empty(snapshot.unproven(true)).await?;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(Some(most))
}

/// What to tell the user, if anything is missing.
pub fn explain(tasks: u64, letters: u64) -> Option<String> {
    let parts = [(tasks, "task", "without being done"), (letters, "dead letter", "without being reviewed")];
    let parts = parts.iter().filter(|(count, ..)| *count > 0);
    let gone: Vec<_> =
        parts.map(|(count, noun, how)| format!("{} left RabbitMQ {how}", counted(*count, noun))).collect();
    let again =
        if tasks > 0 { " Enqueue the same seeds again for those that are missing, or use --fresh." } else { "" };
    (!gone.is_empty()).then(|| {
        format!(
            "{}. The likely cause is a policy's message-ttl, max-length or delivery-limit, or a purge; see `rabbitmqctl \
             list_policies` and `leveret doctor`.{again}",
            gone.join(", and ")
        )
    })
}
