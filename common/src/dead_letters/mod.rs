//! Reviews `failed_urls`. A dead letter is acked only when it is safe again, so whatever happens to a review, none is lost.

mod filter;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tracing::info;

pub use filter::Filter;

use crate::broker::{Delivery, Message, Publisher, Queue, Route, Subscription};
use crate::intake::{self, Intake, Offer};
use crate::producing::Producing;
use crate::record::Reason;
use crate::store::{Edit, FailedAttempt, LedgerKey, Survey};
use crate::task::{Run, Stamp, Task, Token, host_of};
use crate::text::{counted, excerpt, without_password};
use crate::{Crawl, Error, Result, crash};

/// The reason of a dead letter whose details Redis has lost.
const UNKNOWN: &str = "unknown";
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// And a millisecond for each letter. A policy may be deleting them meanwhile.
const RETURN_TIME: Duration = Duration::from_secs(3);
const LONGEST_REVIEW: Duration = Duration::from_secs(120);

/// Tells a dead letter from every other, and from a later failure of the same task.
pub type Identity = (Token, Option<DateTime<Utc>>);

#[derive(Clone, Debug, Serialize, Deserialize)]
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
    /// The run that it failed in. `None` for a message that another client published.
    #[serde(serialize_with = "run_name", deserialize_with = "named_run")]
    pub run: Option<Run>,
    #[serde(skip)]
    pub(crate) key: Option<LedgerKey>,
    #[serde(skip)]
    token: Token,
}

fn run_name<S: serde::Serializer>(run: &Option<Run>, serializer: S) -> Result<S::Ok, S::Error> {
    run.map(|run| run.to_string()).serialize(serializer)
}

fn named_run<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Run>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.as_deref().and_then(Run::parse))
}

impl DeadLetter {
    pub fn identity(&self) -> Identity {
        (self.token, self.failed_at)
    }

