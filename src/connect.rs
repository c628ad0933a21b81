//! Finds a command's RabbitMQ and Redis: the ones that were named, the private ones, or the standard ports.

use std::path::Path;

use anyhow::Result;
use leveret_common::Crawl;
use leveret_common::services::{Endpoints, FOLDER, Program, Services};
use leveret_common::settings::Global;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    /// Both, and with no URL set, private ones even if there are none yet.
    Anything,
    Both,
    Redis,
}

/// Runs `work` on the crawl. Private services that nobody else needs are stopped afterwards.
pub(crate) async fn with_crawl<T>(
    global: &Global,
    need: Need,
    work: impl AsyncFnOnce(&Crawl) -> Result<T>,
) -> Result<T> {
    let named = |url: &Option<String>| url.clone().filter(|url| !url.is_empty());
    let (amqp_url, redis_url) = (named(&global.amqp_url), named(&global.redis_url));
    let mut programs = Vec::new();
    programs
        .extend([Program::PortMapper, Program::Broker].iter().filter(|_| amqp_url.is_none() && need != Need::Redis));
    programs.extend(redis_url.is_none().then_some(Program::Redis));
    let makes_them = need == Need::Anything && amqp_url.is_none() && redis_url.is_none();
    let is_private = !programs.is_empty() && (makes_them || Path::new(FOLDER).is_dir());
    let services = is_private.then(|| Services::open(Path::new(FOLDER))).transpose()?;

    let result = async {
        let found = match &services {
            Some(services) => services.start(&programs).await?,
            None => Endpoints::default(),
        };
        let endpoints =
            Endpoints { amqp_url: amqp_url.unwrap_or(found.amqp_url), redis_url: redis_url.unwrap_or(found.redis_url) };
        let crawl = Crawl::new(&endpoints, global)?;
        let result = work(&crawl).await;
        crawl.broker.close().await;
        result
    };
    let result = result.await;
    if let Some(services) = services {
        services.leave().await?;
    }
    result
}
