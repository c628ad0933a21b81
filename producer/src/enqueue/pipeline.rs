//! Moves batches of seeds through the intake, asking about the next while the broker confirms the last.

use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use leveret_common::Crawl;
use leveret_common::broker::Publisher;
use leveret_common::intake::{self, Intake, Offer};
use leveret_common::producing::Producing;
use leveret_common::progress::Snapshot;
use leveret_common::store::{Edit, Hold, Known, LedgerKey};
use leveret_common::task::{Run, Stamp, Token, host_of};
use leveret_common::text::{thousands, without_password};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use super::source::{self, Item, Read, Seed};
use super::{Enqueue, EnqueueOptions, Enqueued, OnBegin};

const BATCH: usize = 1000;
/// After a signal, the batches that were sent get this long to be confirmed.
const GRACE: Duration = Duration::from_secs(5);

struct Pipeline {
    /// Gives up soon, as it should until the services have answered once.
    hasty: Crawl,
    crawl: Crawl,
    intake: Intake,
    options: EnqueueOptions,
    flat: bool,
    bar: ProgressBar,
    begun: Option<(Run, Producing)>,
    /// Workers that follow links wait while a recrawl holds this.
    recrawling: Option<Hold>,
    /// Batches that the ledger may not know yet.
    sent: VecDeque<(HashSet<LedgerKey>, JoinHandle<leveret_common::Result<u64>>)>,
    duplicates: Option<BufWriter<File>>,
    counts: Enqueued,
    said_full: bool,
    on_begin: Option<OnBegin>,
}

pub(super) async fn run(mut job: Enqueue, crawl: &Crawl, signal: &CancellationToken) -> Result<Enqueued> {
    let create =
        |path: &std::path::PathBuf| File::create(path).with_context(|| format!("cannot write {}", path.display()));
    let mut pipeline = Pipeline {
        hasty: crawl.clone(),
        crawl: crawl.patient(),
        intake: Intake::new(&crawl.patient(), Publisher::start(&crawl.broker), false),
        options: job.options.clone(),
        flat: job.flat,
        bar: source::progress_bar(&job),
        begun: None,
        recrawling: None,
        sent: VecDeque::new(),
        duplicates: job.options.duplicates.as_ref().map(create).transpose()?.map(BufWriter::new),
        counts: Enqueued {
            marked_done: job.options.mark_done.then_some(0),
            is_recrawl: job.recrawl.is_some(),
            ..Enqueued::default()
        },
        said_full: false,
        on_begin: job.on_begin.take(),
    };
    let items = source::start(job, crawl, pipeline.bar.clone());
    let mut result = signal.run_until_cancelled(pipeline.drive(items)).await;
    if result.is_none() {
        pipeline.counts.interrupted = true;
        result = tokio::time::timeout(GRACE, pipeline.land(0)).await.ok();
    }
    pipeline.bar.finish_and_clear();
    if let Some(hold) = pipeline.recrawling {
        hold.release().await;
    }
    if let Some((_, hold)) = pipeline.begun {
        hold.release().await;
    }
    result.transpose()?;
    pipeline.duplicates.map(|mut file| file.flush()).transpose().context("cannot write the duplicates")?;
    Ok(pipeline.counts)
}

impl Pipeline {
    async fn drive(&mut self, mut items: mpsc::UnboundedReceiver<Read>) -> Result<()> {
        // A new run waits for its first good seed, so that a file that cannot be read does not end the last one.
        if !self.options.fresh {
            self.run().await?;
        }
        let mut batch = Vec::new();
        loop {
            let room = self.room().await?;
            if items.recv_many(&mut batch, room).await == 0 {
                return self.land(0).await;
            }
            let (mut seeds, mut resting, mut places) =
                (Vec::with_capacity(batch.len()), Vec::new(), None::<OwnedSemaphorePermit>);
            for (item, place) in batch.drain(..) {
                match &mut places {
                    Some(places) => places.merge(place),
                    none => *none = Some(place),
                }
                self.sort(item, &mut seeds, &mut resting);
            }
            if !seeds.is_empty() {
                self.send(seeds, places).await?;
            }
            if !resting.is_empty() {
                let entries: Vec<_> = resting.iter().map(|seed| (seed.id.into(), host_of(&seed.url))).collect();
                self.crawl.store.edit(Edit::MarkDone, &entries).await?;
            }
            let Enqueued { enqueued, duplicates, .. } = self.counts;
            self.bar.set_message(format!("{} enqueued, {} duplicates", thousands(enqueued), thousands(duplicates)));
        }
    }

