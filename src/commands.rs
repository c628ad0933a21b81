//! Hands each command to the crate that does it. The result says whether it finished and took all of its input.

use std::path::Path;
use std::sync::Arc;

use crate::services::{FOLDER, Program, Services};
use anyhow::Result;
use clap::CommandFactory;
use leveret_common::checkup::Finding;
use leveret_common::settings::Global;
use leveret_common::text::without_password;
use leveret_operator::{self as operator, Changes, Format, Steer};
use leveret_producer::{Enqueue, Recrawl, Schedule};
use leveret_worker::{Handler, Plan, Trier};
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::cli::{Cli, Command, Invocation, QueueCommand};
use crate::connect::{Need, at_rest, forget_rest, with_crawl};
use crate::exit::{Usage, usage};
use crate::remembered::Remembered;
use crate::{signals, trial};

pub(crate) async fn run(
    invocation: Invocation,
    handler: Option<Arc<dyn Handler>>,
    stop: CancellationToken,
) -> Result<bool> {
    match invocation.cli.command {
        Command::Crawl { .. } => return crate::crawl::run(invocation, handler, stop).await,
        Command::Scrapy { .. } => return crate::spider::run(invocation, handler, stop).await,
        _ => {}
    }
    let Invocation { cli: Cli { command, global, .. }, file, .. } = invocation;
    let watch_signals = || signals::watch(stop.clone());
    let (global, format) = (&global, Format::of(&global));
    match command {
        Command::Crawl { .. } | Command::Scrapy { .. } => unreachable!("it was handled above"),
        Command::Enqueue { seeds, enqueue, site } => {
            return produce(Enqueue::new(&seeds, &enqueue, &site, &file)?, global, watch_signals()?).await;
        }
        Command::Recrawl { sources, seed, again, enqueue, site } => {
            let mut job = Enqueue::new(&seed, &enqueue, &site, &file)?
                .recrawling(Recrawl { sources, options: again })
                .map_err(usage)?;
            // A bare `crawl` in this folder then works on it with the last run's options.
            let name = global.name.clone();
            job.on_begin = Some(Box::new(move |run| {
                Remembered::load(name.as_deref()).ok().flatten().inspect(|earlier| earlier.save(name.as_deref(), run));
            }));
            return produce(job, global, watch_signals()?).await;
        }
        Command::Changes(options) => {
            let changes = Changes::find(options, global.name.as_deref()).await?;
            let global = &Global { name: changes.crawl().or(global.name.clone()), ..global.clone() };
            let to_go = with_crawl(global, Need::RedisToRead, async |crawl| changes.to_go(crawl).await).await.ok();
            return tokio::task::block_in_place(|| changes.write(to_go));
        }
        Command::Replay(options) => return crate::replay::run(options, global, &file, handler).await,
        Command::Worker { worker, site, bounds } => {
            let (plan, signal) =
                (Plan::new(&worker, &site, global, &file, handler).await.map_err(usage)?, watch_signals()?);
            return with_crawl(global, Need::Both, async |crawl| {
                crate::crawl::work(crawl, plan, &worker, &bounds, signal).await
            })
            .await;
        }
        Command::Try { task, label, url, probe, page, site } => {
            let (task, saved) = trial::subject(&task, url.as_deref(), label)?;
            let trier = Trier::new(&page, &site, &file, &probe, handler).await.map_err(usage)?;
            return trial::show(&trier.run(task, saved, global).await?, &probe, format);
        }
        Command::Status { watch } => {
            if let Some(at_rest) = at_rest(global).filter(|_| !watch) {
                return at_rest.status(format).map(|()| true);
            }
            let signal = watch.then(watch_signals).transpose()?;
            with_crawl(global, Need::Both, async |crawl| operator::status(crawl, format, signal.as_ref()).await)
                .await?;
        }
        Command::Failed(command) if command.lacks_filter() => {
            return Err(Usage(
                "say which dead letters, with --reason, --host, --url, --run, --since or --until; or pass --all".into(),
            )
            .into());
        }
        Command::Failed(command) => match at_rest(global).and_then(|at_rest| at_rest.failed(&command, format)) {
            Some(listed) => listed?,
            None => {
                with_crawl(global, Need::Both, async |crawl| operator::failed(crawl, &command, format).await).await?
            }
        },
        Command::Runs { sources } => return operator::runs(&sources, global.name.as_deref(), format).await,
        Command::Redo(options) => {
            return with_crawl(global, Need::Both, async |crawl| operator::redo(crawl, &options, format).await).await;
        }
        Command::Export(options) => {
            let exported = operator::export(&options, global.name.as_deref()).await?;
            let global = &Global { name: exported.crawl().or(global.name.clone()), ..global.clone() };
            // The results are whole without the services, which only have something to add.
            let _ =
                with_crawl(global, Need::RedisToRead, async |crawl| exported.compare_with_ledger(crawl).await).await;
            return Ok(exported.is_whole());
        }
        Command::Audit { sources } => {
            return with_crawl(global, Need::Both, async |crawl| operator::audit(crawl, &sources, format).await).await;
        }
        Command::Doctor { worker, site } => {
            let plan = Plan::new(&worker, &site, global, &file, handler).await;
            return operator::report(&examine(global, plan, worker.output.starts_with("redis:")).await, format);
        }
        Command::Queue { command: Some(QueueCommand::Drop(options)) } if options.lacks_filter() => {
            return Err(Usage("say which tasks, with --match, --host or --label".into()).into());
        }
        Command::Queue { command: Some(QueueCommand::Drop(options)) } => {
            with_crawl(global, Need::Both, async |crawl| operator::drop_tasks(crawl, &options, format).await).await?
        }
        Command::Queue { command: None } => {
            with_crawl(global, Need::Both, async |crawl| operator::queue(crawl, format).await).await?
        }
        Command::History { task } => {
            with_crawl(global, Need::RedisToRead, async |crawl| operator::history(crawl, &task, format).await).await?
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
        Command::Beat { sources, again, enqueue, site } => {
            let (schedule, signal) = (
                Schedule::load(&file, &enqueue, &Recrawl { sources, options: again }, &site).map_err(usage)?,
                watch_signals()?,
            );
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

async fn produce(job: Enqueue, global: &Global, signal: CancellationToken) -> Result<bool> {
    let enqueued = with_crawl(global, Need::Both, async |crawl| job.run(crawl, &signal).await).await?;
    Format::of(global).show(&enqueued, || enqueued.summary())?;
    enqueued.advice().inspect(|advice| warn!("{advice}"));
    Ok(enqueued.is_whole())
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
    let need = if order == Steer::Stop { Need::Redis } else { Need::Both };
    with_crawl(global, need, async |crawl| operator::steer(crawl, order, format).await).await
}

async fn up(global: &Global, format: Format) -> Result<()> {
    if [&global.amqp_url, &global.redis_url].into_iter().flatten().any(|url| !url.is_empty()) {
        warn!("a URL is set, so other commands will use that and not these services; unset AMQP_URL and REDIS_URL");
    }
    let services = Services::open(Path::new(FOLDER))?;
    forget_rest(&services)?;
    let started = services.start(&Program::ALL).await.and_then(|endpoints| services.keep_up().map(|()| endpoints));
    services.leave(async {}).await?;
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
