//! Tells a host that is down from a few bad pages, by asking it for a URL that it has answered before.

use leveret_common::record::Reason;
use leveret_common::store::Check;
use leveret_common::task::Task;
use leveret_fetch::{FetchError, Purpose};
use quick_cache::sync::Cache;
use url::Url;

use super::Visitor;
use crate::gate::Slot;
use crate::job::Job;
use crate::stop::Stop;

const HOSTS: usize = 4096;

/// For each recent gate, the first page that it gave this worker.
pub(crate) struct AnsweredPages(Cache<String, Url>);

impl AnsweredPages {
    pub(crate) fn new() -> Self {
        Self(Cache::new(HOSTS))
    }

    /// Only a plain GET is safe to send again.
    pub(super) fn note(&self, job: &Job, slot: &Slot) {
        let (url, is_plain) = (&job.target.url, job.task.method() == "GET" && job.task.headers.is_empty());
        if is_plain && !self.0.contains_key(&*slot.host) {
            self.0.insert(slot.host.to_string(), url.clone());
        }
    }
}

impl Visitor {
    pub(super) fn url_to_check(&self, job: &Job, slot: &Slot, check: Check) -> Option<Url> {
        let last_resort = if self.options.page.spec.ignore_robots { "/" } else { "/robots.txt" };
        let known = self.answered.0.get(&*slot.host);
        known.or_else(|| job.target.url.join(last_resort).ok().filter(|_| check == Check::Any))
    }

    /// Only the gate learns the answer. It costs the job no attempt.
    pub(super) async fn check_host(&self, job: &Job, url: Url, mut slot: Option<Slot>) -> Result<(), Stop> {
        let (task, target) = (Task::new(url.as_str()), job.target.detour(url));
        let request = self.fetcher.prepare(&task, &target, Purpose::Check);
        let sent = self.send(&request, &mut slot).await;
        drop(slot);
        match sent {
            Ok((response, _)) => Ok(self.fetcher.answered(&request, &response).await?),
            Err(FetchError::Failed(failure)) if failure.reason != Reason::Proxy => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
