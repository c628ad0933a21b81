//! The user's own parser: a child process in any language, or a Rust type.

mod exec;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::bail;
use leveret_common::record::{Item, Record};
use leveret_common::task::Task;
use serde_json::Value;
use url::Url;

use crate::links::Found;
use crate::options::PageOptions;
use crate::scrape::Spot;

/// Your own parser, in Rust. It sees each page that was fetched, after the extract rules.
///
/// It is called on many threads at once, and may block. A page may be handed to it twice if a worker dies.
pub trait Handler: Send + Sync + 'static {
    /// An error dead-letters the page as `handler`. After a panic the page is retried first.
    fn handle(&self, page: &Page) -> Result<Scraped, HandlerError>;
}

/// Any error; its text becomes the dead letter's detail.
pub type HandlerError = Box<dyn std::error::Error + Send + Sync>;

/// A fetched page.
#[derive(Debug)]
#[non_exhaustive]
pub struct Page<'a> {
    /// The task's URL.
    pub url: &'a str,
    /// Where the redirects led.
    pub final_url: &'a str,
    pub status: u16,
    pub content_type: Option<&'a str>,
    pub title: Option<&'a str>,
    pub label: &'a str,
    /// Links away from the seed.
    pub depth: u32,
    pub meta: Value,
    /// The body as text, decoded as a browser would. `None` if it is binary.
    pub text: Option<&'a str>,
    /// The body's bytes. Empty if `--files` has stored it.
    pub body: &'a [u8],
}

/// What a [`Handler`] found on a page. Start from `Scraped::default()`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Scraped {
    /// JSON objects, each a row of the export.
    pub items: Vec<Value>,
    /// Tasks: each a URL, which may be relative, or an object with `url` and a task's other keys.
    pub follow: Vec<Value>,
}

pub(crate) struct Fault {
    pub cause: String,
    /// The parser broke, rather than refused the page.
    pub may_pass: bool,
}

impl Fault {
    fn broke(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), may_pass: true }
    }

    fn refused(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), may_pass: false }
    }
}

pub(crate) enum Parser {
    Exec(exec::Children),
    Rust(Arc<dyn Handler>),
}

impl Parser {
    pub async fn start(options: &PageOptions, handler: Option<Arc<dyn Handler>>) -> anyhow::Result<Option<Self>> {
        Ok(match (&options.exec, handler) {
            (Some(_), Some(_)) => bail!("this program has a parser built in; leave out --exec"),
            (Some(command), None) => Some(Self::Exec(exec::Children::start(command, options).await?)),
            (None, handler) => handler.map(Self::Rust),
        })
    }

    /// `record` has the page's body, and `base` is where relative links start from.
    pub async fn ask(
        &self,
        record: &Record<'_>,
        body: &[u8],
        base: &Url,
        spot: &Spot<'_>,
    ) -> Result<(Vec<Item>, Vec<Found>), Fault> {
        let scraped = match self {
            Self::Exec(children) => children.ask(record).await?,
            Self::Rust(handler) => {
                let page = Page {
                    url: record.url,
                    final_url: record.final_url,
                    status: record.status.unwrap_or_default(),
                    content_type: record.content_type,
                    title: record.title,
                    label: record.label,
                    depth: record.depth,
                    meta: serde_json::from_str(record.meta.get()).unwrap_or_default(),
                    text: record.body.as_deref(),
                    body,
                };
                let handled = spot.run(|| catch_unwind(AssertUnwindSafe(|| handler.handle(&page)))).await;
                let handled = handled.map_err(|_| Fault::broke("the handler panicked; the log has the cause"))?;
                handled.map_err(|error| Fault::refused(error.to_string()))?
            }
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
