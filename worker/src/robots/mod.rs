//! Each origin's robots.txt: a worker's own copies, and what an answer to a request for one means.

mod rules;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use leveret_common::record::{Failure, Reason};
use leveret_common::store::Store;
use leveret_common::task::Task;
use leveret_common::{Locked, Result};
use url::Url;

pub(crate) use rules::RobotsRules;

use crate::fetch::{Cap, FetchError, Response, Target};

const TOKEN: &str = "leveret";
/// RFC 9309 asks for at least 500 KiB and five redirects.
pub(crate) const CAP: Cap = Cap::Cut(512 * 1024);
const MOST_REDIRECTS: u32 = 5;
/// Two generations of this size are kept, so origins in use stay and memory is flat.
const GENERATION_BYTES: usize = 2 * 1024 * 1024;

#[derive(Default)]
pub(crate) struct Robots(Mutex<Generations>);

#[derive(Default)]
struct Generations {
    young: HashMap<String, (Arc<RobotsRules>, Instant)>,
    old: HashMap<String, (Arc<RobotsRules>, Instant)>,
    young_bytes: usize,
}

impl Generations {
    fn insert(&mut self, origin: String, entry: (Arc<RobotsRules>, Instant)) {
        if self.young_bytes > GENERATION_BYTES {
            (self.old, self.young_bytes) = (std::mem::take(&mut self.young), 0);
        }
        self.young_bytes += 200 + origin.len() + entry.0.size();
        self.young.insert(origin, entry);
    }
}

/// Scheme, host and port, which is what a robots.txt binds.
pub(crate) fn origin(url: &Url) -> String {
    [url.scheme(), "://", &url[url::Position::BeforeHost..url::Position::BeforePath]].concat()
}

impl Robots {
    pub fn get(&self, origin: &str) -> Option<Arc<RobotsRules>> {
        let mut generations = self.0.locked();
        if !generations.young.contains_key(origin) {
            let (origin, entry) = generations.old.remove_entry(origin)?;
            generations.insert(origin, entry);
        }
        generations.young.get(origin).filter(|(_, until)| *until > Instant::now()).map(|(rules, _)| rules.clone())
    }

    fn remember(&self, origin: &str, rules: RobotsRules, time: Duration) -> Arc<RobotsRules> {
        let rules = Arc::new(rules);
        self.0.locked().insert(origin.to_owned(), (rules.clone(), Instant::now() + time));
        rules
    }

    /// Takes the fleet's copy, if it is still there.
    pub async fn load(&self, store: &Store, origin: &str) -> Result<Option<Arc<RobotsRules>>> {
        if let Some(rules) = self.get(origin) {
            return Ok(Some(rules));
        }
        let Some((json, time)) = store.robots(origin).await? else { return Ok(None) };
        match serde_json::from_slice(&json) {
            Ok(rules) => Ok(Some(self.remember(origin, rules, time))),
            Err(_) => store.drop_robots(origin).await.map(|()| None),
        }
    }

    pub async fn share(&self, store: &Store, origin: &str, rules: RobotsRules) -> Result<Arc<RobotsRules>> {
        let time = store.keep_robots(origin, &serde_json::to_vec(&rules).unwrap_or_default()).await?;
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
) -> Result<Option<RobotsRules>, FetchError> {
    match target.follow(task, response, MOST_REDIRECTS) {
        Ok(true) => Ok(None),
        _ if response.is_success() => {
            response.decode(CAP)?;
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
    Failure::new(Reason::Robots, format!("{}/robots.txt disallows {}", origin(url), url.path()))
}

/// Says of a failure that it was robots.txt, not the page, that could not be had.
pub(crate) fn blame(failure: Failure) -> Failure {
    Failure::new(failure.reason, format!("while fetching robots.txt: {}", failure.detail))
}
