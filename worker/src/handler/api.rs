//! What a Rust program implements and gets. All of it is stable.

use std::borrow::Cow;

use serde_json::{Map, Value};

/// Your own parser, in Rust. It sees each page that was fetched, after the extract rules.
///
/// It is called on many threads at once, and may block. A page may be handed to it twice if a worker dies.
pub trait Handler: Send + Sync + 'static {
    /// An error dead-letters the page as `handler`. After a panic the page is retried first. A call that
    /// outlasts `--exec-timeout` dead-letters the page too, and is left to run on.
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
    /// The response's headers, each time that they occur, with names in lower case.
    pub headers: Vec<(&'a str, Cow<'a, str>)>,
}

impl<'a> Page<'a> {
    /// A seed that answered 200 with this HTML, for a unit test. Set any other field afterwards.
    ///
    /// Nothing is parsed, so it has no `title` until you give it one.
    pub fn new(url: &'a str, html: &'a str) -> Self {
        Self {
            url,
            final_url: url,
            status: 200,
            content_type: Some("text/html"),
            title: None,
            label: "",
            depth: 0,
            meta: Map::new().into(),
            text: Some(html),
            body: html.as_bytes(),
            headers: Vec::new(),
        }
    }

    #[must_use]
    pub fn with_header(mut self, name: &'a str, value: &'a str) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    /// The first header of this name, in any case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_ref())
    }
}

/// What a [`Handler`] found on a page. Start from `Scraped::default()`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Scraped {
    /// JSON objects, each a row of the export.
    pub items: Vec<Value>,
    /// Tasks: each a URL, which may be relative, or an object with `url` and a task's other keys. [`Link`] makes one.
    pub follow: Vec<Value>,
}

impl Scraped {
    /// Adds a link to [`Scraped::follow`].
    pub fn follow_link(&mut self, link: Link) {
        self.follow.push(link.into());
    }
}

/// A task to follow, such as `Link::to("page-2.html").priority(5).label("category")`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Link(Value);

impl Link {
    /// `url` may be relative to the page.
    pub fn to(url: impl Into<String>) -> Self {
        Self(Map::new().into()).with("url", url.into())
    }

    /// From 0 to 10; larger goes first.
    pub fn priority(self, priority: u8) -> Self {
        self.with("priority", priority)
    }

    /// It picks the rules for the page, and is that page's [`Page::label`].
    pub fn label(self, label: impl Into<String>) -> Self {
        self.with("label", label.into())
    }

    /// Sets one key of `meta`. A link that sets none inherits its page's.
    pub fn meta(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.0["meta"][key] = value.into();
        self
    }

    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.0["headers"][name] = value.into().into();
        self
    }

    pub fn method(self, method: impl Into<String>) -> Self {
        self.with("method", method.into())
    }

    pub fn body(self, body: impl Into<String>) -> Self {
        self.with("body", body.into())
    }

    /// It is fetched even if this run has seen it.
    pub fn force(self) -> Self {
        self.with("force", true)
    }

    fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.0[key] = value.into();
        self
    }
}

impl From<Link> for Value {
    fn from(link: Link) -> Self {
        link.0
    }
}
