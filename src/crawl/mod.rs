//! `leveret crawl`: a producer and a worker in one process.

mod resume;
mod work;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use leveret_common::Crawl;
use leveret_common::dead_letters::{self, Action, Filter};
use leveret_common::record::Reason;
use leveret_common::settings::{Global, SettingsFile};
use leveret_common::task::{Run, Runs};
use leveret_common::text::{counted, printable};
use leveret_operator::{Format, Status, say};
use leveret_producer::{Enqueue, Enqueued, Recrawl, SpiderFeed};
use leveret_worker::{Exit, ExitReason, Handler, Order, Plan};
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use self::resume::resume;
pub(crate) use self::work::work;
use self::work::{announce, judge};
use crate::cli::{Cli, Command, CrawlOptions, Invocation};
use crate::connect::{Need, with_crawl};
use crate::exit::{Usage, usage};
use crate::remembered::Remembered;
use crate::{on_finish, signals};

/// A seed file that is read within this time is whole before the first request, so its priorities hold exactly.
const HEAD_START: Duration = Duration::from_secs(3);

/// What `crawl` or `scrapy` has been asked to do.
pub(crate) struct CrawlCommand {
    pub seeds: Vec<String>,
    pub options: CrawlOptions,
    pub origin: Origin,
    pub global: Global,
    pub file: SettingsFile,
}

pub(crate) enum Origin {
    /// The options are remembered, so that a bare `crawl` can resume.
    Typed {
        given: Remembered,
        is_resumed: bool,
    },
    Spider(Option<SpiderFeed>),
}

struct Crawled {
    enqueued: Option<Enqueued>,
    exit: Exit,
    status: Status,
}

/// `leveret crawl`. Returns whether it finished, and took all of its input.
pub(crate) async fn run(
    invocation: Invocation,
    handler: Option<Arc<dyn Handler>>,
    stop: CancellationToken,
) -> Result<bool> {
    let (Invocation { cli: Cli { command, global, .. }, file, given, .. }, is_resumed) = resume(invocation).await?;
    let Command::Crawl { seeds, options } = command else { bail!("this is not `crawl`") };
    carry_out(CrawlCommand { seeds, options, origin: Origin::Typed { given, is_resumed }, global, file }, handler, stop)
        .await
}

pub(crate) async fn carry_out(
    command: CrawlCommand,
    handler: Option<Arc<dyn Handler>>,
    stop: CancellationToken,
) -> Result<bool> {
    let CrawlCommand {
        seeds,
        options: CrawlOptions { recrawl, again, enqueue, mut worker, site, bounds },
        origin,
        global,
        file,
    } = command;
    let (given, is_resumed, feed) = match origin {
        Origin::Typed { given, is_resumed } => (Some(given), is_resumed, None),
        Origin::Spider(feed) => (None, false, feed),
    };
    let mut job = Enqueue::new(&seeds, &enqueue, &site, &file)?;
    let recrawls = recrawl || again.due;
    if recrawls {
        let is_readable = !["-", "amqp"].contains(&worker.output.as_str()) && !worker.output.starts_with("redis:");
        ensure!(
            is_readable,
            Usage(
                "--recrawl reads --output, which must be a folder or a bucket; or use `leveret recrawl SOURCE`".into()
            )
        );
        job = job.recrawling(Recrawl { sources: vec![worker.output.clone()], options: again }).map_err(usage)?;
    }
    (job.flat, job.shows_progress) = (worker.page.spec.order != Order::Priority, false);
    worker.until_done |= worker.idle_timeout.is_none() && feed.is_none();
    let mut plan = Plan::new(&worker, &site, &global, &file, handler).await.map_err(usage)?;
    plan.resumes_blindly = seeds.is_empty() && !is_resumed && !recrawls;

    // A new run is remembered before its first seed, and a run that goes on once the fleet has accepted the options.
    let (name, first_options, joined) = (global.name.clone(), given.clone(), plan.joined.clone());
    job.on_begin = Some(Box::new(move |run| {
        if let Some(first_options) = first_options
            && Remembered::load(name.as_deref()).ok().flatten().is_none_or(|earlier| earlier.run != run)
        {
            first_options.save(name.as_deref(), run);
        }
    }));
    let is_spider = given.is_none();
    let (mut job, signal) = ((!seeds.is_empty() || recrawls).then_some(job), signals::watch(stop)?);
    let crawled = with_crawl(&global, Need::Anything, async |crawl| {
        if is_spider && needs_new_run(crawl, &plan).await? {
            job.iter_mut().for_each(|job| job.set_fresh(true));
        } else if !is_spider && !recrawls && !enqueue.fresh {
            retry_mended(crawl, !seeds.is_empty(), site.allow_private.is_some()).await?;
        }
        let remember = async {
            joined.cancelled().await;
            if let Some(given) = given
                && let Ok(survey) = crawl.store.survey().await.as_ref()
                && survey.run != Run::default()
                && (survey.total_open() > 0 || seeds.is_empty())
            {
                // A command that only adds a seed must not make the run forget what it began with.
                let earlier =
                    Remembered::load(global.name.as_deref()).ok().flatten().filter(|earlier| earlier.run == survey.run);
                given.over(&earlier.unwrap_or_default()).save(global.name.as_deref(), survey.run);
            }
            std::future::pending().await
        };
        let command = worker.on_finish.as_deref().filter(|_| feed.is_some());
        let crawled = tokio::select! {
            crawled = produce_and_work(crawl, job, feed.as_ref(), plan, &signal) => crawled?,
            never = on_finish::watch(crawl, command.unwrap_or_default()), if command.is_some() => match never {},
            never = remember => never,
        };
        let announced = announce(crawl, worker.on_finish.as_deref(), &crawled.exit).await;
        Ok((crawled, announced))
    });
    let (crawled, announced) = crawled.await?;
    let is_whole = show(&crawled, &worker.output, is_spider, Format::of(&global))?;
    // A loss is the graver news.
    if crawled.status.losses().is_none() {
        judge(&bounds, &crawled.status)?;
    }
    Ok(is_whole && announced)
}

