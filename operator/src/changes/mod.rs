//! `leveret changes`: the rows that were added, changed and removed between two runs.
//!
//! The first pass finds each page's record before and after. The second reads the rows of those, and `rows` brings
//! together and compares the ones that are the same row.

mod rows;

use anyhow::{Context, Result, bail, ensure};
use leveret_common::Crawl;
use leveret_common::task::{Run, Runs};
use leveret_common::text::{counted, thousands};
use leveret_stored::{Ending, History, PageHistory, Place, Sources, Visit};
use tracing::{info, warn};

use self::rows::{Rows, Side};
use crate::export::Destination;

#[derive(Clone, Debug, clap::Args)]
pub struct ChangesOptions {
    /// Folders of results, single files, or s3://BUCKET/PREFIX
    #[arg(value_name = "SOURCE", default_value = "results")]
    sources: Vec<String>,

    /// The earlier run: `previous`, a date, or a name that `leveret runs` lists [default: the one before --until]
    #[arg(long, value_name = "RUN", value_parser = Runs::parse)]
    from: Option<Runs>,

    /// The later run
    #[arg(long, default_value = "latest", value_name = "RUN", value_parser = Runs::parse)]
    until: Runs,

    /// The field that identifies a row on whatever page; repeat it for several [default: the page]
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    key: Vec<String>,

    /// Compare even though the later run is still going on
    #[arg(long)]
    allow_unfinished: bool,

    #[command(flatten)]
    destination: Destination,
}

/// Two runs that have been found in the results.
pub struct Changes {
    sources: Sources,
    history: History,
    from: Run,
    until: Run,
    options: ChangesOptions,
}

/// Pages whose rows are left as they were, by why.
#[derive(Default)]
struct Uncompared {
    failed: u64,
    unvisited: u64,
    orphans: u64,
}

impl Changes {
    pub async fn find(options: ChangesOptions, name: Option<&str>) -> Result<Self> {
        options.destination.check()?;
        let sources = Sources::gather(&options.sources).await?;
        let history =
            tokio::task::block_in_place(|| History::gather(&sources, name.unwrap_or_default(), |_| Vec::new()))?;
        let names = || history.runs().take(10).map(|run| run.to_string()).collect::<Vec<_>>().join(", ");
        ensure!(
            history.runs().nth(1).is_some(),
            "the sources hold fewer than two runs; `leveret crawl --recrawl` makes the next"
        );
        ensure!(options.until != Runs::All && options.from != Some(Runs::All), "--from and --until each take one run");
        let find =
            |runs| history.find(runs).with_context(|| format!("no record is from that run; give one of {}", names()));
        let until = find(options.until)?;
        let from = options
            .from
            .map(find)
            .transpose()?
            .or(history.runs().find(|run| *run < until))
            .filter(|from| *from < until);
        let from =
            from.with_context(|| format!("--from must be a run before that of --until; there are {}", names()))?;
        Ok(Self { sources, history, from, until, options })
    }

    /// The name of the crawl whose records these are, if it has one.
    pub fn crawl(&self) -> Option<String> {
        (!self.history.crawl.is_empty()).then(|| self.history.crawl.clone())
    }

    /// The tasks that the later run has still to do.
    pub async fn to_go(&self, crawl: &Crawl) -> Result<u64> {
        let survey = crawl.store.survey().await?;
        // A run that has only just begun has no records yet.
        let is_meant = survey.run == self.until || survey.run > self.until && self.options.until == Runs::Latest;
        Ok(if is_meant { survey.total_open() } else { 0 })
    }

    /// `to_go` is `None` if no ledger could be asked. Returns whether every record could be read.
    pub fn write(self, to_go: Option<u64>) -> Result<bool> {
        if let Some(tasks @ 1..) = to_go.filter(|_| !self.options.allow_unfinished) {
            bail!(
                "the latest run is unfinished, with {} to go; let it finish, or pass --allow-unfinished",
                counted(tasks, "task")
            );
        }
        let (mut places, mut left, start) = (Vec::new(), Uncompared::default(), self.history.start_of(self.from));
        self.history.each(|page| {
            self.choose(page, start, &mut places, &mut left);
            Ok(())
        })?;
        places.sort_unstable();
        let mut rows = Rows::new(&self.options.key);
        self.sources.each_at(&places, |line, side| rows.add(line, *side))?;
        drop(places);
        let found = rows.compare(self.options.destination.is_table())?;
        self.options.destination.write_changes(&self.sources, &|visit| found.each(visit))?;

        let [added, changed, removed] = found.counts.map(thousands);
        info!("from {} until {}: {added} added, {changed} changed, {removed} removed", self.from, self.until);
        let causes = [
            (left.failed, "failed or were skipped"),
            (left.unvisited, "were not visited"),
            (left.orphans, "have lost their full record"),
        ];
        let causes: Vec<_> = causes
            .iter()
            .filter(|(pages, _)| *pages > 0)
            .map(|(pages, why)| format!("{} {why}", thousands(*pages)))
            .collect();
        if !causes.is_empty() {
            let pages = counted(left.failed + left.unvisited + left.orphans, "page");
            warn!("{pages} could not be compared, so no row of theirs is listed: {}", causes.join(", "));
        }
        if to_go.is_none() {
            info!("no ledger could be asked whether the run has finished");
        }
        Ok(self.history.damaged == 0)
    }

    /// A page is as it was last seen, however many runs ago, so that a failure only delays its changes.
    fn choose(&self, page: &PageHistory, start: Run, places: &mut Vec<(Place, Side)>, left: &mut Uncompared) {
        let is_telling = |visit: &&Visit| visit.ending.is_fetched() || visit.ending == Ending::Gone;
        let later = || page.between(Run(self.from.0 + 1), self.until);
        let (old, new) = (page.between(Run::default(), self.from).find(is_telling), later().find(is_telling));
        // `Some(None)` has lost its full record.
        let [old_full, new_full] = [old, new].map(|visit| {
            visit.filter(|visit| visit.ending.is_fetched()).map(|visit| page.full(visit).map(|full| full.place))
        });
        let is_same = old.zip(new).is_some_and(|(old, new)| {
            new.ending == Ending::Unchanged && (old.hash, old.rules) == (new.hash, new.rules)
        });
        let is_known = page.between(start, self.from).next().is_some();
        let stays = match (new, later().next()) {
            (Some(_), _) if is_same => true,
            (Some(_), _) if old_full == Some(None) || new_full == Some(None) => {
                left.orphans += 1;
                true
            }
            (Some(_), _) => false,
            (None, Some(last)) => {
                left.failed += u64::from(old_full.is_some() || last.ending == Ending::Failed);
                true
            }
            (None, None) if is_known => {
                left.unvisited += u64::from(old_full.is_some());
                true
            }
            (None, None) => return,
        };
        match stays {
            false => places.extend(
                [(old_full, Side::Old), (new_full, Side::New)]
                    .into_iter()
                    .filter_map(|(full, side)| Some((full??, side))),
            ),
            // A row that has left one page may still be on this one.
            true if !self.options.key.is_empty() => {
                places.extend(old_full.flatten().or(new_full.flatten()).map(|place| (place, Side::Both)))
            }
            true => {}
        }
    }
}
