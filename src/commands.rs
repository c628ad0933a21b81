//! Hands each command to the crate that does it. The result says whether it finished and took all of its input.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use clap::CommandFactory;
use leveret_common::checkup::Finding;
use leveret_common::services::{FOLDER, Program, Services};
use leveret_common::settings::{Global, SettingsFile};
use leveret_common::task::Task;
use leveret_common::text::{printable, without_password};
use leveret_operator::{self as operator, Format, Steer};
use leveret_producer::{Enqueue, Schedule};
use leveret_worker::{ExitReason, Handler, Order, Plan, Trial, Trier};
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use crate::cli::{Cli, Command};
use crate::connect::{Need, with_crawl};
use crate::crawl::Crawled;
use crate::signals;

/// Wrong usage that the argument parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Usage(String);

fn usage(error: anyhow::Error) -> anyhow::Error {
    Usage(format!("{error:#}")).into()
}

pub(crate) async fn run(
    Cli { command, global, .. }: Cli,
    file: SettingsFile,
    handler: Option<Arc<dyn Handler>>,
    stop: CancellationToken,
) -> Result<bool> {
    let watch_signals = || signals::watch(stop.clone());
    let (global, format) = (&global, if global.json { Format::Json } else { Format::Text });
    match command {
        Command::Crawl { seeds, enqueue, mut worker, site } => {
            let mut job = Enqueue::new(&seeds, &enqueue, &site)?;
            (job.flat, job.shows_progress) = (worker.order != Order::Priority, false);
            worker.until_done |= worker.idle_timeout.is_none();
            let (plan, signal) =
                (Plan::new(&worker, &site, global, &file, handler).await.map_err(usage)?, watch_signals()?);
            let job = (!seeds.is_empty()).then_some(job);
            let crawled =
                with_crawl(global, Need::Anything, async |crawl| crate::crawl::crawl(crawl, job, plan, &signal).await);
            return show_crawl(&crawled.await?, &worker.output, format);
        }
        Command::Enqueue { seeds, enqueue, site } => {
            let (job, signal) = (Enqueue::new(&seeds, &enqueue, &site)?, watch_signals()?);
            let enqueued = with_crawl(global, Need::Both, async |crawl| job.run(crawl, &signal).await).await?;
            format.show(&enqueued, || enqueued.summary())?;
            enqueued.advice().inspect(|advice| warn!("{advice}"));
            return Ok(enqueued.is_whole());
        }
        Command::Worker { worker, site } => {
            let (plan, signal) =
                (Plan::new(&worker, &site, global, &file, handler).await.map_err(usage)?, watch_signals()?);
            return with_crawl(global, Need::Both, async |crawl| crate::crawl::work(crawl, plan, signal).await).await;
        }
        Command::Try { task, .. } if Path::new(&task).is_file() => {
            return Err(Usage("`try` takes one URL, not a file".into()).into());
        }
        Command::Try { task, label, page, site } => {
            let (mut task, _) = Task::typed(&task).map_err(|error| usage(error.into()))?;
            task.label = label.unwrap_or(task.label);
            let trier = Trier::new(&page, &site, &file, handler).await.map_err(usage)?;
            return show_trial(&trier.run(task, global).await?, format);
        }
        Command::Status { watch } => {
            let signal = watch.then(watch_signals).transpose()?;
            with_crawl(global, Need::Both, async |crawl| operator::status(crawl, format, signal.as_ref()).await)
                .await?;
        }
        Command::Failed(command) if command.lacks_filter() => {
            return Err(Usage(
                "say which dead letters, with --reason, --host, --url, --since or --until; or pass --all".into(),
            )
            .into());
        }
        Command::Failed(command) => {
            with_crawl(global, Need::Both, async |crawl| operator::failed(crawl, &command, format).await).await?
        }
        Command::Export(options) => {
            let exported = operator::export(&options, global.name.as_deref()).await?;
            let global = &Global { name: exported.crawl().or(global.name.clone()), ..global.clone() };
            // The results are whole without the services, which only have something to add.
            let _ = with_crawl(global, Need::Redis, async |crawl| exported.compare_with_ledger(crawl).await).await;
            return Ok(exported.is_whole());
        }
        Command::Audit { sources } => {
            return with_crawl(global, Need::Both, async |crawl| operator::audit(crawl, &sources, format).await).await;
        }
        Command::Doctor { worker, site } => {
            let plan = Plan::new(&worker, &site, global, &file, handler).await;
            return operator::report(&examine(global, plan, worker.output.starts_with("redis:")).await, format);
        }
        Command::Queue => with_crawl(global, Need::Both, async |crawl| operator::queue(crawl, format).await).await?,
        Command::History { task } => {
            with_crawl(global, Need::Redis, async |crawl| operator::history(crawl, &task, format).await).await?
        }
        Command::Forget { tasks } => {
            return with_crawl(global, Need::Redis, async |crawl| operator::forget(crawl, &tasks, format).await).await;
        }
        Command::Pause => steer(global, Steer::Pause, format).await?,
        Command::Resume => steer(global, Steer::Resume, format).await?,
        Command::Stop => steer(global, Steer::Stop, format).await?,
        Command::Feed(options) => {
            let signal = watch_signals()?;
            let fed =
                with_crawl(global, Need::Both, async |crawl| leveret_producer::feed(&options, crawl, &signal).await)
                    .await?;
            if format == Format::Json {
                format.show(&fed, String::new)?;
            }
            info!(reason = %fed.reason, read = fed.read, enqueued = fed.enqueued, duplicates = fed.duplicates, invalid = fed.invalid, "feed exits");
        }
        Command::Beat { enqueue, site } => {
            let (schedule, signal) = (Schedule::load(&file, &enqueue, &site).map_err(usage)?, watch_signals()?);
            with_crawl(global, Need::Both, async |crawl| schedule.run(crawl, &signal).await).await?;
        }
        Command::Dashboard(options) => {
            let signal = options.check().map_err(usage).and_then(|()| watch_signals())?;
            with_crawl(global, Need::Both, async |crawl| operator::dashboard(crawl, &options, &signal).await).await?;
        }
        Command::Up => up(global, format).await?,
        Command::Down => {
            let stopped = Path::new(FOLDER).is_dir() && Services::open(Path::new(FOLDER))?.take_down().await?;
            let text = if stopped {
                "Stopped the private RabbitMQ and Redis."
            } else {
                "No private services are running here."
            };
            format.show(&json!({ "stopped": stopped }), || text.to_owned())?;
        }
        Command::Reset { yes } => {
            with_crawl(global, Need::Both, async |crawl| operator::reset(crawl, yes, format).await).await?
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "leveret", &mut script);
            operator::say(&String::from_utf8(script)?)?;
        }
    }
    Ok(true)
}

