//! Puts dead letters into the crawl again.

use std::collections::HashSet;

use super::letter::DeadLetter;
use crate::broker::{Delivery, Message, Publisher, Queue, Route};
use crate::intake::{self, Intake, Offer};
use crate::producing::Producing;
use crate::store::{Edit, LedgerKey};
use crate::task::{Run, Stamp, Task, Token};
use crate::{Crawl, Result, crash};

pub(super) struct Retrier {
    intake: Intake,
    publisher: Publisher,
    run: Run,
    producing: Producing,
    /// A fault can put a task in `failed_urls` twice.
    retried: HashSet<LedgerKey>,
}

impl Retrier {
    pub(super) async fn begin(crawl: &Crawl, publisher: Publisher) -> Result<Self> {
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
    pub(super) async fn retry(&mut self, batch: &[(DeadLetter, Delivery)]) -> Result<()> {
        let (mut offers, mut unreadable) = (Vec::new(), Vec::new());
        for (letter, delivery) in batch {
            let (Ok((mut task, url)), Some(id)) = (Task::from_message(&delivery.body), letter.id) else {
                unreadable.push(Message::new(Route::To(Queue::Ready(0)), delivery.body.clone()));
                continue;
            };
            if letter.key.is_some_and(|key| !self.retried.insert(key)) {
                continue;
            }
            let mut stamp = Stamp::new(id, self.run, Token::random());
            if let Some(old) = task.stamp.take() {
                (stamp.depth, stamp.parent, stamp.scope, stamp.named) = (old.depth, old.parent, old.scope, old.named);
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

    pub(super) async fn end(self) {
        self.producing.release().await;
    }
}
