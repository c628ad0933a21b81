//! Brings tasks into a crawl: ask the ledger, publish the unknown ones, get the confirms, then mark them queued.
//!
//! The other order would lose tasks in a crash. In this one a crash or a race only makes a second copy, which the
//! claim drops.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::BoxFuture;
use tracing::warn;
use url::Url;

use crate::broker::{Message, Publisher, Queue, Route};
use crate::pack::pack;
use crate::producing::Producing;
use crate::progress::{self, Progress};
use crate::record::Failure;
use crate::store::{Edit, FailedAttempt, Known, LedgerKey, Lettered, Mark, Sampled, Store};
use crate::task::{Run, Stamp, Task, host_of};
use crate::text::counted;
use crate::{Crawl, Error, Result, clock, crash, waiting};

/// A stamped task on its way in.
#[derive(Clone)]
pub struct Offer {
    key: LedgerKey,
    unforced_key: Option<LedgerKey>,
    host: String,
    pub depth: u32,
    level: u8,
    task: Task,
}

impl Offer {
    /// `level` is the priority of the queue that it goes to.
    pub fn new(task: Task, url: &Url, stamp: Stamp, level: u8) -> Self {
        let (key, unforced_key) = (stamp.ledger_key(task.force).into(), task.force.then(|| stamp.id.into()));
        let depth = stamp.depth;
        Self { key, unforced_key, host: host_of(url).to_owned(), depth, level, task: task.stamped(stamp) }
    }

    pub fn task(&self) -> &Task {
        &self.task
    }

    /// Its place in the ledger, and its host.
    pub fn entry(&self) -> (LedgerKey, &str) {
        (self.key, &self.host)
    }
}

#[derive(Clone)]
pub struct Intake {
    store: Store,
    publisher: Publisher,
    /// Under a depth limit, a task that is nearer the seed than the ledger says counts as unknown.
    has_max_depth: bool,
    heard: Arc<Heard>,
}

/// What the ledger last said of the whole crawl.
#[derive(Default)]
struct Heard {
    cleared: AtomicU64,
    open: AtomicU64,
}

/// Tasks that have been sent, and do not count yet.
#[must_use]
pub struct Sent {
    confirms: BoxFuture<'static, Result<()>>,
    store: Store,
    run: Run,
    has_max_depth: bool,
    packed: bool,
    offers: Vec<Offer>,
    /// How many tasks were open before these, and where in the order of arrival these begin.
    open: u64,
    place: u64,
}

impl Intake {
    pub fn new(crawl: &Crawl, publisher: Publisher, has_max_depth: bool) -> Self {
        Self { store: crawl.store.clone(), publisher, has_max_depth, heard: Arc::default() }
    }

    /// What the ledger knows of each task, given with its depth. One that comes twice counts as queued the second time.
    pub async fn ask(&self, run: Run, entries: &[(LedgerKey, u32)]) -> Result<Vec<Known>> {
        // A repeat is asked about only if it is nearer the seed than all before it.
        let (mut nearest, mut distinct) = (HashMap::with_capacity(entries.len()), Vec::with_capacity(entries.len()));
        let mut places = Vec::with_capacity(entries.len());
        for &(key, depth) in entries {
            let place = nearest.entry(key).or_insert(distinct.len());
            let is_news = distinct.get(*place).is_none_or(|&(_, earlier)| self.has_max_depth && depth < earlier);
            if is_news {
                *place = distinct.len();
                distinct.push((key, depth));
            }
            places.push((*place, is_news));
        }
        if distinct.is_empty() {
            return Ok(Vec::new());
        }
        let known = self.store.known(run, self.has_max_depth, &distinct).await?;
        self.heard.cleared.store(known.cleared, Relaxed);
        self.heard.open.store(known.open, Relaxed);
        let answer = |(place, is_news): (usize, bool)| match known.of(place) {
            Known::No if !is_news => Known::Queued,
            known => known,
        };
        Ok(places.into_iter().map(answer).collect())
    }

    /// Takes tasks that have ended out of the ledger, so that they can be sent again. Says of each whether it was there.
    pub async fn clear(&self, edit: Edit, offers: &[Offer]) -> Result<Vec<bool>> {
        let edited = self.store.edit(edit, &offers.iter().map(Offer::entry).collect::<Vec<_>>()).await?;
        self.heard.cleared.store(edited.cleared, Relaxed);
        Ok(edited.changed)
    }

    /// Parts the offers into those that queues of `most` tasks have room for, and the rest. Of the tasks that the
    /// ledger awaits, `elsewhere` are known to be in no queue.
    pub async fn room(&self, most: u64, elsewhere: u64, offers: Vec<Offer>) -> Result<(Vec<Offer>, Vec<Offer>)> {
        let links = offers.iter().map(|offer| (&*offer.host, offer.level)).collect();
        let mut room = self.store.room(most, elsewhere, links).await?.into_iter();
        Ok(offers.into_iter().partition(|_| room.next().unwrap_or(true)))
    }

    /// The tasks that had not ended when the ledger was last asked.
    pub fn backlog(&self) -> u64 {
        self.heard.open.load(Relaxed)
    }

    pub fn send(&self, run: Run, offers: Vec<Offer>) -> Sent {
        let message = |offer: &Offer| Message::new(Route::To(Queue::Ready(offer.level)), offer.task.to_json());
        self.send_as(run, offers, false, |offers| offers.iter().map(message).collect())
    }

    /// Sends the offers in a few packs.
    pub fn send_packed(&self, run: Run, offers: Vec<Offer>) -> Sent {
        let message = |body: Vec<u8>| Message::new(Route::To(Queue::Packed), body);
        self.send_as(run, offers, true, |offers| {
            pack(offers.iter().map(Offer::task)).into_iter().map(message).collect()
        })
    }

