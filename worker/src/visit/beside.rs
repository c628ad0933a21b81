//! Slots for the requests that a page makes while it is rendered.

use std::time::Duration;

use leveret_common::record::{Failure, Reason};
use leveret_common::store::{Answer, TOP_LINE};
use leveret_common::task::host_of;
use url::Url;

use super::Visitor;
use crate::gate::Slot;
use crate::job::Job;
use crate::stop::{Retry, Stop};

/// The page holds a tab meanwhile, and cannot be put aside.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

impl Visitor {
    /// The page has given its own slot back. Its requests go before the host's tasks, which would only add more.
    pub(crate) async fn slot_beside(&self, job: &Job, url: &Url) -> Result<Option<Slot>, Stop> {
        let mut claim = job.claim(Some(url), self.group_of(url).await, true);
        if let Some(slot) = &mut claim.slot {
            (slot.line, slot.ticket, slot.cannot_park) = (TOP_LINE, None, true);
        }
        let Ok(reply) = tokio::time::timeout(LONGEST_WAIT, self.gate.claim_beside(claim)).await else {
            let detail = format!("the limits of {} gave it no turn in two minutes; lower --tabs", host_of(url));
            return Err(Stop::Failed(Failure::new(Reason::Timeout, detail), Retry::ByReason(Duration::ZERO)));
        };
        let reply = reply?;
        match reply.answer {
            Answer::GivenUp(reason) => {
                Err(Stop::for_good(Failure::new(reason, format!("{} has been given up on", host_of(url)))))
            }
            _ => Ok(reply.slot),
        }
    }
}
