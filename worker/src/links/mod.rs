//! Brings the links that pages gave into the crawl, for many pages at a time.

mod backlog;
mod memory;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use leveret_common::fingerprint::Fingerprint;
use leveret_common::intake::Offer;
use leveret_common::store::{Known, LedgerKey, Store};
use leveret_common::task::{Stamp, Token, host_of, inherit_user};
use leveret_common::{Crawl, Error, Locked, Result};
use serde_json::value::RawValue;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use url::Url;

pub(crate) use backlog::Backlog;
use memory::{Memory, Sighting};

use crate::found::Found;
use crate::job::Job;
use crate::options::WorkerOptions;
use crate::spec::Order;
use crate::stats::Stats;

/// Each batch costs the broker a sync, so under load they keep this distance.
const PACE: Duration = Duration::from_millis(15);
/// Pages join a batch until it has this many links.
const BATCH: usize = 4000;
/// Each link gets a copy of its page's `meta`, so no more than this is published at once.
const BATCH_BYTES: usize = 4 * 1024 * 1024;

/// Whether the ledger must be asked about a link.
fn may_be_new(found: &Found, id: Fingerprint, sighting: Sighting, memory: &Memory) -> bool {
    found.task.force || !memory.knows(sighting, id)
}

/// The page that links came from.
struct Parent {
    key: LedgerKey,
    url: String,
    host: String,
    scope: String,
    named: Url,
    meta: Option<Box<RawValue>>,
}

struct Request {
    parent: Parent,
    sighting: Sighting,
    depth: u32,
    links: Vec<(Fingerprint, Found)>,
    /// Gets the highest level that one of the links was published at.
    landed: oneshot::Sender<Result<Option<u8>>>,
}

pub(crate) struct Links {
    requests: mpsc::UnboundedSender<Request>,
    memory: Arc<Mutex<Memory>>,
    ignored_params: Arc<[String]>,
    has_max_depth: bool,
}

impl Links {
    pub(crate) fn start(crawl: &Crawl, backlog: Backlog, options: &WorkerOptions, stats: Arc<Stats>) -> Self {
        let (has_max_depth, store) = (options.page.spec.max_depth.is_some(), crawl.store.clone());
        let (requests, inbox) = mpsc::unbounded_channel();
        let (memory, order, budget) =
            (Arc::<Mutex<Memory>>::default(), options.page.spec.order, options.page.spec.host_budget);
        tokio::spawn(Batcher { backlog, stats, store, order, budget, memory: memory.clone() }.run(inbox));
        Self { requests, memory, ignored_params: crawl.ignored_params.clone(), has_max_depth }
    }

    /// Ends when the broker has confirmed every new link. Returns the highest level among those. `epoch` is the
    /// ledger's, which changes when that forgets something.
    pub(crate) async fn add(&self, job: &Job, mut found: Vec<Found>, epoch: u64) -> Result<Option<u8>> {
        if found.is_empty() {
            return Ok(None);
        }
        if !job.target.url.username().is_empty() || job.target.url.password().is_some() {
            for Found { url, task, .. } in &mut found {
                inherit_user(url, &job.target.url);
                task.url.clear();
            }
        }
        let (run, depth) = (job.stamp.run, if job.task.gives_seeds() { 0 } else { job.stamp.depth.saturating_add(1) });
        let sighting = Sighting { run, epoch, depth: if self.has_max_depth { depth } else { 0 } };
        let ids: Vec<_> = found.iter().map(|found| found.task.fingerprint(&found.url, &self.ignored_params)).collect();
        let mut links: Vec<(Fingerprint, Found)> = ids.into_iter().zip(found).collect();
        {
            let memory = self.memory.locked();
            links.retain(|(id, found)| may_be_new(found, *id, sighting, &memory));
        }
        links.shrink_to_fit();
        if links.is_empty() {
            return Ok(None);
        }
        let parent = Parent {
            key: job.stamp.id.into(),
            url: job.task.url.clone(),
            host: host_of(job.target.first()).to_owned(),
            scope: job.scope().to_owned(),
            named: job.target.named().clone(),
            meta: job.task.meta.clone(),
        };
        let (landed, wait) = oneshot::channel();
        let _ = self.requests.send(Request { parent, sighting, depth, links, landed });
        wait.await.map_err(|_| Error::Fatal("the links have stopped".to_owned()))?
    }
}

