//! `leveret feed`: moves start URLs from a scrapy-redis key into the crawl.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::value_parser;

use leveret_common::Crawl;
use leveret_common::record::{Failure, Reason};
use leveret_common::settings::values;
use leveret_common::store::{Feed, FeedKind};
use leveret_common::task::{Task, TaskError};

use serde_json::Value;
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};
use url::{Url, form_urlencoded};

use crate::drain::{Converted, Drain, Fed, POLL};

#[derive(Clone, Debug, clap::Args)]
pub struct FeedOptions {
    /// A list, a set or a sorted set, such as myspider:start_urls
    key: String,
    /// Drop entries that this run has seen; scrapy-redis does not
    #[arg(long)]
    dedupe: bool,
    /// The priority of the tasks, from 0 to 10
    #[arg(long, default_value_t = 0, value_name = "N", value_parser = value_parser!(u8).range(..=10))]
    priority: u8,
    /// Exit when the key has been empty for this long
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    idle_timeout: Option<Duration>,
}

pub async fn feed(options: &FeedOptions, crawl: &Crawl, signal: &CancellationToken) -> Result<Fed> {
    let (crawl, mut reason) = (crawl.patient(), "signal");
    let mut drain = Drain::new(&crawl, crawl.store.clone(), &options.key);
    let feeding = async {
        tokio::try_join!(crawl.store.check_server(), crawl.broker.declare())?;
        info!("feeding from `{}`", options.key);
        let mut busy = Instant::now();
        while !signal.is_cancelled() {
            if drain.move_some(|batch| convert(options, batch)).await? {
                busy = Instant::now();
            } else if options.idle_timeout.is_some_and(|timeout| busy.elapsed() >= timeout) {
                reason = "idle_timeout";
                break;
            } else {
                tokio::time::sleep(POLL).await;
            }
        }
        anyhow::Ok(())
    };
    // A batch that is under way gets a moment to land. If it does not, its entries are still in the key.
    let grace = async {
        signal.cancelled().await;
        tokio::time::sleep(Duration::from_secs(5)).await;
    };
    let result = tokio::select! {
        result = feeding => result,
        () = grace => Ok(()),
    };
    result.map(|()| Fed { reason, ..drain.fed })
}

fn convert(options: &FeedOptions, batch: &Feed) -> Result<Vec<Converted>> {
    let pickles = batch.entries.iter().filter(|entry| is_pickle(entry)).count();
    ensure!(
        pickles == 0 || pickles < batch.entries.len() && batch.kind != FeedKind::SortedSet,
        "`{}` holds Python pickles, as scrapy-redis's own NAME:requests does, and was left untouched; let Scrapy \
         finish those, and feed from NAME:start_urls",
        options.key
    );
    let convert = |entry: &Vec<u8>| match read_entry(entry) {
        Ok((task, url)) => Ok((
            Task { force: !options.dedupe, priority: Some(options.priority).filter(|priority| *priority > 0), ..task },
            url,
        )),
        Err(cause) => {
            warn!("dead letter: an entry of `{}` is no task: {cause}", options.key);
            Err((entry.clone(), Failure::new(Reason::InvalidTask, cause.to_string())))
        }
    };
    Ok(batch.entries.iter().map(convert).collect())
}

/// Protocols 2 to 5, which is all that scrapy-redis writes.
fn is_pickle(entry: &[u8]) -> bool {
    matches!(entry, [0x80, 2..=5, .., b'.'])
}

/// A bare URL, or JSON with `url`, `method` and `meta`, in which every other key is form data.
fn read_entry(entry: &[u8]) -> Result<(Task, Url), TaskError> {
    let text = str::from_utf8(entry).map_err(|_| TaskError::Invalid("it is not UTF-8 text".to_owned()))?;
    let (Ok(mut own), Ok(Value::Object(mut form))) =
        (serde_json::from_str::<BTreeMap<String, &RawValue>>(text), serde_json::from_str(text))
    else {
        let task = Task::parse(text)?;
        return task.check().map(|url| (task, url));
    };
    own.retain(|key, _| ["url", "method", "meta"].contains(&key.as_str()));
    form.retain(|key, _| !own.contains_key(key));
    let mut task = Task::parse(&serde_json::to_string(&own).unwrap_or_default())?;
    let mut data = form_urlencoded::Serializer::new(String::new());
    for (key, value) in &form {
        for value in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            match value {
                Value::String(text) => data.append_pair(key, text),
                Value::Null => data.append_pair(key, ""),
                other => data.append_pair(key, &other.to_string()),
            };
        }
    }
    match data.finish() {
        data if data.is_empty() => {}
        data if task.method() == "POST" => {
            task.headers.insert("Content-Type".to_owned(), "application/x-www-form-urlencoded".to_owned());
            task.body = data;
        }
        data => {
            let mut url = task.check()?;
            let query =
                url.query().filter(|query| !query.is_empty()).map_or(data.clone(), |query| format!("{query}&{data}"));
            url.set_query(Some(&query));
            task.url = url.into();
        }
    }
    task.check().map(|url| (task, url))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_keys_are_form_data() {
        let (get, _) = read_entry(br#"{"url":"http://a.example/s?x=1","q":"a b","n":[1,2],"meta":{"k":1.0}}"#).unwrap();
        assert_eq!(
            (get.url.as_str(), get.meta.unwrap().get()),
            ("http://a.example/s?x=1&q=a+b&n=1&n=2", r#"{"k":1.0}"#)
        );
        let (post, _) = read_entry(br#"{"url":"http://a.example/s","method":"post","priority":"high"}"#).unwrap();
        assert_eq!((post.method(), post.body.as_str(), post.priority), ("POST", "priority=high", None));
        assert_eq!(post.content_type(), Some("application/x-www-form-urlencoded"));
    }
}
