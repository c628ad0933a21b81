//! Goes through `failed_urls` once. A dead letter is acked only when it is safe again, so whatever happens, none is lost.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use tracing::info;

use super::letter::{self, DeadLetter};
use super::retry::Retrier;
use crate::broker::{Delivery, Publisher, Queue, Subscription};
use crate::store::{LedgerKey, Why};
use crate::task::Token;
use crate::text::counted;
use crate::{Crawl, Error, Result, crash};

const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// And a millisecond for each letter. A policy may be deleting them meanwhile.
const RETURN_TIME: Duration = Duration::from_secs(3);
const LONGEST_REVIEW: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Look,
    Retry,
    Discard,
}

type Held = Vec<(DeadLetter, Delivery)>;

struct Pass<'a> {
    crawl: &'a Crawl,
    publisher: Publisher,
    /// The letters that have been removed, or are held until the end. Any further copy of one may go.
    settled: HashSet<(LedgerKey, Token)>,
    /// The letters that stay, each with the copies that were found.
    staying: HashMap<Token, Why>,
}

pub(super) async fn go_through(
    crawl: &Crawl,
    is_meant: &(dyn Fn(&DeadLetter) -> bool + Sync),
    action: Action,
) -> Result<Vec<DeadLetter>> {
    crawl.broker.check().await?;
    let count = crawl.broker.depth(Queue::Failed).await?.messages;
    crawl.store.set_under_review(count, LONGEST_REVIEW.min(Duration::from_millis(5000 + count))).await?;
    let (publisher, settled, staying) = (Publisher::start(&crawl.broker), HashSet::new(), HashMap::new());
    let matched = Pass { crawl, publisher, settled, staying }.run(count, is_meant, action).await;
    let _ = crawl.store.set_under_review(0, LONGEST_REVIEW).await;
    matched
}

