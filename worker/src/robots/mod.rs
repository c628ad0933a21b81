//! Each origin's robots.txt: a worker's own copies, and what an answer to a request for one means.

mod rules;

use std::sync::Arc;
use std::time::{Duration, Instant};

use leveret_common::Result;
use leveret_common::record::{Failure, Reason};
use leveret_common::store::Store;
use leveret_common::task::{Task, origin_of};
use leveret_fetch::{Cap, FetchError, Response, Target};
use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};
use url::Url;

pub(crate) use rules::RobotsRules;

const TOKEN: &str = "leveret";
/// As many as RFC 9309 asks for.
const MOST_REDIRECTS: u32 = 5;
const CACHE_BYTES: u64 = 4 * 1024 * 1024;
/// About what an entry costs beyond its rules.
const ENTRY_BYTES: usize = 200;

/// The rules, and when they go stale.
type Entry = (Arc<RobotsRules>, Instant);

pub(crate) struct Robots {
    /// `try` has no fleet.
    store: Option<Store>,
    cache: Cache<String, Entry, BySize>,
}

#[derive(Clone)]
struct BySize;

impl Weighter<String, Entry> for BySize {
    fn weight(&self, origin: &String, (rules, _): &Entry) -> u64 {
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

/// The request for the robots.txt that binds `page`. It carries no header that the page's request would not.
pub(crate) fn request(page: &Target) -> (Task, Target) {
    let mut url = page.url.clone();
    url.set_path("/robots.txt");
    url.set_query(None);
    url.set_fragment(None);
    (Task::new(url.as_str()), page.detour(url))
}

/// Reads an answer as RFC 9309 says. `None` means that it was a redirect, and `target` has moved on.
pub(crate) fn read(
    task: &Task,
    target: &mut Target,
    response: &mut Response,
    cap: Cap,
) -> Result<Option<RobotsRules>, FetchError> {
    match target.follow(task, response, MOST_REDIRECTS) {
        Ok(true) => Ok(None),
        _ if response.is_success() => {
            response.decode(cap)?;
            Ok(Some(RobotsRules::parse(&response.body.bytes().map_err(FetchError::spool)?, TOKEN)))
        }
        _ if matches!(response.status, 408 | 429 | 500..) => {
            Err(Failure::new(Reason::Http(response.status), format!("it answered {}", response.status)).into())
        }
        // There is none to be had, so everything is allowed.
        _ => Ok(Some(RobotsRules::default())),
    }
}

pub(crate) fn disallowed(url: &Url) -> Failure {
    Failure::new(Reason::Robots, format!("{}/robots.txt disallows {}", origin_of(url), url.path()))
}

/// Says of a failure that it was robots.txt, not the page, that could not be had.
pub(crate) fn blame(failure: Failure) -> Failure {
    Failure::new(failure.reason, format!("while fetching robots.txt: {}", failure.detail))
}
