//! `leveret status`: how far a crawl is, and what holds it up.

mod bounds;
mod fill;
mod pace;
mod tallies;
mod text;
mod warnings;

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, SecondsFormat};
use leveret_common::progress::{self, Progress, Snapshot};
use leveret_common::store::{Limits, Report};
use leveret_common::task::Run;
use leveret_common::text::counted;
use leveret_common::{Crawl, Error, losses};
use serde::Serialize;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

pub use bounds::Bounds;
pub(crate) use pace::HostPace;
pub(crate) use tallies::CAUSES;
use tallies::Tallies;

use crate::show::{Format, json, say};

const HOSTS: usize = 50;
/// Hosts to look through for the largest backlogs. Those with parked tasks are found in any case.
const HOST_SAMPLE: usize = 10_000;
/// A worker reports twice a second. After this many milliseconds without a report, its last one is not believed.
const SILENT_AFTER: u64 = 3000;

#[derive(Clone, Debug, Serialize)]
pub struct Status {
    pub(crate) ready: u64,
    /// In the wait queues, or in a worker's memory.
    pub(crate) waiting: u64,
    pub(crate) in_flight: u64,
    pub(crate) fetched: u64,
    pub(crate) skipped: u64,
    /// What `failed_urls` holds now.
    pub(crate) failed: u64,
    pub finished: bool,
    pub(crate) workers: Vec<Report>,
    pub(crate) name: String,
    pub(crate) run: Option<String>,
    /// `unseeded`, `running`, `no_workers`, `paused`, `settling`, `finished`, or without the broker `unknown`.
    pub(crate) state: &'static str,
    pub(crate) paused: bool,
    pub(crate) producers: u64,
    pub(crate) remaining: u64,
    pub(crate) failed_in_run: u64,
    /// Tasks ended each second.
    pub(crate) rate: f64,
    pub(crate) time_left_s: Option<u64>,
    /// The host that sets the time left, if one does.
    pub(crate) bottleneck: Option<HostPace>,
    pub(crate) hosts: Vec<HostPace>,
    /// Links that wait in packs, which count as waiting.
    pub(crate) packed: u64,
    /// What the broker has deleted in this run.
    pub(crate) missing: u64,
    pub(crate) missing_dead_letters: u64,
    /// What holds the workers up, each with its remedy.
    pub(crate) waiting_for: BTreeSet<String>,
    /// What keeps the whole crawl from moving, if something does. There is then no time left.
    pub(crate) held_by: Option<String>,
    /// Workers that died in this run.
    pub(crate) lost_workers: Vec<Lost>,
    /// With no rules or parser, the pages fetched.
    pub(crate) items: u64,
    /// Fetched pages that a recrawl has found as they were.
    pub(crate) unchanged: u64,
    pub(crate) fallen_fields: Vec<fill::Fall>,
    pub warnings: Vec<String>,
    #[serde(flatten)]
    pub(crate) tallies: Tallies,
    /// Tasks that failed in this run and have not been tried again.
    #[serde(skip)]
    still_failed: u64,
    /// Redis has lost data in this run, so the counts may be too low.
    #[serde(skip)]
    forgot: bool,
    /// The current run, and the one before it.
    #[serde(skip)]
    pub(crate) runs: [Run; 2],
    #[serde(skip)]
    pub(crate) newest_items: Vec<Value>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Lost {
    #[serde(flatten)]
    report: Report,
    last_seen: String,
}

impl Lost {
    fn new(report: Report) -> Self {
        let seen = DateTime::from_timestamp_millis(report.seen as i64).unwrap_or_default();
        let report = Report { state: "lost".to_owned(), rate: 0.0, in_flight: 0, held: 0, ..report };
        Self { report, last_seen: seen.to_rfc3339_opts(SecondsFormat::Secs, true) }
    }
}

fn held_by(workers: &[Report], hosts: &[HostPace], remaining: u64) -> Option<String> {
    let all = |is_so: fn(&Report) -> bool| workers.iter().all(is_so);
    let failing: Vec<_> = hosts.iter().filter(|host| host.failing.is_some()).collect();
    if all(|worker| worker.state == "silent") {
        Some("no worker has reported in the last seconds".to_owned())
    } else if all(|worker| matches!(&*worker.state, "output_stalled" | "silent")) {
        Some("the output cannot be written".to_owned())
    } else if let [first, rest @ ..] = &failing[..]
        && failing.iter().map(|host| host.backlog).sum::<u64>() * 2 > remaining
    {
        let others = if rest.is_empty() {
            String::new()
        } else {
            format!(", as with {}", counted(rest.len() as u64, "other host"))
        };
        Some(format!("{} is down ({}){others}", first.host, first.failing.as_deref().unwrap_or_default()))
    } else {
        let error = workers.iter().find_map(|worker| worker.last_error.as_ref());
        let is_failing = all(|worker| worker.last_error.is_some() || worker.rate == 0.0);
        error.filter(|_| is_failing).map(|error| format!("nothing succeeds; the latest error is {error}"))
    }
}

impl Status {
    pub async fn take(crawl: &Crawl) -> Result<Self> {
        let (snapshot, progress) = progress::look(crawl).await?;
        Self::of(crawl, snapshot, progress).await
    }

    /// What Redis alone can say.
    async fn without_broker(crawl: &Crawl) -> Result<Self> {
        let snapshot = Snapshot { survey: crawl.store.survey().await?, ..Snapshot::default() };
        let status = Self::of(crawl, snapshot, Progress::Working).await?;
        Ok(Self { state: "unknown", time_left_s: None, bottleneck: None, held_by: None, ..status })
    }