struct Batcher {
    backlog: Backlog,
    stats: Arc<Stats>,
    store: Store,
    order: Order,
    budget: Option<u64>,
    memory: Arc<Mutex<Memory>>,
}

impl Batcher {
    /// One batch at a time, so that a link which two pages share is published once, and both wait for it.
    async fn run(self, mut inbox: mpsc::UnboundedReceiver<Request>) {
        while let Some(first) = inbox.recv().await {
            let (start, mut size) = (Instant::now(), first.links.len());
            let mut batch = vec![first];
            while let Some(next) = (size < BATCH).then(|| inbox.try_recv().ok()).flatten() {
                size += next.links.len();
                batch.push(next);
            }
            let (levels, is_light) = (self.land(&mut batch).await, batch.len() > 1 && size < BATCH);
            for (index, request) in batch.into_iter().enumerate() {
                let _ = request.landed.send(levels.as_ref().map(|levels| levels[index]).map_err(Error::clone));
            }
            if is_light {
                tokio::time::sleep_until(start + PACE).await;
            }
        }
    }

    async fn land(&self, batch: &mut [Request]) -> Result<Vec<Option<u8>>> {
        let run = batch.iter().map(|request| request.sighting.run).max().unwrap_or_default();
        let mut links: Vec<(usize, (Stamp, Found))> = Vec::new();
        for (page, Request { sighting, depth, links: offered, .. }) in batch.iter_mut().enumerate() {
            // The batch before this one has brought in much of what these pages found.
            let memory = self.memory.locked();
            let unsure =
                std::mem::take(offered).into_iter().filter(|(id, found)| may_be_new(found, *id, *sighting, &memory));
            let stamp = |id| Stamp { depth: *depth, ..Stamp::new(id, sighting.run, Token::random()) };
            links.extend(unsure.map(|(id, found)| (page, (stamp(id), found))));
        }
        let asked: Vec<_> = links.iter().map(|(page, (stamp, _))| (batch[*page].sighting, stamp.id)).collect();
        let entry =
            |(_, (stamp, found)): &(usize, (Stamp, Found))| (stamp.ledger_key(found.task.force).into(), stamp.depth);
        let known = self.backlog.intake.ask(run, &links.iter().map(entry).collect::<Vec<_>>()).await?;

        let new = links.into_iter().zip(known).filter_map(|(link, known)| (known == Known::No).then_some(link));
        let mut new: Vec<_> = new.collect();
        if let Some(budget) = self.budget {
            // The pages themselves come first, so that seeds count too.
            let pages = batch.iter().map(|request| (request.parent.key, request.parent.host.as_str()));
            let entries: Vec<_> = pages.chain(new.iter().map(|link| (entry(link).0, host_of(&link.1.1.url)))).collect();
            let mut admitted = self.store.within_budget(budget, &entries).await?.into_iter().skip(batch.len());
            let offered = new.len();
            new.retain(|_| admitted.next().unwrap_or(false));
            self.stats.run.tally("link:budget", (offered - new.len()) as u64);
        }

        let (mut offers, mut bytes, mut levels) = (Vec::new(), 0, vec![None; batch.len()]);
        for (page, (mut stamp, Found { url, mut task, .. })) in new {
            let (parent, level) = (&batch[page].parent, self.order.level(task.priority, stamp.depth));
            if task.url.is_empty() {
                task.url = url.to_string();
            }
            task.meta = task.meta.or_else(|| parent.meta.clone());
            stamp.parent = (stamp.depth > 0).then(|| parent.url.clone());
            stamp.scope = (stamp.depth > 0 && parent.scope != host_of(&url)).then(|| parent.scope.clone());
            // A spider's start requests are what the user named.
            if stamp.depth > 0 {
                stamp.found_from(&parent.named, &url);
            }
            levels[page] = levels[page].max(Some(level));
            bytes += task.size() + parent.url.len();
            offers.push(Offer::new(task, &url, stamp, level));
            if bytes > BATCH_BYTES {
                bytes = 0;
                self.backlog.add(run, std::mem::take(&mut offers)).await?;
            }
        }
        self.backlog.add(run, offers).await?;
        let mut memory = self.memory.locked();
        asked.into_iter().for_each(|(sighting, id)| memory.note(sighting, id));
        Ok(levels)
    }
}
