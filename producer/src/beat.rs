//! `leveret beat`: runs the `[[schedule]]` entries of the settings file.

use std::time::Duration;

use anyhow::{Result, ensure};
use chrono::{DateTime, TimeDelta, Utc};
use chrono_tz::Tz;
use croner::Cron;
use leveret_common::Crawl;
use leveret_common::dead_letters::{self, Action, Filter};
use leveret_common::fingerprint::Fingerprint;
use leveret_common::intake::BeginError;
use leveret_common::orders;
use leveret_common::progress::{self, Progress};
use leveret_common::settings::{SettingsFile, values};
use leveret_common::text::{counted, excerpt, nearest};
use leveret_fetch::SiteOptions;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use toml::Spanned;
use tracing::{error, info, warn};

use crate::enqueue::{Enqueue, EnqueueOptions};
use crate::recrawl::Recrawl;
use crate::tick::Tick;

/// A tick that could not fire within this time is missed.
const LATEST: TimeDelta = TimeDelta::minutes(5);

#[derive(Deserialize)]
struct Document {
    #[serde(default)]
    schedule: Vec<Table>,
}

#[derive(Deserialize)]
struct Table {
    cron: Spanned<String>,
    timezone: Option<Spanned<String>>,
    enqueue: Option<OneOrMany>,
    sitemap: Option<bool>,
    column: Option<String>,
    retry_failed: Option<Spanned<Choice>>,
    recrawl: Option<Spanned<toml::Value>>,
}

#[derive(Debug, Deserialize)]
struct Choice {
    reason: Option<OneOrMany>,
    host: Option<String>,
    url: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl OneOrMany {
    fn list(&self) -> &[String] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::Many(many) => many,
        }
    }
}

enum Work {
    Enqueue(Vec<String>, EnqueueOptions, Option<Recrawl>),
    Retry(Filter),
}

struct Scheduled {
    name: String,
    /// The same in every copy of `beat` that has this entry, wherever it stands in the file.
    id: Fingerprint,
    cron: Cron,
    zone: Tz,
    work: Work,
}

pub struct Schedule {
    entries: Vec<Scheduled>,
    site: SiteOptions,
    file: SettingsFile,
}

impl Schedule {
    pub fn load(file: &SettingsFile, options: &EnqueueOptions, recrawl: &Recrawl, site: &SiteOptions) -> Result<Self> {
        file.check_keys(
            &["schedule"],
            &["cron", "timezone", "enqueue", "sitemap", "column", "retry_failed", "recrawl"],
        )?;
        file.check_keys(&["schedule", "retry_failed"], &["reason", "host", "url"])?;
        let tables = file.read::<Document>()?.schedule;
        ensure!(!tables.is_empty(), "there is nothing to run; add a [[schedule]] table to leveret.toml");
        let entries =
            tables.into_iter().map(|table| Scheduled::new(table, file, options, recrawl)).collect::<Result<_>>()?;
        let schedule = Self { entries, site: site.clone(), file: file.clone() };
        for entry in &schedule.entries {
            // Another program may write the file before the tick, so this is no error yet.
            if let Work::Enqueue(seeds, options, _) = &entry.work
                && let Err(cause) = Enqueue::new(seeds, options, site, file)
            {
                warn!("{}: {cause}", entry.name);
            }
        }
        Ok(schedule)
    }

    pub async fn run(&self, crawl: &Crawl, signal: &CancellationToken) -> Result<()> {
        let crawl = crawl.patient();
        let checks = async { tokio::try_join!(crawl.store.check_server(), crawl.broker.depths()) };
        let start = async {
            checks.await?;
            crawl.broker.declare().await?;
            self.give_up_strays(&crawl).await
        };
        signal.run_until_cancelled(start).await.transpose()?;
        futures_util::future::try_join_all(self.entries.iter().map(|entry| self.keep(entry, &crawl, signal)))
            .await
            .map(drop)
    }

    /// A tick that was cut short keeps its run from finishing, and only its own entry can take it up.
    async fn give_up_strays(&self, crawl: &Crawl) -> leveret_common::Result<()> {
        orders::restore(crawl).await?;
        for order in orders::all(crawl).await? {
            let is_stray = self.entries.iter().all(|entry| entry.order_name() != order.name);
            if let Some(tick) = Tick::of(&order).filter(|tick| tick.is_open && is_stray)
                && let Some(hold) = crawl.store.try_lock(&order.name).await?
            {
                warn!(
                    "a tick was cut short, and this file no longer has its entry; the run may lack some of its seeds"
                );
                Tick { is_open: false, ..tick }.save(crawl, order.name).await?;
                hold.release().await;
            }
        }
        Ok(())
    }