async fn examine(global: &Global, plan: Result<Plan>, redis_holds_results: bool) -> Vec<Finding> {
    let failure = |check, error| vec![Finding::of(check, Err::<&str, anyhow::Error>(error))];
    let services = with_crawl(global, Need::Anything, async |crawl| {
        Ok(operator::examine_services(crawl, redis_holds_results).await)
    });
    let mut findings = services.await.unwrap_or_else(|error| failure("the services", error));
    findings.extend(match plan {
        Ok(plan) => leveret_worker::checkup(plan).await,
        Err(error) => failure("the settings", error),
    });
    findings
}

async fn steer(global: &Global, order: Steer, format: Format) -> Result<()> {
    with_crawl(global, Need::Redis, async |crawl| operator::steer(crawl, order, format).await).await
}

async fn up(global: &Global, format: Format) -> Result<()> {
    if [&global.amqp_url, &global.redis_url].into_iter().flatten().any(|url| !url.is_empty()) {
        warn!("a URL is set, so other commands will use that and not these services; unset AMQP_URL and REDIS_URL");
    }
    let services = Services::open(Path::new(FOLDER))?;
    let started = services.start(&Program::ALL).await.and_then(|endpoints| services.keep_up().map(|()| endpoints));
    services.leave().await?;
    let endpoints = started?;
    format.show(&json!({ "amqp_url": endpoints.amqp_url, "redis_url": endpoints.redis_url }), || {
        format!(
            "RabbitMQ and Redis are up, until `leveret down`. Commands in this folder use them.\n  {}\n  {}\n\
             `leveret up --json` prints these with their passwords.",
            without_password(&endpoints.amqp_url),
            without_password(&endpoints.redis_url)
        )
    })
}

fn show_crawl(Crawled { enqueued, exit, status }: &Crawled, output: &str, format: Format) -> Result<bool> {
    // With JSON the summary has only the numbers.
    status.losses().filter(|_| format == Format::Json).inspect(|losses| error!("{losses}"));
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
        operator::say("To resume, run the same command again, without --fresh and with all of its other options.")?;
    }
    let was_cut_short = matches!(exit.reason, ExitReason::Signal | ExitReason::Stopped) && !status.finished;
    Ok(!was_cut_short && status.losses().is_none() && enqueued.as_ref().is_none_or(|enqueued| enqueued.is_whole()))
}

fn show_trial(Trial { record, follow, dropped, fetched }: &Trial, format: Format) -> Result<bool> {
    let mut answer = record.clone();
    (answer["follow"], answer["dropped"]) = (json!(follow), json!(dropped));
    format.show(&answer, || {
        // A whole body would push everything else off the screen.
        let mut short = answer.clone();
        for part in ["body", "body_base64", "text"] {
            if let Some(text) = answer[part].as_str().filter(|text| text.chars().count() > 300) {
                short[part] = format!("{}… (--json prints all)", text.chars().take(300).collect::<String>()).into();
            }
        }
        format!("{short:#}").lines().map(|line| printable(line) + "\n").collect()
    })?;
    Ok(*fetched)
}
