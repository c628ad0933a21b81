//! Fetches an origin's robots.txt for the whole fleet, on behalf of the first task that needs it.

use std::sync::Arc;
use std::time::Duration;

use leveret_common::record::Failure;
use leveret_common::store::{Answer, TOP_LINE};
use leveret_common::task::{RobotsHop, Ticket, host_of, origin_of};
use leveret_fetch::{FetchError, Purpose, Target};

use super::Visitor;
use crate::gate::Slot;
use crate::job::Job;
use crate::robots::{self, RobotsRules};
use crate::stop::Stop;

impl Visitor {
    /// `slot` is of the job's target. If the fetch fails, so does the job's attempt.
    pub(super) async fn fetch_robots(&self, job: &mut Job, mut slot: Option<Slot>) -> Result<Arc<RobotsRules>, Stop> {
        let ((task, mut target), cap) = (robots::request(&job.target), self.fetcher.cap(Purpose::Robots));
        if let Some(aside) = job.stamp.robots_hop.take() {
            target.resume(aside.hop);
            drop(slot);
            slot = self.next_slot(job, &target, aside.ticket).await?;
        }
        loop {
            let request = self.fetcher.prepare(&task, &target, Purpose::Robots);
            let (read, pause) = match self.send(&request, &mut slot).await {
                Ok((mut response, pause)) => {
                    self.fetcher.answered(&request, &response).await?;
                    (robots::read(&task, &mut target, &mut response, cap), pause)
                }
                Err(error) => (Err(error), Duration::ZERO),
            };
            job.has_sent |= matches!(read, Err(FetchError::Failed(_)));
            if let Some(rules) = read.map_err(|error| Stop::of_fetch(error.map(robots::blame), pause))? {
                return Ok(self.robots.share(&origin_of(&job.target.url), rules).await?);
            }
            drop(slot);
            slot = self.next_slot(job, &target, None).await?;
        }
    }

    /// A slot of the host that robots.txt has redirected to. If that is busy, the job waits in the broker as any other.
    async fn next_slot(&self, job: &mut Job, target: &Target, ticket: Option<Ticket>) -> Result<Option<Slot>, Stop> {
        self.fetcher.check(&target.url).map_err(|failure| Stop::for_good(robots::blame(failure)))?;
        let mut claim = job.claim(Some(&target.url), self.group_of(&target.url).await, true);
        if let Some(slot) = &mut claim.slot {
            (slot.line, slot.ticket) = (TOP_LINE, ticket);
        }
        let reply = self.gate.claim(claim).await?;
        match reply.answer {
            Answer::Park { wait, ticket } => {
                job.stamp.robots_hop = Some(Box::new(RobotsHop { hop: target.hop.clone(), ticket }));
                Err(Stop::Wait(wait))
            }
            Answer::GivenUp(reason) => {
                let detail = format!("it redirects to {}, which has been given up on", host_of(&target.url));
                Err(Stop::for_good(robots::blame(Failure::new(reason, detail))))
            }
            _ => Ok(reply.slot),
        }
    }
}