    fn read(crawl: &Crawl, body: &[u8]) -> Self {
        let mut letter = Self {
            url: String::new(),
            reason: UNKNOWN.to_owned(),
            detail: "Redis no longer has the details, or a policy of the broker's moved it here".to_owned(),
            attempts: 0,
            failed_at: None,
            host: String::new(),
            id: None,
            run: None,
            key: None,
            token: Token::of_message(body),
        };
        match Task::from_message(body) {
            Ok((task, url)) => {
                letter.id = Some(task.stamp.as_ref().map_or_else(|| crawl.fingerprint(&task, &url), |stamp| stamp.id));
                (letter.url, letter.host) = (without_password(&task.url).into_owned(), host_of(&url).to_owned());
                letter.key = letter.id.map(LedgerKey::from);
                if let Some(stamp) = task.stamp {
                    letter.key = Some(stamp.ledger_key(task.force).into());
                    letter.run = Some(stamp.run).filter(|run| *run != Run::default());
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

/// Applies `action` to the dead letters that `filter` matches, and returns them, oldest first. Any whose task has
/// been fetched since is removed.
pub async fn review(crawl: &Crawl, filter: &Filter, action: Action) -> Result<Vec<DeadLetter>> {
    // Two reviews at once would each see a part.
    let lock = crawl.store.lock("review", || info!("waiting for another review of the dead letters to end")).await?;
    let reviewed = review_alone(crawl, filter, action).await;
    let _ = crawl.store.set_under_review(0, LONGEST_REVIEW).await;
    lock.release().await;
    reviewed
}

/// For a run that has finished: removes the dead letters that it has made good. One worker does it for the fleet.
pub async fn clear_fetched(crawl: &Crawl) -> Result<()> {
    let (survey, count) = (crawl.store.survey().await?, crawl.broker.depths().await?.failed.messages);
    let has_older = count > survey.failed.saturating_sub(survey.revived);
    if has_older && survey.fetched > 0 && crawl.store.is_first_at(survey.run, survey.activity).await? {
        review(crawl, &Filter::default(), Action::Look).await?;
    }
    Ok(())
}

async fn review_alone(crawl: &Crawl, filter: &Filter, action: Action) -> Result<Vec<DeadLetter>> {
    let count = crawl.broker.depths().await?.failed.messages;
    if count == 0 {
        return Ok(Vec::new());
    }
    crawl.broker.check().await?;
    let Survey { run, previous, .. } = crawl.store.survey().await?;
    crawl.store.set_under_review(count, LONGEST_REVIEW.min(Duration::from_millis(5000 + count))).await?;
    let (mut subscription, publisher) =
        (Subscription::open(&crawl.broker, "review").await?, Publisher::start(&crawl.broker));
    publisher.connect().await?;
    let (mut matched, mut unseen, mut left, mut retrier) = (Vec::new(), count as usize, 0, None);
    while unseen > 0 {
        let held = subscription.look(Queue::Failed, unseen, LONGEST_SILENCE).await?;
        if held.is_empty() {
            break;
        }
        unseen = unseen.saturating_sub(held.len());
        let open = without_fetched(crawl, read(crawl, held).await?).await?;
        let (mut chosen, mut kept): (Vec<_>, Vec<_>) =
            open.into_iter().partition(|(letter, _)| filter.matches(letter, [run, previous]));
        matched.extend(chosen.iter().map(|(letter, _)| letter.clone()));
        match action {
            Action::Retry if !chosen.is_empty() => {
                let retrier = match &mut retrier {
                    Some(retrier) => retrier,
                    none => none.insert(Retrier::begin(crawl, publisher.clone()).await?),
                };
                retrier.retry(&chosen).await?;
            }
            Action::Look => kept.append(&mut chosen),
            Action::Retry | Action::Discard => {}
        }
        // The details go first: a letter that has gone while they are still there counts as lost. A message that is no
        // task keeps its token when it is retried, and may have failed again already.
        let gone = chosen.iter().filter(|(letter, _)| action == Action::Discard || letter.id.is_some());
        crawl.store.drop_why(&gone.map(|(letter, _)| letter.token).collect::<Vec<_>>()).await?;
        chosen.into_iter().for_each(|(_, delivery)| delivery.ack());
        left += kept.len() as u64;
        renew(&publisher, kept.into_iter().map(|(_, delivery)| delivery).collect()).await?;
        subscription.flush().await;
        crash::point("retry_acked", "");
    }
    subscription.close().await?;
    if let Some(retrier) = retrier {
        retrier.producing.release().await;
    }
    await_return(crawl, left).await?;
    matched.sort_by_key(|letter| letter.failed_at);
    Ok(matched)
}

async fn read(crawl: &Crawl, held: Vec<Delivery>) -> Result<Vec<(DeadLetter, Delivery)>> {
    // One copy of a task is nacked again whenever it is redelivered. While one of its letters is held, others may go.
    let (batch, mut copies) = (held.into_iter().map(|one| (DeadLetter::read(crawl, &one.body), one)), HashSet::new());
    let (mut batch, repeats): (Vec<_>, Vec<_>) =
        batch.partition(|(letter, _)| letter.key.is_none_or(|key| copies.insert((key, letter.token))));
    repeats.into_iter().for_each(|(_, delivery)| delivery.ack());
    let whys = crawl.store.why(&batch.iter().map(|(letter, _)| letter.token).collect::<Vec<_>>()).await?;
    batch.iter_mut().zip(whys).for_each(|((letter, _), why)| why.into_iter().for_each(|why| letter.explain(why)));
    Ok(batch)
}

/// The ledger has a task as fetched only once its record is safe, so its dead letter may go.
async fn without_fetched(crawl: &Crawl, batch: Vec<(DeadLetter, Delivery)>) -> Result<Vec<(DeadLetter, Delivery)>> {
    let keys: Vec<_> = batch.iter().filter_map(|(letter, _)| letter.key).collect();
    let mut standings = crawl.store.standings(&keys).await?.into_iter();
    let mut is_fetched =
        |letter: &DeadLetter| letter.key.and_then(|_| standings.next()).is_some_and(|now| now.has_record);
    let (fetched, open): (Vec<_>, Vec<_>) = batch.into_iter().partition(|(letter, _)| is_fetched(letter));
    if !fetched.is_empty() {
        info!("cleared {} whose pages have been fetched since", counted(fetched.len() as u64, "dead letter"));
    }
    crawl.store.drop_why(&fetched.iter().map(|(letter, _)| letter.token).collect::<Vec<_>>()).await?;
    fetched.into_iter().for_each(|(_, delivery)| delivery.ack());
    Ok(open)
}

/// Puts a fresh copy of each letter at the end of the queue, and then acks it. To hand it back would count against a
/// policy's delivery limit, at which the broker deletes it. That is done only while the broker takes no messages.
async fn renew(publisher: &Publisher, mut held: Vec<Delivery>) -> Result<()> {
    if publisher.is_blocked() {
        return Ok(());
    }
    let copy = |delivery: &mut Delivery| Message {
        route: Route::To(Queue::Failed),
        body: std::mem::take(&mut delivery.body).into(),
    };
    let confirms: Vec<_> = held.iter_mut().map(|delivery| publisher.publish(vec![copy(delivery)])).collect();
    for (delivery, confirm) in held.into_iter().zip(confirms) {
        tokio::select! {
            biased;
            confirmed = confirm => match confirmed {
                Ok(()) => delivery.ack(),
                Err(Error::TooLarge(_)) => {}
                Err(error) => return Err(error),
            },
            () = publisher.blocked() => {}
            () = tokio::time::sleep(LONGEST_SILENCE) => {
                return Err(Error::Away("RabbitMQ stopped answering during the review, and no letter was lost; try again".into()));
            }
        }
    }
    Ok(())
}

/// The next review must find every dead letter that this one held and left.
async fn await_return(crawl: &Crawl, left: u64) -> Result<()> {
    let start = Instant::now();
    while crawl.broker.depths().await?.failed.messages < left
        && start.elapsed() < RETURN_TIME + Duration::from_millis(left)
    {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

struct Retrier {
    intake: Intake,
    publisher: Publisher,
    run: Run,
    producing: Producing,
    /// A fault can put a task in `failed_urls` twice.
    retried: HashSet<LedgerKey>,
}

impl Retrier {
    async fn begin(crawl: &Crawl, publisher: Publisher) -> Result<Self> {
        intake::prepare(crawl).await?;
        let (run, producing) = intake::join(crawl).await?;
        Ok(Self {
            intake: Intake::new(crawl, publisher.clone(), false),
            publisher,
            run,
            producing,
            retried: HashSet::new(),
        })
    }

    /// Clears the ledger, publishes, and gets the confirms. Only then may the dead letters be acked.
    async fn retry(&mut self, batch: &[(DeadLetter, Delivery)]) -> Result<()> {
        let (mut offers, mut unreadable) = (Vec::new(), Vec::new());
        for (letter, delivery) in batch {
            let (Ok((mut task, url)), Some(id)) = (Task::from_message(&delivery.body), letter.id) else {
                unreadable.push(Message { route: Route::To(Queue::Ready(0)), body: delivery.body.clone().into() });
                continue;
            };
            if letter.key.is_some_and(|key| !self.retried.insert(key)) {
                continue;
            }
            let mut stamp = Stamp::new(id, self.run, Token::random());
            if let Some(old) = task.stamp.take() {
                (stamp.depth, stamp.parent, stamp.scope) = (old.depth, old.parent, old.scope);
            }
            let level = task.priority.unwrap_or(0);
            offers.push(Offer::new(task, &url, stamp, level));
        }
        self.intake.clear(Edit::Retry, &offers).await?;
        crash::point("retry_cleared", "");
        self.intake.send(self.run, offers).land().await?;
        self.publisher.publish(unreadable).await?;
        crash::point("retry_marked", "");
        Ok(())
    }
}