    async fn keep(&self, entry: &Scheduled, crawl: &Crawl, signal: &CancellationToken) -> Result<()> {
        self.take_turn(entry, None, crawl, signal).await?;
        while let Some(tick) = entry.next_after(Utc::now()).filter(|_| !signal.is_cancelled()) {
            info!("{}: the next tick is at {}", entry.name, tick.with_timezone(&entry.zone).to_rfc3339());
            // Short sleeps follow the wall clock through a suspend or an adjustment.
            while let Some(left) = (tick - Utc::now()).to_std().ok().filter(|_| !signal.is_cancelled()) {
                signal.run_until_cancelled(tokio::time::sleep(left.min(Duration::from_secs(10)))).await;
            }
            self.take_turn(entry, Some(tick), crawl, signal).await?;
        }
        Ok(())
    }

    /// Each copy takes the entry's lock in turn. It finishes a tick that another has left open, or fires the one that is `due`.
    async fn take_turn(
        &self,
        entry: &Scheduled,
        due: Option<DateTime<Utc>>,
        crawl: &Crawl,
        signal: &CancellationToken,
    ) -> Result<()> {
        let name = entry.order_name();
        let turn = async {
            let hold = crawl.store.lock(&name, || ()).await?;
            orders::restore(crawl).await?;
            let last = orders::all(crawl).await?.iter().find(|order| order.name == name).and_then(Tick::of);
            anyhow::Ok((hold, last, crawl.store.survey().await?.run))
        };
        let Some((hold, last, run)) = signal.run_until_cancelled(turn).await.transpose()? else { return Ok(()) };
        let tick = match (last, due) {
            (Some(last), _) if last.is_open => {
                info!("{}: taking up a tick that was cut short", entry.name);
                Some(last)
            }
            (_, None) => None,
            (Some(last), Some(due)) if last.at >= due.timestamp() => {
                info!("{}: another copy has this tick", entry.name);
                None
            }
            (_, Some(due)) if Utc::now() - due > LATEST => {
                warn!("{}: the tick was missed, and is not made up", entry.name);
                None
            }
            (_, Some(due)) => Some(Tick { at: due.timestamp(), after: run, is_open: true }),
        };
        if let Some(tick) = tick {
            tick.save(crawl, name.clone()).await?;
            if let Err(cause) = self.fire(entry, tick.after != run, crawl, signal).await {
                error!("{}: the tick failed: {cause:#}", entry.name);
            }
            if !signal.is_cancelled() {
                Tick { is_open: false, ..tick }.save(crawl, name).await?;
            }
        }
        hold.release().await;
        Ok(())
    }

    async fn fire(&self, entry: &Scheduled, has_begun: bool, crawl: &Crawl, signal: &CancellationToken) -> Result<()> {
        let skip = || warn!("{}: the tick is skipped, because the last run is unfinished", entry.name);
        match &entry.work {
            Work::Enqueue(seeds, options, recrawl) => {
                let job = Enqueue::new(seeds, options, &self.site, &self.file)?;
                let mut job = recrawl.iter().cloned().try_fold(job, Enqueue::recrawling)?;
                job.set_fresh(!has_begun);
                match job.run(crawl, signal).await {
                    Ok(enqueued) => info!("{}: fired. {}", entry.name, enqueued.summary()),
                    Err(error) if matches!(error.downcast_ref(), Some(BeginError::Unfinished { .. })) => skip(),
                    Err(error) => return Err(error),
                }
            }
            Work::Retry(filter) => match progress::look(crawl).await?.1 {
                Progress::Working | Progress::Doubtful(_) => skip(),
                Progress::Unseeded | Progress::Finished => {
                    let retried = dead_letters::review(crawl, filter, Action::Retry).await?;
                    info!("{}: fired. Retried {}.", entry.name, counted(retried.len() as u64, "dead letter"));
                }
            },
        }
        Ok(())
    }
}