impl Pass<'_> {
    async fn run(
        mut self,
        count: u64,
        is_meant: &(dyn Fn(&DeadLetter) -> bool + Sync),
        action: Action,
    ) -> Result<Vec<DeadLetter>> {
        let (crawl, mut subscription) = (self.crawl, Subscription::open(&self.crawl.broker, "review").await?);
        self.publisher.connect().await?;
        let (mut matched, mut listed, mut unseen, mut retrier) = (Vec::new(), HashSet::new(), count as usize, None);
        while unseen > 0 {
            let held = subscription.look(Queue::Failed, unseen, LONGEST_SILENCE).await?;
            if held.is_empty() {
                break;
            }
            unseen = unseen.saturating_sub(held.len());
            let open = self.read(held).await?;
            let (mut chosen, mut kept): (Held, Held) = open.into_iter().partition(|(letter, _)| is_meant(letter));
            let is_new = |letter: &&DeadLetter| letter.key.is_none_or(|key| listed.insert((key, letter.token)));
            matched.extend(chosen.iter().map(|(letter, _)| letter).filter(is_new).cloned());
            match action {
                Action::Retry if !chosen.is_empty() => {
                    let retrier = match &mut retrier {
                        Some(retrier) => retrier,
                        none => none.insert(Retrier::begin(crawl, self.publisher.clone()).await?),
                    };
                    retrier.retry(&chosen).await?;
                }
                Action::Look => kept.append(&mut chosen),
                Action::Retry | Action::Discard => {}
            }
            self.remove(chosen, action == Action::Retry).await?;
            self.keep(kept).await?;
            subscription.flush().await;
            crash::point("retry_acked", "");
        }
        subscription.close().await?;
        if let Some(retrier) = retrier {
            retrier.end().await;
        }
        self.finish().await.map(|()| matched)
    }

    /// Removes the copies that are not needed, and the letters whose pages have been fetched since.
    async fn read(&mut self, held: Vec<Delivery>) -> Result<Held> {
        let read: Vec<_> = held.iter().map(|delivery| letter::read(self.crawl, &delivery.body)).collect();
        let known = self.crawl.store.why(&read.iter().map(|(token, _)| *token).collect::<Vec<_>>()).await?;
        let (mut batch, mut here) = (Held::new(), HashSet::new());
        for (((token, own), known), delivery) in read.into_iter().zip(known).zip(held) {
            let why = Why { letter: own.letter.clone(), copies: 0, ..known.unwrap_or(own) };
            let Some(letter) = DeadLetter::new(token, why.clone()) else { continue };
            // One copy of a task is nacked again whenever it is redelivered.
            if letter.key.is_some_and(|key| self.settled.contains(&(key, token)) || !here.insert((key, token))) {
                delivery.ack();
            } else {
                self.staying.entry(token).or_insert(why).copies += 1;
                batch.push((letter, delivery));
            }
        }
        let mut are_fetched =
            letter::are_fetched(self.crawl, batch.iter().map(|(letter, _)| letter)).await?.into_iter();
        let (fetched, open): (Held, Held) = batch.into_iter().partition(|_| are_fetched.next() == Some(true));
        if !fetched.is_empty() {
            info!("cleared {} whose pages have been fetched since", counted(fetched.len() as u64, "dead letter"));
        }
        self.remove(fetched, false).await.map(|()| open)
    }

    /// The details go first: a letter that has gone while they are still there counts as lost. A message that is no
    /// task keeps its token when it is retried, and may have failed again already.
    async fn remove(&mut self, letters: Held, are_retried: bool) -> Result<()> {
        let gone = letters.iter().filter(|(letter, _)| !are_retried || letter.id.is_some());
        self.crawl.store.drop_why(&gone.map(|(letter, _)| letter.token).collect::<Vec<_>>()).await?;
        for (letter, delivery) in letters {
            self.settled.extend(letter.key.map(|key| (key, letter.token)));
            self.staying.remove(&letter.token);
            delivery.ack();
        }
        Ok(())
    }

    /// A letter is handed back once. A second time would bring it nearer a policy's delivery limit, at which the
    /// broker deletes it, so then a fresh copy takes its place, unless the broker takes no messages.
    async fn keep(&mut self, letters: Held) -> Result<()> {
        let (mut renewed, left): (Held, Held) =
            letters.into_iter().partition(|(_, delivery)| delivery.redelivered && !self.publisher.is_blocked());
        self.settled.extend(left.iter().filter_map(|(letter, _)| Some((letter.key?, letter.token))));
        let confirms: Vec<_> =
            renewed.iter_mut().map(|(_, delivery)| self.publisher.publish(vec![delivery.take_copy()])).collect();
        for ((_, delivery), confirm) in renewed.into_iter().zip(confirms) {
            tokio::select! {
                biased;
                confirmed = confirm => match confirmed {
                    Ok(()) => delivery.ack(),
                    Err(Error::TooLarge(_)) => {}
                    Err(error) => return Err(error),
                },
                () = self.publisher.blocked() => {}
                () = tokio::time::sleep(LONGEST_SILENCE) => {
                    return Err(Error::Away("RabbitMQ stopped answering during the review, and no letter was lost; try again".into()));
                }
            }
        }
        Ok(())
    }

    /// Tells Redis what was found, and waits until the next review will find every letter that this one held and left.
    async fn finish(mut self) -> Result<()> {
        let left: u64 = self.staying.values().map(|why| why.copies).sum();
        let mut corrected = Vec::new();
        for (token, known) in self.crawl.store.every_why().await? {
            match self.staying.remove(&token) {
                Some(found) if (found.copies, &found.letter) != (known.copies, &known.letter) => {
                    corrected.push((token, found))
                }
                None if known.copies > 0 => corrected.push((token, Why { copies: 0, ..known })),
                _ => {}
            }
        }
        corrected.extend(self.staying);
        self.crawl.store.correct_whys(&corrected).await;
        let start = Instant::now();
        while self.crawl.broker.depth(Queue::Failed).await?.messages < left
            && start.elapsed() < RETURN_TIME + Duration::from_millis(left)
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }
}
