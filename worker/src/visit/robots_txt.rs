//! Fetches an origin's robots.txt for the whole fleet, on behalf of the first task that needs it.

use std::sync::Arc;
use std::time::Duration;

use leveret_common::record::Failure;
use leveret_common::store::{Answer, TOP_LINE};
use leveret_common::task::{RobotsHop, Ticket, host_of};
use leveret_fetch::{Request, Response, Target};

use super::Visitor;
use crate::gate::Slot;
use crate::job::Job;
use crate::robots::{self, Courier, RobotsRules};
use crate::stop::{Retry, Stop};

struct Gated<'a> {
    visitor: &'a Visitor,
    job: &'a Job,
    /// For the first request.
    slot: Option<Slot>,
    ticket: Option<Ticket>,
    /// What the last answer asked for.
    pause: Duration,
    /// Where it had come to when it had to wait.
    aside: Option<RobotsHop>,
}

impl Courier for Gated<'_> {
    async fn get(&mut self, request: Request<'_>) -> Result<Response, Stop> {
        if request.target.hop.count > 0 {
            self.slot = None;
            self.slot = self.next_slot(request.target).await?;
        }
        let response;
        (response, self.pause) = self.visitor.send(&request, &mut self.slot).await?;
        self.visitor.fetcher.answered(&request, &response).await?;
        Ok(response)
    }
}

impl Gated<'_> {
    /// A slot of the host that robots.txt has redirected to. If that is busy, the job waits in the broker as any other.
    async fn next_slot(&mut self, target: &Target) -> Result<Option<Slot>, Stop> {
        self.visitor.fetcher.check(&target.url).map_err(Stop::for_good)?;
        let mut claim = self.job.claim(Some(&target.url), self.visitor.group_of(&target.url).await, true);
        if let Some(slot) = &mut claim.slot {
            (slot.line, slot.ticket) = (TOP_LINE, self.ticket.take());
        }
        let reply = self.visitor.gate.claim(claim).await?;
        match reply.answer {
            Answer::Park { wait, ticket } => {
                self.aside = Some(RobotsHop { hop: target.hop.clone(), ticket });
                Err(Stop::Wait(wait))
            }
            Answer::GivenUp(reason) => {
                let detail = format!("it redirects to {}, which has been given up on", host_of(&target.url));
                Err(Stop::for_good(Failure::new(reason, detail)))
            }
            _ => Ok(reply.slot),
        }
    }
}

impl Visitor {
    pub(crate) fn robots_key(&self, job: &Job) -> String {
        robots::key(&self.fetcher, &job.task, &job.target.url)
    }

    /// `slot` is of the job's target. If the fetch fails, so does the job's attempt.
    pub(super) async fn fetch_robots(&self, job: &mut Job, slot: Option<Slot>) -> Result<Arc<RobotsRules>, Stop> {
        let (hop, ticket) = job.stamp.robots_hop.take().map(|aside| (aside.hop, aside.ticket)).unzip();
        let mut courier =
            Gated { visitor: self, job, slot, ticket: ticket.flatten(), pause: Duration::ZERO, aside: None };
        let key = self.robots_key(job);
        let fetched = robots::fetch(&mut courier, &self.fetcher, &key, &job.target, hop).await;
        let Gated { slot: _slot, pause, aside, .. } = courier;
        job.stamp.robots_hop = aside.map(Box::new);
        match fetched {
            Ok(rules) => Ok(self.robots.share(&key, rules).await?),
            Err(Stop::Failed(failure, Retry::ByReason(_))) => {
                job.has_sent = true;
                Err(Stop::Failed(failure, Retry::ByReason(pause)))
            }
            Err(stop) => Err(stop),
        }
    }
}