    async fn of(crawl: &Crawl, mut snapshot: Snapshot, progress: Progress) -> Result<Self> {
        let now = snapshot.survey.now;
        for worker in
            snapshot.survey.workers.iter_mut().filter(|worker| worker.beat > 0 && worker.seen + SILENT_AFTER < now)
        {
            (worker.state, worker.rate) = ("silent".to_owned(), 0.0);
        }
        let (survey, depths, finished) = (&snapshot.survey, &snapshot.depths, progress == Progress::Finished);
        let sum = |count: fn(&Report) -> u64| survey.workers.iter().map(count).sum::<u64>();
        let (held, in_flight) = (sum(|worker| worker.held), sum(|worker| worker.in_flight));
        let rate = survey.workers.iter().fold(0.0, |rate, worker| rate + worker.rate);
        let remaining = if finished { 0 } else { snapshot.unfinished().max(in_flight) };

        let limits = Limits::from_json(survey.limits.as_deref());
        let (hosts, _) = crawl.store.busiest_hosts(survey.run, "", HOSTS, HOST_SAMPLE).await?;
        let hosts: Vec<HostPace> = hosts.into_iter().map(|host| HostPace::new(host, &limits)).collect();
        let state = match progress {
            _ if survey.paused => "paused",
            Progress::Unseeded => "unseeded",
            Progress::Finished => "finished",
            Progress::Doubtful(_) => "settling",
            Progress::Working if survey.workers.is_empty() => "no_workers",
            Progress::Working => "running",
        };
        let held_by =
            (state == "running" && remaining > 0).then(|| held_by(&survey.workers, &hosts, remaining)).flatten();
        let notes = crawl.store.notes(survey.run).await?;
        let count = |name: &str| notes.tallies.get(name).copied();
        let (time_left_s, bottleneck) = match progress {
            Progress::Doubtful(left) => (Some(left.as_secs() + 1), None),
            Progress::Working if state == "running" && held_by.is_none() => pace::time_left(remaining, rate, &hosts),
            _ => (None, None),
        };
        let has_browser = survey.workers.iter().any(|worker| worker.browser && worker.state != "silent");
        let no_browser = (depths.browser.messages > 0 && !has_browser).then(|| {
            format!(
                "no worker has a browser, which is needed for {}; start one on a machine with Chromium",
                counted(depths.browser.messages, "task")
            )
        });
        let (time_left_s, bottleneck) = if no_browser.is_some() { (None, None) } else { (time_left_s, bottleneck) };
        let held_by =
            no_browser.clone().filter(|_| state == "running" && depths.browser.messages >= remaining).or(held_by);
        let status = Self {
            ready: depths.total_ready(),
            waiting: depths.total_waiting() + survey.packed + held.saturating_sub(in_flight),
            fetched: survey.fetched,
            skipped: survey.skipped,
            failed: depths.failed.messages.max(survey.under_review),
            name: crawl.name.to_string(),
            run: (survey.run != Run::default()).then(|| survey.run.to_string()),
            paused: survey.paused,
            producers: survey.producers,
            failed_in_run: survey.failed,
            packed: survey.packed,
            missing: survey.missing,
            missing_dead_letters: survey.missing_letters,
            waiting_for: survey
                .workers
                .iter()
                .flat_map(|worker| worker.waiting_for.clone())
                .chain(no_browser)
                .chain(survey.awaits_beat().then(|| progress::AWAITS_BEAT.to_owned()))
                .collect(),
            held_by,
            runs: [survey.run, survey.previous],
            lost_workers: crawl.store.lost_workers(survey.run).await?.into_iter().map(Lost::new).collect(),
            items: count("count:itemized").map_or(survey.fetched, |_| count("count:items").unwrap_or(0)),
            unchanged: count("count:unchanged").unwrap_or(0),
            fallen_fields: fill::falls(&crawl.store.baseline().await?, &notes.tallies),
            warnings: Vec::new(),
            tallies: Tallies::new(&notes.tallies),
            forgot: survey.forgot,
            still_failed: survey.failed.saturating_sub(survey.revived),
            newest_items: notes.items.iter().filter_map(|item| serde_json::from_str(item).ok()).collect(),
            workers: snapshot.survey.workers,
            in_flight,
            finished,
            state,
            remaining,
            rate,
            time_left_s,
            bottleneck,
            hosts,
        };
        Ok(Self { warnings: warnings::find(&status, &notes), ..status })
    }

    fn ended(&self) -> u64 {
        self.fetched + self.skipped + self.still_failed
    }

    /// What to tell the user if the broker has deleted anything.
    pub fn losses(&self) -> Option<String> {
        losses::explain(self.missing, self.missing_dead_letters)
    }

    pub fn is_unseeded(&self) -> bool {
        self.run.is_none() && self.remaining == 0
    }
}

/// With `watch`, it shows the status again every two seconds until that is cancelled.
pub async fn status(crawl: &Crawl, format: Format, watch: Option<&CancellationToken>) -> Result<()> {
    let Some(signal) = watch else {
        let error = match Status::take(crawl).await {
            Ok(status) => return format.show(&status, || status.text()),
            Err(error) => error,
        };
        let is_broker = matches!(error.downcast_ref(), Some(Error::Away(cause)) if cause.starts_with("RabbitMQ"));
        if is_broker && let Ok(status) = Status::without_broker(crawl).await {
            format.show(&status, || status.text())?;
        }
        return Err(error);
    };
    let watching = async {
        let (mut status, crawl) = (Status::take(crawl).await?, crawl.patient());
        let clear = if std::io::stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "\n" };
        while say(&if format == Format::Json { json(&status)? } else { format!("{clear}{}", status.text()) })? {
            tokio::time::sleep(Duration::from_secs(2)).await;
            status = Status::take(&crawl).await?;
        }
        Ok(())
    };
    signal.run_until_cancelled(watching).await.unwrap_or(Ok(()))
}
