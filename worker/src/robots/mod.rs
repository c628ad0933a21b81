//! Each origin's robots.txt: a worker's own copies, and what an answer to a request for one means.

mod rules;

use std::sync::Arc;
use std::time::{Duration, Instant};

use leveret_common::Result;
use leveret_common::record::{Failure, Reason, is_transient};
use leveret_common::store::Store;
use leveret_common::task::{Hop, Task, origin_of};
use leveret_fetch::{FetchError, Fetcher, Purpose, Request, Response, Target};
use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};
use url::Url;

pub(crate) use rules::RobotsRules;

use crate::stop::{Retry, Stop};

/// As many as RFC 9309 asks for.
const MOST_REDIRECTS: u32 = 5;
const CACHE_BYTES: u64 = 4 * 1024 * 1024;
/// About what an entry costs beyond its rules.
const ENTRY_BYTES: usize = 200;

/// The rules, and when they go stale.
type CachedRules = (Arc<RobotsRules>, Instant);

pub(crate) struct Robots {
    /// `try` has no fleet.
    store: Option<Store>,
    cache: Cache<String, CachedRules, BySize>,
}

#[derive(Clone)]
struct BySize;

impl Weighter<String, CachedRules> for BySize {
    fn weight(&self, origin: &String, (rules, _): &CachedRules) -> u64 {
        // The cache would not take an entry that fills most of it, and its origin would be read for every task.
        ((ENTRY_BYTES + origin.len() + rules.size()) as u64).min(CACHE_BYTES / 4)
    }
}

impl Robots {
    pub(crate) fn new(store: Option<Store>) -> Self {
        let mut options = OptionsBuilder::new();
        let options = options.shards(1).estimated_items_capacity(10_000).weight_capacity(CACHE_BYTES).build();
        let options = options.expect("both capacities are set");
        Self { store, cache: Cache::with_options(options, BySize, Default::default(), Default::default()) }
    }

    pub(crate) fn get(&self, origin: &str) -> Option<Arc<RobotsRules>> {
        self.cache.get(origin).filter(|(_, until)| *until > Instant::now()).map(|(rules, _)| rules)
    }

    fn remember(&self, origin: &str, rules: RobotsRules, time: Duration) -> Arc<RobotsRules> {
        let rules = Arc::new(rules);
        self.cache.insert(origin.to_owned(), (rules.clone(), Instant::now() + time));
        rules
    }

    /// Takes the fleet's copy, if it is still there.
    pub(crate) async fn load(&self, origin: &str) -> Result<Option<Arc<RobotsRules>>> {
        if let Some(rules) = self.get(origin) {
            return Ok(Some(rules));
        }
        let Some(store) = &self.store else { return Ok(None) };
        let Some((json, time)) = store.robots(origin).await? else { return Ok(None) };
        match serde_json::from_slice(&json) {
            Ok(rules) => Ok(Some(self.remember(origin, rules, time))),
            Err(_) => store.drop_robots(origin).await.map(|()| None),
        }
    }

    pub(crate) async fn share(&self, origin: &str, rules: RobotsRules) -> Result<Arc<RobotsRules>> {
        let time = match &self.store {
            Some(store) => store.keep_robots(origin, &serde_json::to_vec(&rules).unwrap_or_default()).await?,
            None => Duration::from_secs(3600),
        };
        Ok(self.remember(origin, rules, time))
    }
}

/// What a robots.txt's rules are kept under: the origin, and then each name that the request's `User-Agent` adds to ours.
pub(crate) fn key(fetcher: &Fetcher, task: &Task, url: &Url) -> String {
    rules::names_in(fetcher.user_agent(task, url))
        .fold(origin_of(url), |key, name| key + " " + &name.to_ascii_lowercase())
}

/// Sends a request for a robots.txt, or for where that has redirected to, when it is the host's turn.
pub(crate) trait Courier {
    async fn get(&mut self, request: Request<'_>) -> Result<Response, Stop>;
}

/// Gets the robots.txt that binds `page`, and reads the answer as RFC 9309 says. `hop` is how far an earlier try had come.
pub(crate) async fn fetch(
    courier: &mut impl Courier,
    fetcher: &Fetcher,
    key: &str,
    page: &Target,
    hop: Option<Hop>,
) -> Result<RobotsRules, Stop> {
    let mut url = page.url.clone();
    url.set_path("/robots.txt");
    url.set_query(None);
    url.set_fragment(None);
    // It carries no header that the page's request would not.
    let (task, mut target) = (Task::new(url.as_str()), page.detour(url));
    hop.into_iter().for_each(|hop| target.resume(hop));
    let fetch = async {
        let mut response = courier.get(fetcher.prepare(&task, &target, Purpose::Robots)).await?;
        while target.follow(&task, &response, MOST_REDIRECTS) == Ok(true) {
            response = courier.get(fetcher.prepare(&task, &target, Purpose::Robots)).await?;
        }
        if is_transient(response.status) {
            let failure = Failure::new(Reason::Http(response.status), format!("it answered {}", response.status));
            return Err(Stop::Failed(failure, Retry::ByReason(Duration::ZERO)));
        } else if !response.is_success() {
            // There is none to be had, so everything is allowed.
            return Ok(RobotsRules::default());
        }
        response.decode(fetcher.cap(Purpose::Robots))?;
        Ok(RobotsRules::parse(&response.body.bytes().map_err(FetchError::spool)?, key.split(' ').skip(1)))
    };
    fetch.await.map_err(|stop| match stop {
        Stop::Failed(Failure { reason, detail }, retry) => {
            Stop::Failed(Failure::new(reason, format!("while fetching robots.txt: {detail}")), retry)
        }
        other => other,
    })
}

pub(crate) fn disallowed(url: &Url) -> Failure {
    Failure::new(Reason::Robots, format!("{}/robots.txt disallows {}", origin_of(url), url.path()))
}
