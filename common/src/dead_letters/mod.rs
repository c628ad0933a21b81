//! Reviews `failed_urls`. Letters are listed from what Redis knows of them. The queue itself is gone through only to
//! change it, or when its count differs from Redis's.

mod filter;
mod letter;
mod pass;
mod retry;

use std::time::{Duration, Instant};

use tracing::info;

pub use self::filter::Filter;
use self::letter::UNKNOWN;
pub use self::letter::{DeadLetter, Identity};
pub use self::pass::Action;
use crate::broker::Queue;
use crate::store::Survey;
use crate::{Crawl, Result};

/// A letter's details are written before its nack, and it takes at most about this long to follow them.
const ARRIVAL_TIME: Duration = Duration::from_secs(2);

/// Applies `action` to the dead letters that `filter` matches, and returns them, oldest first. Any whose task has
/// been fetched since is left out, and a change removes it.
pub async fn review(crawl: &Crawl, filter: &Filter, action: Action) -> Result<Vec<DeadLetter>> {
    // Two reviews at once would each see a part.
    let lock = crawl.store.lock("review", || info!("waiting for another review of the dead letters to end")).await?;
    let reviewed = review_alone(crawl, filter, action).await;
    lock.release().await;
    let mut letters = reviewed?;
    letters.sort_by_key(|letter| (letter.failed_at, letter.token.0));
    Ok(letters)
}

/// For a run that has finished: removes the dead letters that it has made good. One worker does it for the fleet.
pub async fn clear_fetched(crawl: &Crawl) -> Result<()> {
    let (survey, count) = (crawl.store.survey().await?, crawl.broker.depth(Queue::Failed).await?.messages);
    let has_older = count > survey.failed.saturating_sub(survey.revived);
    if has_older && survey.fetched > 0 && crawl.store.is_first_at(survey.run, survey.activity).await? {
        review(crawl, &Filter { among: Some(Default::default()), ..Filter::default() }, Action::Discard).await?;
    }
    Ok(())
}

async fn review_alone(crawl: &Crawl, filter: &Filter, action: Action) -> Result<Vec<DeadLetter>> {
    let count = crawl.broker.depths().await?.failed.messages;
    if count == 0 {
        return Ok(Vec::new());
    }
    let survey = crawl.store.survey().await?;
    let is_meant = |letter: &DeadLetter| filter.matches(letter, [survey.run, survey.previous]);
    if let Some(mut letters) = known(crawl, &survey, count).await? {
        let all = letters.len();
        if survey.fetched > 0 {
            let mut fetched = letter::are_fetched(crawl, letters.iter()).await?.into_iter();
            letters.retain(|_| fetched.next() != Some(true));
        }
        let has_fetched = letters.len() < all;
        letters.retain(is_meant);
        if action == Action::Look || letters.is_empty() && !has_fetched {
            return Ok(letters);
        }
    }
    pass::go_through(crawl, &is_meant, action).await
}

/// The letters as Redis has them, if the broker's `count` bears that out.
async fn known(crawl: &Crawl, survey: &Survey, count: u64) -> Result<Option<Vec<DeadLetter>>> {
    let whys = crawl.store.every_why().await?;
    let (start, copies) = (Instant::now(), whys.values().map(|why| why.copies).sum::<u64>());
    if survey.doubts_letters || copies < count {
        return Ok(None);
    }
    while copies > count && copies > crawl.broker.depth(Queue::Failed).await?.messages {
        if survey.workers.is_empty() || start.elapsed() > ARRIVAL_TIME {
            return Ok(None);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let letters = whys.into_iter().filter_map(|(token, why)| {
        let (copies, letter) = (why.copies as usize, DeadLetter::new(token, why)?);
        // Copies of a task are one letter, but equal messages that are no task are not.
        let times = if letter.key.is_some() { copies.min(1) } else { copies };
        Some(std::iter::repeat_n(letter, times))
    });
    Ok(Some(letters.flatten().collect()))
}
