//! A response in the forms that rules read. Each is made when first asked for, and only once.

use std::cell::{Cell, OnceCell};

use leveret_common::record::{Failure, Reason};
use leveret_common::text::thousands;
use leveret_markup::tags::Tags;
use leveret_markup::{Document, Effort, Media, Node, Tree, json_bytes};
use serde_json::Value;
use url::Url;

use super::links::{Anchors, MAX_BASE_BYTES};
use super::{Page, feed, json_ld};

pub(super) struct Source<'a> {
    pub page: Page<'a>,
    pub document: Document<'a>,
    pub media: Media,
    pub effort: Effort,
    anchors: OnceCell<Anchors>,
    base: OnceCell<Option<Url>>,
    tree: OnceCell<Tree>,
    meta: OnceCell<Value>,
    json: OnceCell<Option<Value>>,
    json_ld: OnceCell<Vec<Value>>,
    /// The memory left for parsed JSON, or `None` once some has not fitted.
    json_room: Cell<Option<u64>>,
}

impl<'a> Source<'a> {
    pub(super) fn new(page: Page<'a>) -> Self {
        let document = Document::new(page.url, page.content_type, page.body);
        Self {
            page,
            media: document.media,
            document,
            effort: Effort::new(page.limits.time),
            anchors: OnceCell::new(),
            base: OnceCell::new(),
            tree: OnceCell::new(),
            meta: OnceCell::new(),
            json: OnceCell::new(),
            json_ld: OnceCell::new(),
            json_room: Some(page.limits.json_bytes()).into(),
        }
    }

    pub(super) fn text(&self) -> &str {
        self.document.text()
    }

    /// Whether a `<meta>` or a header asks that no link of the page be followed.
    pub(super) fn forbids_following(&self) -> bool {
        self.anchors().nofollow || self.page.robots_tag.is_some_and(super::links::forbids_following)
    }

    pub(super) fn anchors(&self) -> &Anchors {
        self.anchors.get_or_init(|| match self.media {
            Media::Html => Anchors::scan(self.text()),
            Media::Xml => self.tree().map(|tree| feed::anchors(tree, self.page.url)).unwrap_or_default(),
            _ => Anchors::default(),
        })
    }

    /// Resolves a reference against the page's `<base>`.
    pub(super) fn resolve(&self, reference: &str) -> Option<Url> {
        let base = self.base.get_or_init(|| {
            let href = match self.tree.get().filter(|tree| !tree.is_xml() && self.anchors.get().is_none()) {
                Some(tree) => {
                    tree.root().descendants().filter(|node| node.is("base")).find_map(|base| base.attribute("href"))
                }
                None => self.anchors().base.as_deref(),
            };
            let href = href.filter(|href| href.len() <= MAX_BASE_BYTES)?;
            self.page.url.join(href).ok().filter(|base| !base.cannot_be_a_base())
        });
        self.document.resolve(base.as_ref().unwrap_or(self.page.url), reference)
    }

    pub(super) fn is_xml(&self) -> bool {
        self.media == Media::Xml
    }

    pub(super) fn tree(&self) -> Option<&Tree> {
        let build = if self.is_xml() { Tree::xml } else { Tree::html };
        matches!(self.media, Media::Html | Media::Xml)
            .then(|| self.tree.get_or_init(|| build(self.text(), self.page.limits.tree_bytes())))
    }

    /// Why what has been read of the page is not all of it.
    pub(super) fn shortfall(&self) -> Option<Failure> {
        if self.json_room.get().is_none() {
            let most = self.page.limits.json_bytes() >> 20;
            let detail = format!("its JSON would take over {most} MiB once parsed; raise --memory-budget");
            return Some(Failure::new(Reason::TooLarge, detail));
        }
        let tree = self.tree.get()?;
        let length = thousands(tree.cut_at()? as u64);
        Some(match tree.is_broken {
            true => Failure::new(Reason::Unreadable, format!("its XML breaks off after {length} bytes")),
            false => Failure::new(
                Reason::TooLarge,
                format!("its markup is too large or too deep to read past {length} bytes; raise --memory-budget"),
            ),
        })
    }

    /// Its links are absolute, and only those that a reader can safely open.
    pub(super) fn markdown(&self, node: Node, most_bytes: usize) -> String {
        let is_safe = |url: &Url| matches!(url.scheme(), "http" | "https" | "mailto" | "ftp" | "tel");
        leveret_markup::markdown(
            node,
            &|reference| self.resolve(reference).filter(is_safe).map(String::from),
            most_bytes,
        )
    }

    /// The page's scripts; or all of a response that is one.
    pub(super) fn scripts(&self) -> impl Iterator<Item = &str> {
        let markup = if matches!(self.media, Media::Html | Media::Xml) { self.text() } else { "" };
        let inside = Tags::new(markup.as_bytes()).filter(|tag| tag.is("script"));
        inside
            .filter_map(|tag| str::from_utf8(tag.raw_text).ok())
            .chain((self.media == Media::Text).then(|| self.text()))
    }

    pub(super) fn meta(&self) -> &Value {
        self.meta
            .get_or_init(|| self.page.meta.and_then(|meta| serde_json::from_str(meta.get()).ok()).unwrap_or_default())
    }

    fn has_room_for(&self, json: &[u8]) -> bool {
        self.json_room.set(self.json_room.get().and_then(|room| room.checked_sub(json_bytes(json).ok()?)));
        self.json_room.get().is_some()
    }

    /// Any text is tried, since many APIs call their JSON `text/html`.
    pub(super) fn json(&self) -> Option<&Value> {
        let parse = || {
            let text = (self.media != Media::Binary).then(|| self.text())?;
            let may_nest = text.trim_start().starts_with(['{', '[']);
            (!may_nest || self.has_room_for(text.as_bytes())).then(|| serde_json::from_str(text).ok())?
        };
        self.json.get_or_init(parse).as_ref()
    }

    pub(super) fn json_ld(&self) -> &[Value] {
        match self.media {
            Media::Html => self.json_ld.get_or_init(|| json_ld::blocks(self.text(), |json| self.has_room_for(json))),
            _ => self.json().map_or(&[], std::slice::from_ref),
        }
    }
}
