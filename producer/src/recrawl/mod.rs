//! Makes the seeds of a recrawl from earlier results: each page, with what its last visit found.

mod due;

use std::time::Duration;

use anyhow::{Result, ensure};
use chrono::Utc;
use leveret_common::fingerprint::Fingerprint;
use leveret_common::revisit::{Again, Earlier, Validators};
use leveret_common::settings::values;
use leveret_common::task::{Run, Stamp, Task, Token};
use leveret_common::text::counted;
use leveret_stored::{Ending, History, PageHistory, RecordedTask, Sources};

use url::Url;

/// A linked page that has answered 404 or 410 in so many runs in a row is asked for no more, unless a link is read again.
const RUNS_WHILE_GONE: usize = 3;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Crawling again")]
pub struct RecrawlOptions {
    /// Take only the pages that have probably changed
    #[arg(long)]
    pub due: bool,

    /// Under --due, no page is visited again sooner
    #[arg(long, default_value = "1h", value_name = "TIME", value_parser = values::duration)]
    min_interval: Duration,

    /// Under --due, every page is visited again after this long
    #[arg(long, default_value = "30d", value_name = "TIME", value_parser = values::duration)]
    max_interval: Duration,

    /// Download and read every page, changed or not, as after a change to your parser
    #[arg(long)]
    full: bool,
}

/// Where the earlier results are.
#[derive(Clone)]
pub struct Recrawl {
    pub sources: Vec<String>,
    pub options: RecrawlOptions,
}

/// A seed that the user has given besides, with its sitemap's `lastmod`.
type Given = (Task, Option<i64>);

pub(crate) enum Planned {
    /// Its stamp lacks the run and the token.
    Visit(Task, Url),
    /// It is not due, and no link must bring it in either.
    Rest(Task, Url),
}

pub(crate) struct Plan {
    history: History,
    options: RecrawlOptions,
    ignored: Vec<String>,
    has_seeds: bool,
}

impl Recrawl {
    /// It blocks. With seeds, a first run has no results yet.
    pub(crate) fn read(
        &self,
        name: &str,
        ignored: &[String],
        has_seeds: bool,
        runtime: &tokio::runtime::Handle,
    ) -> Result<Plan> {
        let options = self.options.clone();
        ensure!(options.min_interval <= options.max_interval, "--min-interval is longer than --max-interval");
        let exists =
            |source: &&String| !has_seeds || source.starts_with("s3://") || std::path::Path::new(source).exists();
        let sources =
            runtime.block_on(Sources::gather(&self.sources.iter().filter(exists).cloned().collect::<Vec<_>>()))?;
        let keep = |line: &[u8]| {
            serde_json::from_slice::<RecordedTask>(line).and_then(|kept| serde_json::to_vec(&kept)).unwrap_or_default()
        };
        let history = History::gather(&sources, name, keep)?;
        ensure!(
            has_seeds || history.runs().next().is_some(),
            "the sources hold no records; crawl once, or name the place that --output wrote"
        );
        Ok(Plan { history, options, ignored: ignored.to_vec(), has_seeds })
    }
}

impl Plan {
    pub(crate) fn add_seed(&mut self, id: Fingerprint, task: Task, lastmod: Option<i64>) -> Result<()> {
        self.history.attach(id, &serde_json::to_vec::<Given>(&(task, lastmod))?)
    }

