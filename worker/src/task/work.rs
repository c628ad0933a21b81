//! What a claimed task does: it gets its page, reads it, and makes its record and its links safe.

use std::sync::atomic::Ordering::Relaxed;

use leveret_common::record::{Failure, Reason, Record};
use leveret_common::task::Render;
use leveret_common::text::printable;
use leveret_common::{Result, crash};
use leveret_fetch::{Purpose, Response};
use tracing::info;

use super::Pipeline;
use crate::control::ExitReason;
use crate::found::Found;
use crate::gate::{Lease, Slot};
use crate::job::Job;
use crate::memory::Share;
use crate::output::EncodedRecord;
use crate::render::Outside;
use crate::scrape::{Fetched, Findings, Rendering};
use crate::stop::Stop;
use crate::visit::{Claimed, Visited, Visitor};
use crate::{cpu, policy};
use leveret_extract::page::Notes;

/// What a page has given, and is not yet safe.
struct Read {
    findings: Findings<EncodedRecord>,
    _room_for_links: Share,
    /// See [`Visited::slot`].
    slot: Option<Slot>,
}

impl Pipeline {
    /// Most of a worker's deliveries wait for a claim, a sync or the ledger. So the large state of each other step is
    /// boxed, and goes when that step ends.
    pub(super) async fn work(&self, job: &mut Job, claimed: Claimed, lease: &mut Option<Lease>) -> Result<(), Stop> {
        let read = Box::pin(self.read(job, claimed, lease)).await?;
        if let Some(lease) = lease.as_mut().filter(|_| !self.is_in_order(&read)) {
            lease.give_back_permit();
        }
        self.store(job, read).await
    }

    fn is_in_order(&self, read: &Read) -> bool {
        read.slot.is_some() || self.options.concurrency == 1
    }

    async fn read(&self, job: &mut Job, claimed: Claimed, lease: &mut Option<Lease>) -> Result<Read, Stop> {
        let visited = self
            .visitor
            .visit(job, claimed, lease, &|job| {
                self.scraper.still_valid(job, self.renderer.mode(job, self.control.render()))
            })
            .await;
        let Visited { mut response, mut slot } = match visited {
            Err(stop) if self.scraper.hands_over_all() => return Box::pin(self.tell_parser(job, stop)).await,
            visited => visited?,
        };
        crash::point("fetched", &job.task.url);
        if let Some(named) = self.options.page.spec.canonical.then(|| response.canonical(&job.target.url)).flatten()
            && let Err(stop) = Box::pin(self.visitor.targets.claim(job, &job.target.url.clone(), &named, false)).await
        {
            Box::pin(self.keep_only_links(job, &response)).await?;
            return Err(stop);
        }
        let (mode, mut rendering) = (self.renderer.mode(job, self.control.render()), None);
        if mode.is_on() && response.status != 304 {
            // The page's own requests need the slot.
            slot = None;
            rendering = Box::pin(self.render(job, &mut response, mode)).await?;
        }
        let page =
            Fetched { rendering: rendering.as_ref(), may_render: mode.is_on(), ..Fetched::plain(job, &response) };
        let validators = self.scraper.validators(page, mode).await?;
        let page = Fetched { validators: Some(&validators), ..page };
        if let Some(record) = self.scraper.unchanged_record(page).map(|record| self.count_unchanged(&record)) {
            lease.iter_mut().for_each(Lease::give_back_permit);
            let findings = Findings { record, items: 0, found: Vec::new(), remarks: Default::default() };
            return Ok(Read { findings, _room_for_links: Share::default(), slot });
        }
        let file = match &self.outputs.files {
            Some(files) => Box::pin(files.store(&response, &job.target.url)).await?,
            None => None,
        };
        Ok(Read { slot, ..self.scrape(Fetched { file: file.as_ref(), ..page }).await? })
    }

    async fn store(&self, job: &mut Job, read: Read) -> Result<(), Stop> {
        let is_in_order = self.is_in_order(&read);
        let Findings { record, items, found, remarks } = read.findings;
        if let Some(reason) = remarks.close.filter(|_| !self.control.stopping.is_cancelled()) {
            info!("the spider has closed itself: {}", printable(&reason));
            self.control.stop(Ok(ExitReason::Closed));
        }
        let is_page = !job.task.gives_seeds() || items > 0;
        let write = async { if is_page { self.outputs.write(record).await } else { Ok(()) } };
        if found.is_empty() {
            write.await?;
        } else {
            tokio::try_join!(write, Box::pin(self.follow(job, found, is_in_order)))?;
        }
        crash::point("stored", &job.task.url);
        job.has_record = items > 0;
        match remarks.also_failed {
            Some(cause) => Err(Stop::for_good(Failure::new(Reason::Handler, cause))),
            None if is_page => Ok(()),
            None => Err(Stop::Skipped(Failure::new(Reason::Start, "it stands for the spider's start requests"))),
        }
    }