impl Scheduled {
    fn new(table: Table, file: &SettingsFile, options: &EnqueueOptions, recrawl: &Recrawl) -> Result<Self> {
        let (pattern, at) = (table.cron.get_ref(), table.cron.span());
        let cron: Cron = pattern.parse().map_err(|cause| {
            file.error_at(
                at.clone(),
                format!("`{}` is not a cron pattern such as \"0 3 * * *\" ({cause})", excerpt(pattern)),
            )
        })?;
        let zone = table.timezone.as_ref().map_or(Ok(Tz::UTC), |zone| {
            zone.get_ref().parse().map_err(|_| {
                let meant =
                    nearest(zone.get_ref(), chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name())).unwrap_or_default();
                file.error_at(
                    zone.span(),
                    format!("`{}` is not a time zone; did you mean `{meant}`?", excerpt(zone.get_ref())),
                )
            })
        })?;
        let what = format!(
            "{:?} {:?}",
            table.enqueue.as_ref().map(OneOrMany::list),
            table.retry_failed.as_ref().map(Spanned::get_ref)
        );
        let due = match table.recrawl.as_ref().map(|how| (how.get_ref(), how.span())) {
            None | Some((toml::Value::Boolean(false), _)) => None,
            Some((toml::Value::Boolean(true), _)) => Some(false),
            Some((how, _)) if how.as_str() == Some("due") => Some(true),
            Some((_, span)) => return Err(file.error_at(span, "`recrawl` must be true, false or \"due\"")),
        };
        let what = due.map_or(what.clone(), |due| format!("{what} {due}"));
        let mut recrawl = due.map(|_| recrawl.clone());
        recrawl.iter_mut().for_each(|recrawl| recrawl.options.due = due == Some(true));
        let seeds = table.enqueue.as_ref().map_or(&[][..], OneOrMany::list);
        let work = match (!seeds.is_empty() || recrawl.is_some(), table.retry_failed) {
            (true, None) => {
                let mut options = options.clone();
                options.sitemap = table.sitemap.unwrap_or(options.sitemap);
                options.column = table.column.or(options.column);
                Work::Enqueue(seeds.to_vec(), options, recrawl)
            }
            (false, Some(choice)) => {
                Work::Retry(choice.get_ref().filter().map_err(|cause| file.error_at(choice.span(), cause))?)
            }
            _ => {
                return Err(
                    file.error_at(at, "a schedule entry needs either `enqueue` or `retry_failed`, or else `recrawl`")
                );
            }
        };
        let id = Fingerprint::digest(&[pattern.as_bytes(), zone.name().as_bytes(), what.as_bytes()]);
        let entry = Self { name: format!("schedule `{}`", excerpt(pattern)), id, cron, zone, work };
        entry
            .next_after(Utc::now())
            .map(|_| entry)
            .ok_or_else(|| file.error_at(at, "this cron pattern never comes true"))
    }

    fn order_name(&self) -> String {
        format!("tick:{}", self.id)
    }

    fn next_after(&self, time: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let second = DateTime::from_timestamp(time.timestamp(), 0)?.with_timezone(&self.zone);
        self.cron.find_next_occurrence(&second, false).ok().map(|tick| tick.to_utc()).filter(|tick| *tick > time)
    }
}

impl Choice {
    fn filter(&self) -> Result<Filter, String> {
        let reasons = self.reason.iter().flat_map(OneOrMany::list);
        Ok(Filter {
            reason: reasons.map(|reason| Filter::parse_reason(reason)).collect::<Result<_, _>>()?,
            host: self.host.as_deref().map(values::host).transpose()?,
            url: self.url.clone(),
            ..Filter::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(text: &str) -> Result<Scheduled> {
        let file = SettingsFile::from_text("leveret.toml", format!("[[schedule]]\nenqueue = \"seeds.txt\"\n{text}"));
        Scheduled::new(
            file.read::<Document>()?.schedule.remove(0),
            &file,
            &EnqueueOptions::default(),
            &Recrawl { sources: Vec::new(), options: Default::default() },
        )
    }

    fn ticks(text: &str, from: &str) -> Vec<String> {
        let entry = entry(text).unwrap();
        let ticks = std::iter::successors(entry.next_after(from.parse().unwrap()), |tick| entry.next_after(*tick));
        ticks.take(2).map(|tick| tick.to_rfc3339()[5..16].to_owned()).collect()
    }

    #[test]
    fn ticks_follow_the_zone_and_fire_once_when_its_clocks_change() {
        let night = "cron = \"30 2 * * *\"\ntimezone = \"Europe/Berlin\"";
        assert_eq!(ticks(night, "2026-03-28T12:00:00Z"), ["03-29T01:00", "03-30T00:30"]);
        assert_eq!(ticks(night, "2026-10-24T12:00:00Z"), ["10-25T00:30", "10-26T01:30"]);
        // A process that starts in the repeated hour must neither fire again nor give up.
        assert_eq!(ticks(night, "2026-10-25T01:10:00Z")[0], "10-26T01:30");
    }

    #[test]
    fn mistakes_name_their_line() {
        let error = |text| entry(text).err().unwrap().to_string();
        assert!(error("cron = \"at night\"").starts_with("leveret.toml:3: `at night` is not a cron pattern"));
        assert!(error("cron = \"0 3 * * *\"\ntimezone = \"Asia/Shangai\"").contains("did you mean `Asia/Shanghai`"));
    }
}