    /// Gives the pages to visit, and then, if there were any, the rest. Returns what was left out, if the user can help.
    pub(crate) fn each(&self, mut emit: impl FnMut(Planned) -> Result<()>) -> Result<Option<String>> {
        let (mut due, mut resting, mut unrepeatable) = (0, 0, 0);
        let (now, latest) =
            (Utc::now().timestamp_micros() as f64 / 1e6, self.history.runs().next().unwrap_or_default());
        let start = self.history.start_of(latest);
        self.history.each(|page| {
            match self.plan(page, start, now) {
                Some(visit @ Planned::Visit(..)) => emit(visit).map(|()| due += 1)?,
                Some(Planned::Rest(..)) => resting += 1,
                None => unrepeatable += u64::from(self.lacks_its_seed(page, start)),
            }
            Ok(())
        })?;
        if due > 0 && resting > 0 {
            let is_rest = |planned: &Planned| matches!(planned, Planned::Rest(..));
            self.history.each(|page| self.plan(page, start, now).filter(is_rest).map_or(Ok(()), &mut emit))?;
        }
        if self.options.due {
            tracing::info!("{} of {} due", leveret_common::text::thousands(due), counted(due + resting, "page"));
        }
        Ok((unrepeatable > 0 && !self.has_seeds).then(|| {
            format!(
                "{} left out, since a record keeps no method, body, headers or password; give those seeds too, as in \
                 `leveret crawl seeds.txt --recrawl`. If the crawl had --ignore-param, give that too",
                counted(unrepeatable, "seed")
            )
        }))
    }

    fn newest(page: &PageHistory, start: Run) -> Option<RecordedTask> {
        page.visits
            .last()
            .filter(|(visit, _)| visit.run >= start)
            .and_then(|(_, kept)| serde_json::from_slice(kept).ok())
    }

    fn lacks_its_seed(&self, page: &PageHistory, start: Run) -> bool {
        Self::newest(page, start)
            .is_some_and(|recorded| recorded.depth == 0 && recorded.repeat(page.id, &self.ignored).is_none())
    }

    fn plan(&self, page: &PageHistory, start: Run, now: f64) -> Option<Planned> {
        let given = page.attached.first().and_then(|given| serde_json::from_slice::<Given>(given).ok());
        let ((mut task, url), lastmod) = match given {
            Some((task, lastmod)) => (task.check().ok().map(|url| (task, url))?, lastmod),
            None => {
                let recorded = Self::newest(page, start)?;
                let mut gone: Vec<Run> = page
                    .between(start, Run(i64::MAX))
                    .take_while(|visit| visit.ending == Ending::Gone)
                    .map(|visit| visit.run)
                    .collect();
                gone.dedup();
                let is_over = page.visits.last()?.0.ending == Ending::NotWanted
                    || recorded.depth > 0 && gone.len() >= RUNS_WHILE_GONE;
                (recorded.repeat(page.id, &self.ignored).filter(|_| !is_over)?, None)
            }
        };
        let last = page.visits.iter().rev().find(|(visit, _)| visit.ending != Ending::Failed);
        let last =
            last.filter(|(visit, _)| visit.ending.is_fetched() && page.full(visit).is_some() && !self.options.full);
        let validators = last
            .and_then(|(_, kept)| serde_json::from_slice::<RecordedTask>(kept).ok())
            .map(|kept| kept.revisit.validators);
        let again = if self.options.due { Again::Due } else { Again::All };
        let earlier = Earlier {
            again,
            validators: validators.unwrap_or_else(Validators::default),
            items: last.map_or(0, |(visit, _)| visit.items),
        };
        let stamp = task.stamp.get_or_insert_with(|| Stamp::new(page.id, Run::default(), Token::default()));
        stamp.earlier = Some(earlier.into());

        let (is_in_table, bounds) =
            (last.is_some_and(|(visit, _)| visit.run >= start), [self.options.min_interval, self.options.max_interval]);
        let may_rest =
            self.options.due && is_in_table && page.visits.last().is_some_and(|(visit, _)| visit.ending.is_fetched());
        let is_due = || {
            let fetched = page.visits.iter().filter(|(visit, _)| visit.ending.is_fetched());
            let sightings: Vec<_> = fetched.map(|(visit, _)| (visit.fetched_at as f64 / 1e6, visit.hash)).collect();
            due::is_due(&sightings, lastmod.map(|time| time as f64), now, bounds)
        };
        Some(if may_rest && !is_due() { Planned::Rest(task, url) } else { Planned::Visit(task, url) })
    }
}