    /// A task that has ended without its page goes to a parser that asks to hear of failures. If that gives
    /// anything, the task counts as fetched.
    async fn tell_parser(&self, job: &mut Job, stop: Stop) -> Result<Read, Stop> {
        let why = match &stop {
            Stop::Failed(why, retry)
                if why.reason != Reason::Crashed
                    && policy::retry_delay(&self.options, why.reason, *retry, job).is_none() =>
            {
                why
            }
            Stop::Skipped(why) if why.reason == Reason::Robots => why,
            _ => return Err(stop),
        };
        let mut response = job
            .refusal
            .take()
            .map_or_else(|| Response::new(0, Default::default(), Default::default()), |refusal| *refusal);
        let _ = cpu::run_if(response.is_encoded(), || response.decode(self.visitor.fetcher.cap(Purpose::Page))).await;
        let read = self.scrape(Fetched { failure: Some(why), ..Fetched::plain(job, &response) }).await?;
        if read.findings.remarks.is_declined { Err(stop) } else { Ok(read) }
    }

    async fn render(&self, job: &mut Job, response: &mut Response, mode: Render) -> Result<Option<Rendering>, Stop> {
        let (Visitor { fetcher, robots, targets, .. }, from) = (&self.visitor, job.target.url.clone());
        let outside = Outside { fetcher, robots, visitor: Some(&self.visitor) };
        let session = response.session.clone();
        let rendered = self.renderer.render(job, response, mode, &self.scraper, outside).await;
        if let Some(session) =
            session.filter(|_| matches!(rendered, Ok(Some(_)) | Err(Stop::Failed(..) | Stop::Skipped(_))))
        {
            self.visitor.confirm(job, &session).await?;
        }
        let Some(mut rendering) = rendered? else { return Ok(None) };
        crash::point("rendered", &job.task.url);
        if rendering.has_moved {
            targets.claim(job, &from, &job.target.url.clone(), false).await?;
        }
        if let Some((files, screenshot)) = self.outputs.files.as_ref().zip(rendering.screenshot.as_mut()) {
            *screenshot = files.store_screenshot(screenshot, &from).await?;
        }
        Ok(Some(rendering))
    }

    /// For a page that is a copy of another. The second page of a list often calls itself a copy of the first.
    async fn keep_only_links(&self, job: &Job, response: &Response) -> Result<(), Stop> {
        let page = Fetched::plain(job, response);
        let _room = self.memory.reserve(self.scraper.memory_for(page).await).await;
        let Findings { found, .. } = self.scraper.scrape(page, &mut Notes::default(), |_| ()).await?;
        Ok(self.follow(job, found, false).await?)
    }

    async fn scrape(&self, page: Fetched<'_>) -> Result<Read, Stop> {
        let (shape, mut notes) = (self.outputs.shape, Notes::default());
        let mut room = self.memory.reserve(self.scraper.memory_for(page).await).await;
        let keep = |record: &Record| {
            if record.itemized {
                self.stats.run.sample_items(&page.job.target.url, record.items);
            }
            shape.entry(record)
        };
        let findings = self.scraper.scrape(page, &mut notes, keep).await;
        self.take_notes(page.job, &notes);
        let Findings { record, items, found, remarks } = findings?;
        self.stats.items.fetch_add(items as u64, Relaxed);
        self.stats.run.tally("count:items", items as u64);
        let (record, _room_for_links) = (record.holding(&mut room), room.take(found.iter().map(Found::memory).sum()));
        Ok(Read { findings: Findings { record, items, found, remarks }, _room_for_links, slot: None })
    }

    /// Where the order is exact, this also waits for a link that must go before the tasks that are here already.
    async fn follow(&self, job: &Job, mut found: Vec<Found>, is_in_order: bool) -> Result<()> {
        let dropped =
            found.extract_if(.., |found| self.control.dropped(&found.url, &found.task.label, job.stamp.run).is_some());
        self.stats.run.tally("link:dropped", dropped.count() as u64);
        let level = |found: &Found| self.options.page.spec.order.level(found.task.priority, job.stamp.depth + 1);
        let higher = found.iter().map(level).max().filter(|level| is_in_order && *level > job.level);
        let (arrival, epoch) =
            (higher.map(|level| self.visitor.gate.arrival(level)), self.control.orders.borrow().epoch);
        let published = self.links.add(job, found, epoch).await?;
        crash::point("linked", &job.task.url);
        if let Some(arrival) = arrival.filter(|_| published >= higher) {
            arrival.await;
        }
        Ok(())
    }
}
