//! `leveret scrapy`: makes the options of a crawl out of a spider's settings.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail};
use leveret_producer::{SpiderFeed, start_of_spider};
use leveret_worker::{Handler, describe_spider};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::cli::{self, Command, Invocation};
use crate::crawl::{CrawlCommand, Origin};
use crate::exit::usage;

#[derive(Deserialize)]
struct Description {
    name: String,
    options: BTreeMap<String, String>,
    feed: Option<SpiderFeed>,
}

pub(crate) async fn run(plain: Invocation, handler: Option<Arc<dyn Handler>>, stop: CancellationToken) -> Result<bool> {
    let Command::Scrapy { spider, arguments, settings, mut options } = plain.cli.command else {
        bail!("this is not `scrapy`")
    };
    let (arguments, settings) = (BTreeMap::from_iter(arguments), BTreeMap::from_iter(settings));
    let launch = json!({ "spider": spider, "arguments": arguments, "settings": settings }).to_string();
    options.worker.page.spider = Some(launch.clone());
    let described = describe_spider(&options.worker.page).await.map_err(usage)?;
    let Description { name, options: mut mapped, feed } = serde_json::from_value(described)?;

    // What is said to Leveret beats what the spider says to Scrapy.
    let in_file: BTreeMap<String, IgnoredAny> = plain.file.read()?;
    mapped.retain(|key, _| !in_file.contains_key(key));
    let mapped = mapped.into_iter().map(|(key, value)| (key, vec![value])).collect();
    let (mut options, global, file) = cli::crawl_options(&plain.typed, mapped).map_err(usage)?;
    (options.worker.page.spider, options.worker.page.spec.spider) =
        (Some(launch), Some(json!([name, arguments]).to_string()));
    let command = CrawlCommand { seeds: vec![start_of_spider()], options, origin: Origin::Spider(feed), global, file };
    crate::crawl::carry_out(command, handler, stop).await
}
