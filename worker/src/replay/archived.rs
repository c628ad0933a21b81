//! Finds the task that an archived response belongs to. An archive has no labels and no meta, so those come from the
//! page's record, or else from the link that the rules follow to it.

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use leveret_common::fingerprint::Fingerprint;
use leveret_common::record::Outcome;
use leveret_common::task::{Hop, Run, Stamp, Task, Token, host_of};
use leveret_fetch::{Cap, Response};
use leveret_stored::Archived;
use url::Url;

use super::recorded::{Recorded, StoredPage, header_map};
use crate::found::Found;
use crate::job::Job;
use crate::scrape::body_hash;

pub(super) struct Leads {
    label: String,
    ignored: Vec<String>,
    follows: bool,
    /// Records that wait for their bodies, and links for their pages, by the URL that was answered.
    recorded: HashMap<Fingerprint, Vec<StoredPage>>,
    linked: HashMap<Fingerprint, Task>,
    has_record: HashSet<Fingerprint>,
    has_begun: bool,
    cut_short: u64,
}

/// An archive may hold a URL many times.
fn is_of(record: &Recorded, date: DateTime<Utc>, response: &Response, cap: Cap) -> bool {
    let time = |text: &str| text.parse::<DateTime<Utc>>().unwrap_or_default();
    match record.revisit.validators.hash {
        _ if record.rendered => false,
        Some(hash) => response
            .decoded(cap)
            .is_ok_and(|decoded| body_hash(decoded.as_ref().unwrap_or(&response.body)).is_ok_and(|own| own == hash)),
        None => (time(&record.run) - TimeDelta::seconds(5)..=time(&record.fetched_at)).contains(&date),
    }
}

impl Leads {
    pub(super) fn new(label: &str, ignored: &[String], follows: bool) -> Self {
        let (recorded, linked, has_record) = Default::default();
        Self {
            label: label.to_owned(),
            ignored: ignored.to_vec(),
            follows,
            recorded,
            linked,
            has_record,
            has_begun: false,
            cut_short: 0,
        }
    }

    fn key(&self, url: &Url) -> Fingerprint {
        Task::default().fingerprint(url, &self.ignored)
    }

    pub(super) fn lacks_body(&mut self, page: StoredPage) {
        let key = self.key(&page.job.target.url);
        self.has_record.insert(key);
        self.recorded.entry(key).or_default().push(page);
    }

    pub(super) fn note_read(&mut self, StoredPage { job, stored, .. }: &StoredPage, found: Vec<Found>) {
        self.has_record.extend(stored.as_ref().map(|_| job.task.fingerprint(&job.target.url, &self.ignored)));
        for Found { url, task, .. } in found.into_iter().filter(|_| self.follows) {
            let (key, scope) = (self.key(&url), Some(job.scope().to_owned()).filter(|scope| scope != host_of(&url)));
            let stamp = Stamp {
                depth: job.stamp.depth + 1,
                parent: Some(job.task.url.clone()),
                scope,
                ..Stamp::new(key, job.stamp.run, Token::default())
            };
            let meta = task.meta.or_else(|| job.task.meta.clone());
            self.linked.entry(key).or_insert(Task { label: task.label, meta, stamp: Some(stamp), ..Task::new(url) });
        }
    }

    /// Whether a page that is being read could still say which task this is.
    pub(super) fn awaits(&self, response: &Archived) -> bool {
        let is_known =
            |url: Url| self.has_record.contains(&self.key(&url)) || self.linked.contains_key(&self.key(&url));
        !self.has_begun || self.follows && !Url::parse(&response.url).is_ok_and(is_known)
    }

    pub(super) fn page_of(
        &mut self,
        Archived { url, date, status, headers, body, .. }: Archived,
        run: Run,
        most_bytes: u64,
    ) -> Option<StoredPage> {
        self.has_begun = true;
        let url = Url::parse(&url).ok().filter(|url| url.path() != "/robots.txt")?;
        let (key, is_whole) = (self.key(&url), body.is_some());
        let response = Response::new(
            status,
            header_map(headers.iter().map(|(name, value)| (name, value))),
            body.unwrap_or_default().into(),
        );
        if self.has_record.contains(&key) {
            let waiting = self.recorded.get_mut(&key).filter(|_| response.is_success() && is_whole)?;
            let at = waiting.iter().position(|page| {
                page.stored.as_ref().is_some_and(|record| is_of(record, date, &response, Cap::Refuse(most_bytes)))
            })?;
            return Some(StoredPage { response: Some(response), most_bytes, ..waiting.swap_remove(at) });
        }
        let seed = || Task { label: self.label.clone(), ..Task::new(url.as_str()) };
        let mut task = self.linked.entry(key).or_insert_with(seed).clone();
        if let Some(next) =
            response.header("location").filter(|_| (300..400).contains(&status)).and_then(|next| url.join(next).ok())
        {
            self.linked.entry(self.key(&next)).or_insert(task.clone());
        }
        self.cut_short += u64::from(response.is_success() && !is_whole);
        let first = Url::parse(&task.url).ok().filter(|_| response.is_success() && is_whole)?;
        let stamp = task.stamp.take().unwrap_or_else(|| Stamp::new(self.key(&first), run, Token::default()));
        let hop = Some(Box::new(Hop { url: url.into(), ..Hop::default() }));
        let (job, fetched_at) = (
            Job::alone(task, first, Stamp { hop, attempts: 1, ..stamp }),
            date.to_rfc3339_opts(SecondsFormat::Millis, true),
        );
        Some(StoredPage { job, response: Some(response), is_read: false, most_bytes, fetched_at, stored: None })
    }

    pub(super) fn without_body(&self) -> u64 {
        let was_fetched =
            |page: &&StoredPage| page.stored.as_ref().is_some_and(|record| record.outcome == Outcome::Fetched);
        self.cut_short + self.recorded.values().flatten().filter(was_fetched).count() as u64
    }
}