    fn sort(&mut self, item: Item, seeds: &mut Vec<Seed>, resting: &mut Vec<Seed>) {
        match item {
            Item::Seed(seed) => {
                self.counts.read += 1;
                seeds.push(seed);
            }
            Item::Resting(seed) => resting.push(seed),
            Item::Invalid(cause) => {
                (self.counts.read, self.counts.invalid) = (self.counts.read + 1, self.counts.invalid + 1);
                self.bar.suspend(|| warn!("{cause}"));
            }
            Item::Unread(cause) => {
                self.counts.unread += 1;
                self.bar.suspend(|| error!("{cause:#}"));
            }
        }
    }

    async fn run(&mut self) -> Result<Run> {
        Ok(match &mut self.begun {
            Some((run, _)) => *run,
            none => {
                if self.counts.is_recrawl {
                    self.recrawling = Some(self.hasty.store.lock("recrawl", || ()).await?);
                }
                let run = none.insert(intake::begin(&self.hasty, self.options.fresh).await?).0;
                self.on_begin.take().into_iter().for_each(|tell| tell(run));
                run
            }
        })
    }

    /// How many seeds the next batch may have. Under `--max-backlog` it waits until that is at least one.
    async fn room(&mut self) -> Result<usize> {
        let Some(most) = self.options.max_backlog else { return Ok(BATCH) };
        self.land(0).await?;
        while self.begun.is_some() {
            // What only the ledger still counts has been purged, and no worker will ever take it.
            let snapshot = Snapshot::take(&self.crawl).await?;
            match most.saturating_sub(if snapshot.is_quiet() { 0 } else { snapshot.unfinished() }) {
                0 if !std::mem::replace(&mut self.said_full, true) => {
                    self.bar.suspend(|| info!("the backlog has reached --max-backlog; waiting for workers"));
                }
                0 => tokio::time::sleep(Duration::from_millis(200)).await,
                room => return Ok(BATCH.min(room as usize)),
            }
        }
        Ok(1)
    }

    async fn send(&mut self, seeds: Vec<Seed>, places: Option<OwnedSemaphorePermit>) -> Result<()> {
        let run = self.run().await?;
        let offer = |Seed { mut task, url, id }| {
            task.priority = task.priority.or(Some(self.options.priority)).filter(|priority| *priority > 0);
            task.force = (task.force || self.options.force) && !self.options.mark_done;
            let level = task.priority.filter(|_| !self.flat).unwrap_or(0);
            let stamp = Stamp {
                run,
                token: Token::random(),
                ..task.stamp.take().unwrap_or(Stamp::new(id, run, Token::default()))
            };
            Offer::new(task, &url, stamp, level)
        };
        let offers: Vec<Offer> = seeds.into_iter().map(offer).collect();
        if self.options.mark_done {
            let marked =
                self.crawl.store.edit(Edit::MarkDone, &offers.iter().map(Offer::entry).collect::<Vec<_>>()).await?;
            let new = self.without_duplicates(
                offers,
                marked.changed.into_iter().map(|new| if new { Known::No } else { Known::Ended }),
            )?;
            *self.counts.marked_done.get_or_insert(0) += new.len() as u64;
            return Ok(());
        }
        // A batch leaves `sent` only before the question, so each earlier seed is in the answer or in `sent`.
        self.land(2).await?;
        let mut known = self
            .intake
            .ask(run, &offers.iter().map(|offer| (offer.entry().0, offer.depth)).collect::<Vec<_>>())
            .await?;
        for (offer, known) in offers.iter().zip(&mut known) {
            if self.sent.iter().any(|(keys, _)| keys.contains(&offer.entry().0)) {
                *known = Known::Queued;
            }
        }
        let offers = self.without_duplicates(offers, known.into_iter())?;
        let keys = offers.iter().map(|offer| offer.entry().0).collect();
        let sent = self.intake.send(run, offers);
        let landing = tokio::spawn(async move {
            let _places = places;
            sent.land().await
        });
        self.sent.push_back((keys, landing));
        Ok(())
    }

    fn without_duplicates(&mut self, offers: Vec<Offer>, known: impl Iterator<Item = Known>) -> Result<Vec<Offer>> {
        let mut new = Vec::with_capacity(offers.len());
        for (offer, known) in offers.into_iter().zip(known) {
            if known == Known::No {
                new.push(offer);
                continue;
            }
            self.counts.duplicates += 1;
            self.counts.ended += u64::from(known == Known::Ended);
            if let Some(file) = &mut self.duplicates {
                writeln!(file, "{}", without_password(&offer.task().url)).context("cannot write the duplicates")?;
            }
        }
        Ok(new)
    }

    /// Counts the batches that have landed, and waits until no more than `most` have not.
    async fn land(&mut self, most: usize) -> Result<()> {
        loop {
            let too_many = self.sent.len() > most;
            let Some((_, landing)) = self.sent.front_mut().filter(|(_, landing)| too_many || landing.is_finished())
            else {
                return Ok(());
            };
            self.counts.enqueued += landing.await??;
            self.sent.pop_front();
        }
    }
}
