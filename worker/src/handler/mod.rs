//! The user's own parser: a child process in any language, or a Rust type.

mod api;
mod exec;
mod threads;

use std::sync::Arc;

use anyhow::bail;
use leveret_common::record::{Item, Record};
use leveret_common::task::Task;
use reqwest::header::HeaderMap;
use serde_json::Value;
use url::Url;

pub use api::{Handler, HandlerError, Link, Page, Scraped};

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

impl Parser {
    pub(crate) async fn start(
        options: &PageOptions,
        handler: Option<Arc<dyn Handler>>,
    ) -> anyhow::Result<Option<Self>> {
        Ok(match (&options.exec, handler) {
            (Some(_), Some(_)) => bail!("this program has a parser built in; leave out --exec"),
            (Some(command), None) => Some(Self::Exec(exec::Children::start(command, options).await?)),
            (None, handler) => handler.map(|handler| Self::Rust(threads::Threads::new(handler, options.exec_timeout))),
        })
    }

    /// `record` has the page's body, and `base` is where relative links start from.
    pub(crate) async fn ask(
        &self,
        record: &Record<'_>,
        headers: &HeaderMap,
        body: &[u8],
        base: &Url,
    ) -> Result<(Vec<Item>, Vec<Found>), Fault> {
        let scraped = match self {
            Self::Exec(children) => children.ask(record).await?,
            Self::Rust(threads) => threads.ask(record, headers, body).await?,
        };
        let item = |item| {
            if let Value::Object(item) = item { Ok(item) } else { Err(Fault::refused("an item is not a JSON object")) }
        };
        let items = scraped.items.into_iter().map(item).collect::<Result<_, _>>()?;
        Ok((items, scraped.follow.iter().filter_map(|task| found(task, base).transpose()).collect::<Result<_, _>>()?))
    }
}

/// A link that leads to no web page, as `mailto:` does, is the site's doing and is left out. A malformed task is the
/// parser's.
fn found(task: &Value, base: &Url) -> Result<Option<Found>, Fault> {
    let bad = |cause: String| Fault::refused(format!("a task to follow is wrong: {cause}"));
    let mut task = match task {
        Value::String(url) => Task::new(url),
        Value::Object(_) => Task::parse(&task.to_string()).map_err(|error| bad(error.to_string()))?,
        _ => return Err(bad("it must be a URL or an object".to_owned())),
    };
    let Some(url) = base.join(&task.url).ok().and_then(|url| leveret_common::task::parse_url(url.as_str()).ok()) else {
        return Ok(None);
    };
    task.url = url.into();
    let url = task.check().map_err(|error| bad(error.to_string()))?;
    Ok(Some(Found { url, task }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_typed_link_becomes_the_task_that_it_describes() {
        let link = Link::to("../p?q=1").priority(7).label("item").meta("sku", 3).header("X-Key", "k");
        let link = link.method("post").body("a=1").force();
        let base = Url::parse("http://shop.example/a/b").unwrap();
        let task = found(&link.into(), &base).ok().flatten().unwrap().task;
        assert_eq!(
            String::from_utf8(task.to_json()).unwrap(),
            r#"{"url":"http://shop.example/p?q=1","priority":7,"method":"POST","headers":{"X-Key":"k"},"body":"a=1","meta":{"sku":3},"label":"item","force":true}"#
        );
    }
}
