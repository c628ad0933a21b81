//! The user's own parser: a child process in any language, or a Rust type.

mod api;
mod child;
mod exec;
mod threads;

use std::sync::Arc;

use anyhow::bail;
use leveret_common::record::{Item, Record};
use leveret_common::task::Task;
use leveret_fetch::{Response, Target};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use url::Url;

pub use api::{Handler, HandlerError, Link, Page, Scraped};
pub use exec::describe_spider;

use crate::found::Found;
use crate::options::PageOptions;

pub(crate) struct Fault {
    pub cause: String,
    pub kind: FaultKind,
}

pub(crate) enum FaultKind {
    /// It may do better next time.
    Broke,
    Refused,
    /// It is of no use for any page.
    Fatal,
}

impl Fault {
    fn broke(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), kind: FaultKind::Broke }
    }

    fn refused(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), kind: FaultKind::Refused }
    }
}

pub(crate) enum Parser {
    Exec(exec::Children),
    Rust(threads::Threads),
}

pub(crate) struct Question<'a> {
    /// It has the page's body.
    pub record: &'a Record<'a>,
    pub response: &'a Response,
    pub body: &'a [u8],
    pub task: &'a Task,
    pub target: &'a Target,
    /// Where relative links start from.
    pub base: &'a Url,
}

const MOST_ITEM_BYTES: u64 = 192 << 20;

/// What a parser says besides its items and its links.
#[derive(Default)]
pub(crate) struct Remarks {
    /// What it has given counts, and the page is a dead letter too.
    pub also_failed: Option<String>,
    /// It was told of a failure, and has no use for that.
    pub is_declined: bool,
    /// It wants the worker to stop, for this reason.
    pub close: Option<String>,
}

impl Parser {
    pub(crate) async fn start(
        options: &PageOptions,
        handler: Option<Arc<dyn Handler>>,
    ) -> anyhow::Result<Option<Self>> {
        Ok(match handler {
            Some(_) if options.exec.is_some() || options.python.is_some() || options.spider.is_some() => {
                bail!("this program has a parser built in; leave out --exec and --python")
            }
            Some(handler) => Some(Self::Rust(threads::Threads::new(handler, options.exec_timeout))),
            None => exec::Children::start(options).await?.map(Self::Exec),
        })
    }

    pub(crate) async fn ask(&self, question: &Question<'_>) -> Result<(Vec<Item>, Vec<Found>, Remarks), Fault> {
        let (items, follow, remarks) = match self {
            Self::Exec(children) => {
                let answer = children.ask(question).await?;
                answer.error.map_or(Ok(()), |error| Err(Fault::refused(error)))?;
                let remarks =
                    Remarks { also_failed: answer.also_failed, is_declined: answer.declined, close: answer.close };
                (parsed(&answer.items.unwrap_or_default())?, answer.follow.unwrap_or_default(), remarks)
            }
            Self::Rust(threads) => {
                let Scraped { items, follow } =
                    threads.ask(question.record, &question.response.headers, question.body).await?;
                (items, follow.iter().flat_map(to_raw_value).collect(), Remarks::default())
            }
        };
        let item = |item| {
            if let Value::Object(item) = item { Ok(item) } else { Err(Fault::refused("an item is not a JSON object")) }
        };
        let items = items.into_iter().map(item).collect::<Result<_, _>>()?;

        let found = follow.iter().filter_map(|task| found(task, question.base).transpose());
        Ok((items, found.collect::<Result<_, _>>()?, remarks))
    }
}

/// A link that leads to no web page, as `mailto:` does, is the site's doing and is left out. A malformed task is the
/// parser's.
fn found(task: &RawValue, base: &Url) -> Result<Option<Found>, Fault> {
    let (text, bad) = (task.get(), |cause: String| Fault::refused(format!("a task to follow is wrong: {cause}")));
    let mut task = match serde_json::from_str::<String>(text) {
        Ok(url) => Task::new(url),
        _ if text.starts_with('{') => Task::parse(text).map_err(|error| bad(error.to_string()))?,
        _ => return Err(bad("it must be a URL or an object".to_owned())),
    };

    let Some(url) = base.join(&task.url).ok().and_then(|url| leveret_common::task::parse_url(url.as_str()).ok()) else {
        return Ok(None);
    };
    task.url = url.into();
    let url = task.check().map_err(|error| bad(error.to_string()))?;
    Ok(Some(Found { url, task }))
}

fn parsed(items: &[Box<RawValue>]) -> Result<Vec<Value>, Fault> {
    let bytes: u64 = items.iter().filter_map(|item| leveret_markup::json_bytes(item.get().as_bytes()).ok()).sum();
    if bytes > MOST_ITEM_BYTES {
        return Err(Fault::refused(format!(
            "the parser's items for one page would take over {} MiB of memory",
            MOST_ITEM_BYTES >> 20
        )));
    }
    let parse = |item: &RawValue| {
        serde_json::from_str(item.get()).map_err(|error| Fault::refused(format!("an item cannot be read: {error}")))
    };
    items.iter().map(|item| parse(item)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_typed_link_becomes_the_task_that_it_describes() {
        let link = Link::to("../p?q=1").priority(7).label("item").meta("sku", 3).header("X-Key", "k");
        let link = link.method("post").body("a=1").force();
        let base = Url::parse("http://shop.example/a/b").unwrap();
        let task = found(&to_raw_value(&Value::from(link)).unwrap(), &base).ok().flatten().unwrap().task;
        assert_eq!(
            String::from_utf8(task.to_json()).unwrap(),
            r#"{"url":"http://shop.example/p?q=1","priority":7,"method":"POST","headers":{"X-Key":"k"},"body":"a=1","meta":{"sku":3},"label":"item","force":true}"#
        );
    }
}