/// A command that is run again is meant to get what the last one could not: everything, if that fetched nothing; and
/// what the address guard refused, once that has been relaxed.
async fn retry_mended(crawl: &Crawl, has_seeds: bool, allows_private: bool) -> Result<()> {
    let survey = crawl.store.survey().await?;
    let was_barren = has_seeds && survey.fetched == 0 && survey.total_open() == 0 && !survey.forgot;
    if survey.failed > survey.revived && (was_barren || allows_private) {
        let reason = Vec::from_iter((!was_barren).then(|| Reason::PrivateAddress.to_string()));
        let filter = Filter { reason, run: Some(Runs::Latest), ..Filter::default() };
        if let count @ 1.. = dead_letters::review(crawl, &filter, Action::Retry).await?.len() {
            info!("trying {} of this run again", counted(count as u64, "dead letter"));
        }
    }
    Ok(())
}

/// Another spider, or one with other arguments, would find its pages done already.
async fn needs_new_run(crawl: &Crawl, plan: &Plan) -> Result<bool> {
    let survey = crawl.store.survey().await?;
    let is_other = survey.fetched + survey.skipped + survey.failed > 0
        && survey.rules.as_ref().is_some_and(|rules| plan.spec.has_other_spider(rules));
    ensure!(
        !is_other || survey.total_open() == 0,
        "this crawl has {} to go for another spider, or one with other arguments; let that finish, erase it with \
         `leveret reset`, or give this one a --name",
        counted(survey.total_open(), "task")
    );
    Ok(is_other)
}

fn show(Crawled { enqueued, exit, status }: &Crawled, output: &str, is_spider: bool, format: Format) -> Result<bool> {
    if format == Format::Json {
        status.losses().inspect(|losses| error!("{losses}"));
        status.warnings.iter().for_each(|warning| warn!("{warning}"));
    }
    exit.log();
    let mut summary = serde_json::to_value(status)?;
    (summary["reason"], summary["seeds"]) = (exit.reason.name().into(), json!(enqueued));
    match output {
        // The records have stdout to themselves.
        "-" if format == Format::Json => eprintln!("{summary}"),
        "-" => eprint!("{}", status.summary()),
        _ => format.show(&summary, || format!("{}\nThe records are in {}.", status.summary(), printable(output)))?,
    }
    if !status.finished && output != "-" && format == Format::Text {
        say(if is_spider {
            "To resume, run the same command again."
        } else {
            "To resume, run `leveret crawl` in this folder. It remembers this run's options."
        })?;
    }
    let was_cut_short = matches!(exit.reason, ExitReason::Signal | ExitReason::Stopped) && !status.finished;
    Ok(!was_cut_short && status.losses().is_none() && enqueued.as_ref().is_none_or(|enqueued| enqueued.is_whole()))
}

async fn produce_and_work(
    crawl: &Crawl,
    seeds: Option<Enqueue>,
    feed: Option<&SpiderFeed>,
    plan: Plan,
    signal: &CancellationToken,
) -> Result<Crawled> {
    // Whichever part ends for good takes the other with it.
    let (end, seeded) = (signal.child_token(), CancellationToken::new());
    if seeds.is_none() {
        ensure!(!Status::take(crawl).await?.is_unseeded(), "there is no crawl to resume; give a seed file or a URL");
        seeded.cancel();
    } else {
        crawl.broker.declare().await?;
    }
    let produce = async {
        let Some(seeds) = seeds else { return Ok(None) };
        let enqueued = seeds.run(crawl, &end).await.and_then(|enqueued| {
            info!("{}", enqueued.summary());
            enqueued.advice().inspect(|advice| warn!("{advice}"));
            ensure!(
                enqueued.read > enqueued.invalid || enqueued.interrupted || enqueued.had_nothing_due(),
                "no seed could be read, so there is nothing to crawl"
            );
            Ok(enqueued)
        });
        let fed = async {
            if let Some(feed) = feed.filter(|_| enqueued.is_ok()) {
                feed.drain(crawl).await?;
                seeded.cancel();
                feed.keep_draining(crawl).await?;
            }
            anyhow::Ok(())
        };
        let fed = end.run_until_cancelled(fed).await.unwrap_or(Ok(()));
        seeded.cancel();
        fed.and(enqueued).map(Some).inspect_err(|_| end.cancel())
    };
    let work = async {
        let _ = tokio::time::timeout(HEAD_START, seeded.cancelled()).await;
        let exit = leveret_worker::run(plan, crawl, end.clone(), Some(seeded.clone())).await;
        end.cancel();
        exit
    };
    let (enqueued, exit) = tokio::join!(produce, work);
    Ok(Crawled { enqueued: enqueued?, exit: exit?, status: Status::take(crawl).await? })
}