    fn send_as(
        &self,
        run: Run,
        mut offers: Vec<Offer>,
        packed: bool,
        messages: impl FnOnce(&[Offer]) -> Vec<Message>,
    ) -> Sent {
        for stamp in offers.iter_mut().filter_map(|offer| offer.task.stamp.as_mut()) {
            stamp.cleared = stamp.cleared.max(self.heard.cleared.load(Relaxed));
        }
        let confirms = Box::pin(self.publisher.publish(messages(&offers)));
        let (open, place) = (self.backlog(), clock::now().timestamp_micros() as u64);
        Sent {
            confirms,
            store: self.store.clone(),
            run,
            has_max_depth: self.has_max_depth,
            packed,
            offers,
            open,
            place,
        }
    }

    /// Puts something that is no task straight into `failed_urls`, for an operator to see.
    pub async fn reject(&self, rejects: Vec<(Vec<u8>, Failure)>) -> Result<()> {
        let mut messages = Vec::new();
        for (body, failure) in rejects {
            self.store.note_failure(None, Some(Lettered::of_message(&body)), &FailedAttempt::now(&failure, 0)).await?;
            messages.push(Message::new(Route::To(Queue::Failed), body));
        }
        self.publisher.publish(messages).await
    }
}

impl Sent {
    /// Waits for the confirms, then marks the tasks queued. Returns how many they were.
    pub async fn land(mut self) -> Result<u64> {
        (&mut self.confirms).await?;
        self.mark().await
    }

    /// Like [`Sent::land`], but gives the offers back if `give_up` ends first. Some may be in their queue even so.
    pub async fn land_unless(mut self, give_up: impl Future<Output = ()>) -> Result<Vec<Offer>> {
        tokio::select! {
            biased;
            confirmed = &mut self.confirms => confirmed?,
            () = give_up => return Ok(self.offers),
        }
        self.mark().await.map(|_| Vec::new())
    }

    async fn mark(self) -> Result<u64> {
        let Some(first) = self.offers.first() else { return Ok(0) };
        crash::point("published", &first.task.url);
        let marks = self.offers.iter().zip(0..).map(|(offer, index)| Mark {
            sample: waiting::pick(self.open + index)
                .map(|weight| Sampled::new(&offer.task, offer.level, weight, self.place + index).to_json()),
            key: offer.key,
            unforced_key: offer.unforced_key,
            host: &offer.host,
            depth: offer.depth,
            level: offer.level,
        });
        self.store.mark_queued(self.run, self.has_max_depth, self.packed, marks.collect()).await?;
        Ok(self.offers.len() as u64)
    }
}

/// Why a producer could not start.
#[derive(Debug, thiserror::Error)]
pub enum BeginError {
    #[error(
        "the run of {run} is unfinished ({why}), so --fresh is refused, and so is a recrawl; leave that out to add to the run, let the run finish, or erase it with `leveret reset`"
    )]
    Unfinished { run: Run, why: String },
    #[error(transparent)]
    Service(#[from] Error),
}

/// Registers a producer, and returns the run that it adds to. The queues must have been declared.
pub async fn join(crawl: &Crawl) -> Result<(Run, Producing)> {
    let hold = Producing::start(crawl).await?;
    let mut run = crawl.store.survey().await?.run;
    if run == Run::default()
        && let Some(carried) = carried_run(crawl).await?
    {
        warn!("Redis has lost the ledger of the run of {carried}, so pages that were done may be fetched again");
        run = carried;
    }
    Ok((crawl.store.begin_run(run).await?, hold))
}

/// Checks the services, and declares the queues.
pub(crate) async fn prepare(crawl: &Crawl) -> Result<()> {
    crawl.store.check_server().await?;
    crawl.store.survey().await?;
    crawl.broker.declare().await
}

/// Checks the services, declares the queues, and joins the current run or, with `fresh`, starts the next.
pub async fn begin(crawl: &Crawl, fresh: bool) -> Result<(Run, Producing), BeginError> {
    prepare(crawl).await?;
    if !fresh {
        return Ok(join(crawl).await?);
    }
    let lock = crawl.store.lock("fresh", || ()).await?;
    let (snapshot, progress) = progress::look(crawl).await?;
    let why = match progress {
        Progress::Unseeded | Progress::Finished => {
            let hold = Producing::start(crawl).await?;
            let run = crawl.store.next_run(snapshot.survey.run).await?;
            lock.release().await;
            return Ok((run, hold));
        }
        Progress::Working if snapshot.survey.awaits_beat() => progress::AWAITS_BEAT.to_owned(),
        Progress::Working if snapshot.survey.producers > 0 => "a producer is at work".to_owned(),
        Progress::Working => format!("{} to go", counted(snapshot.unfinished().max(1), "task")),
        Progress::Doubtful(left) => format!("the ledger cannot tell for another {} s", left.as_secs() + 1),
    };
    lock.release().await;
    Err(BeginError::Unfinished { run: snapshot.survey.run, why })
}

/// The run that waiting tasks belong to.
async fn carried_run(crawl: &Crawl) -> Result<Option<Run>> {
    let mut run = None;
    for (queue, count) in crawl.broker.depths().await?.occupied().take(3).collect::<Vec<_>>() {
        let head = waiting::head_of(crawl, queue, count.min(3) as usize).await?;
        run = run.max(head.into_iter().filter_map(|(task, _)| Some(task.stamp?.run)).max());
    }
    Ok(run)
}
