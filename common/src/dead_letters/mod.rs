//! Reviews `failed_urls`. A review holds the dead letters unacked, so whatever happens to it, none is lost.

mod filter;

use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use serde::Serialize;
use tracing::info;

pub use filter::Filter;

use crate::broker::{Delivery, Message, Publisher, Queue, Route, Subscription};
use crate::intake::{self, BeginError, Intake, Offer};
use crate::record::Reason;
use crate::store::{Edit, FailedAttempt, Hold};
use crate::task::{Stamp, Task, Token, host_of};
use crate::text::{excerpt, without_password};
use crate::{Crawl, Error, Result, crash};

const BATCH: usize = 2000;
/// The reason of a dead letter whose details Redis has lost.
const UNKNOWN: &str = "unknown";
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
const LONGEST_REVIEW: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Serialize)]
pub struct DeadLetter {
    /// For a message that is no task, the start of its text.
    pub url: String,
    pub reason: String,
    pub detail: String,
    pub attempts: u32,
    pub failed_at: Option<DateTime<Utc>>,
    pub host: String,
    /// `None` for a message that is no task.
    pub id: Option<crate::fingerprint::Fingerprint>,
    #[serde(skip)]
    token: Token,
}

impl DeadLetter {
    fn read(crawl: &Crawl, body: &[u8]) -> Self {
        let mut letter = Self {
            url: String::new(),
            reason: UNKNOWN.to_owned(),
            detail: "Redis no longer has the details".to_owned(),
            attempts: 0,
            failed_at: None,
            host: String::new(),
            id: None,
            token: Token::of_message(body),
        };
        match Task::from_message(body) {
            Ok((task, url)) => {
                letter.id = Some(task.stamp.as_ref().map_or_else(|| crawl.fingerprint(&task, &url), |stamp| stamp.id));
                (letter.url, letter.host) = (without_password(&task.url).into_owned(), host_of(&url).to_owned());
                if let Some(stamp) = task.stamp {
                    (letter.token, letter.attempts) = (stamp.token, stamp.attempts + 1);
                }
            }
            Err(error) => {
                letter.url = excerpt(&String::from_utf8_lossy(&body[..body.len().min(1024)]));
                (letter.reason, letter.detail) = (Reason::InvalidTask.to_string(), error.to_string());
            }
        }
        letter
    }

    fn explain(&mut self, why: FailedAttempt) {
        (self.reason, self.detail, self.attempts, self.failed_at) = (why.reason, why.detail, why.attempt, Some(why.at));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Look,
    Retry,
    Discard,
}

/// Applies `action` to the dead letters that `filter` matches, and returns them, oldest first.
pub async fn review(crawl: &Crawl, filter: &Filter, action: Action) -> Result<Vec<DeadLetter>, BeginError> {
    // Two reviews at once would each see a part.
    let lock = crawl.store.lock("review", || info!("waiting for another review of the dead letters to end")).await?;
    let reviewed = review_alone(crawl, filter, action).await;
    let _ = crawl.store.set_under_review(0, LONGEST_REVIEW).await;
    lock.release().await;
    reviewed
}

async fn review_alone(crawl: &Crawl, filter: &Filter, action: Action) -> Result<Vec<DeadLetter>, BeginError> {
    let count = crawl.broker.depths().await?.failed.messages;
    if count == 0 {
        return Ok(Vec::new());
    }
    crawl.broker.check().await?;
    crawl.store.set_under_review(count, LONGEST_REVIEW.min(Duration::from_millis(5000 + count))).await?;
    let mut subscription = Subscription::open(&crawl.broker, "review").await?;
    let mut held = subscription.look(Queue::Failed, count as usize, LONGEST_SILENCE).await?.into_iter();
    if (held.len() as u64) < count {
        let cause =
            format!("RabbitMQ handed over only {} of {count} dead letters, so none was changed; try again", held.len());
        return Err(Error::Away(cause).into());
    }
    let (mut matched, mut left, mut producing) = (Vec::new(), 0, None);
    loop {
        let mut batch: Vec<_> =
            held.by_ref().take(BATCH).map(|one| (DeadLetter::read(crawl, &one.body), one)).collect();
        if batch.is_empty() {
            break;
        }
        let whys = crawl.store.why(&batch.iter().map(|(letter, _)| letter.token).collect::<Vec<_>>()).await?;
        batch.iter_mut().zip(whys).for_each(|((letter, _), why)| why.into_iter().for_each(|why| letter.explain(why)));
        left += batch.len();
        batch.retain(|(letter, _)| filter.matches(letter));
        matched.extend(batch.iter().map(|(letter, _)| letter.clone()));
        if action == Action::Look || batch.is_empty() {
            continue;
        }
        if action == Action::Retry {
            let retrier = match &mut producing {
                Some(retrier) => retrier,
                none => none.insert(Retrier::begin(crawl).await?),
            };
            retrier.retry(&batch).await?;
        }
        // A message that is no task keeps its token when it is retried, and may have failed again already.
        let gone = batch.iter().filter(|(letter, _)| action == Action::Discard || letter.id.is_some());
        let gone: Vec<Token> = gone.map(|(letter, _)| letter.token).collect();
        left -= batch.len();
        batch.into_iter().for_each(|(_, delivery)| delivery.ack());
        subscription.flush().await;
        crash::point("retry_acked", "");
        if !gone.is_empty() {
            crawl.store.drop_why(&gone).await?;
        }
    }
    subscription.close().await?;
    if let Some(retrier) = producing {
        retrier.hold.release().await;
    }
    await_return(crawl, left as u64).await?;
    Ok(matched)
}

/// The next review must find every dead letter that this one held and left.
async fn await_return(crawl: &Crawl, left: u64) -> Result<()> {
    let start = Instant::now();
    while crawl.broker.depths().await?.failed.messages < left && start.elapsed() < LONGEST_REVIEW {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

struct Retrier {
    crawl: Crawl,
    publisher: Publisher,
    run: crate::task::Run,
    hold: Hold,
}

impl Retrier {
    async fn begin(crawl: &Crawl) -> Result<Self, BeginError> {
        let (run, hold) = intake::begin(crawl, false).await?;
        Ok(Self { crawl: crawl.clone(), publisher: Publisher::start(&crawl.broker), run, hold })
    }

    /// Clears the ledger, publishes, and gets the confirms. Only then may the dead letters be acked.
    async fn retry(&self, batch: &[(DeadLetter, Delivery)]) -> Result<()> {
        let (mut offers, mut unreadable) = (Vec::new(), Vec::new());
        for (letter, delivery) in batch {
            let (Ok((mut task, url)), Some(id)) = (Task::from_message(&delivery.body), letter.id) else {
                unreadable.push(Message { route: Route::To(Queue::Ready(0)), body: delivery.body.clone().into() });
                continue;
            };
            let mut stamp = Stamp::new(id, self.run, Token::random());
            if let Some(old) = task.stamp.take() {
                (stamp.depth, stamp.parent, stamp.scope) = (old.depth, old.parent, old.scope);
            }
            let level = task.priority.unwrap_or(0);
            offers.push(Offer::new(task, &url, stamp, level));
        }
        self.crawl.store.edit(Edit::Retry, &offers.iter().map(Offer::entry).collect::<Vec<_>>()).await?;
        crash::point("retry_cleared", "");
        Intake::new(&self.crawl, self.publisher.clone(), false).send(self.run, offers).land().await?;
        self.publisher.publish(unreadable).await?;
        crash::point("retry_marked", "");
        Ok(())
    }
}
