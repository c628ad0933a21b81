//! Finds a command's RabbitMQ and Redis: the ones that were named, the private ones, or the standard ports.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::services::{FOLDER, Program, Services};
use anyhow::Result;
use leveret_common::Crawl;
use leveret_common::Endpoints;
use leveret_common::settings::Global;
use leveret_operator::AtRest;
use tracing::debug;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    /// Both, and with no URL set, private ones even if there are none yet.
    Anything,
    Both,
    Redis,
    RedisToRead,
}

/// In the services' folder: how each crawl stood when they last stopped.
const AT_REST: &str = "at-rest";
const LAST_LOOK_TIME: Duration = Duration::from_secs(15);

fn named(url: &Option<String>) -> Option<String> {
    url.clone().filter(|url| !url.is_empty())
}

/// No URL is set, so both services are the private ones if there are any.
fn names_none(global: &Global) -> bool {
    named(&global.amqp_url).is_none() && named(&global.redis_url).is_none()
}

/// `crawl` would have to make private services first, so there is no run yet.
pub(crate) fn is_fresh_folder(global: &Global) -> bool {
    names_none(global) && !Path::new(FOLDER).is_dir()
}

/// Runs `work` on the crawl. Private services that nobody else needs are stopped afterwards.
pub(crate) async fn with_crawl<T>(
    global: &Global,
    need: Need,
    work: impl AsyncFnOnce(&Crawl) -> Result<T>,
) -> Result<T> {
    let (amqp_url, redis_url) = (named(&global.amqp_url), named(&global.redis_url));
    let needs_broker = matches!(need, Need::Anything | Need::Both);
    let mut programs = Vec::new();
    programs.extend([Program::PortMapper, Program::Broker].iter().filter(|_| amqp_url.is_none() && needs_broker));
    programs.extend(redis_url.is_none().then_some(Program::Redis));
    let makes_them = need == Need::Anything && names_none(global);
    let is_private = !programs.is_empty() && (makes_them || Path::new(FOLDER).is_dir());
    let services = is_private.then(|| Services::open(Path::new(FOLDER))).transpose()?;

    let crawl = async {
        let found = match &services {
            Some(services) if need == Need::RedisToRead => services.start(&programs).await?,
            Some(services) => forget_rest(services).map(|()| services.start(&programs))?.await?,
            None => Endpoints::default(),
        };
        let endpoints =
            Endpoints { amqp_url: amqp_url.unwrap_or(found.amqp_url), redis_url: redis_url.unwrap_or(found.redis_url) };
        Crawl::new(&endpoints, global).map(|crawl| (crawl, endpoints))
    };
    let (result, endpoints) = match crawl.await {
        Ok((crawl, endpoints)) => {
            let result = match &services {
                Some(services) => {
                    tokio::select! { result = work(&crawl) => result, never = services.supervise(&programs) => match never {} }
                }
                None => work(&crawl).await,
            };
            crawl.broker.close().await;
            (result, Some(endpoints).filter(|_| needs_broker && names_none(global)))
        }
        Err(error) => (Err(error), None),
    };
    if let Some(services) = services {
        let last_look = async {
            if let Some(endpoints) = endpoints
                && let Ok(Err(error)) = tokio::time::timeout(LAST_LOOK_TIME, note_rest(&endpoints, global)).await
            {
                debug!("`status` will have to start the services: {error:#}");
            }
        };
        services.leave(last_look).await?;
    }
    result
}

fn rest_path(global: &Global) -> PathBuf {
    Path::new(FOLDER).join(AT_REST).join(format!("crawl.{}.json", global.name.as_deref().unwrap_or_default()))
}

async fn note_rest(endpoints: &Endpoints, global: &Global) -> Result<()> {
    let crawl = Crawl::new(endpoints, global)?;
    let at_rest = AtRest::take(&crawl).await;
    crawl.broker.close().await;
    fs::create_dir_all(Path::new(FOLDER).join(AT_REST))?;
    Ok(fs::write(rest_path(global), serde_json::to_vec(&at_rest?)?)?)
}

/// For whoever is about to start the services, and may change a crawl.
pub(crate) fn forget_rest(services: &Services) -> Result<()> {
    match fs::remove_dir_all(services.folder().join(AT_REST)) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

/// How the crawl stands, if its private services are down and that is known.
pub(crate) fn at_rest(global: &Global) -> Option<AtRest> {
    let json = fs::read(rest_path(global)).ok().filter(|_| names_none(global))?;
    serde_json::from_slice(&json).ok()
}
