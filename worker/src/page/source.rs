//! A response in the forms that rules read. Each is made when first asked for, and only once.

use std::borrow::Cow;
use std::cell::OnceCell;

use encoding_rs::{Encoding, UTF_8};
use leveret_common::task::host_of;
use leveret_markup::tags::Tags;
use leveret_markup::{Effort, Node, Tree, text};
use serde_json::Value;
use url::Url;

use super::links::{Anchors, MAX_BASE_BYTES};
use super::media::Media;
use super::{Page, charset, feed, json_ld};

#[derive(Debug)]
pub(crate) enum BodyText {
    /// The body is UTF-8, after any byte order mark.
    Own {
        start: usize,
    },
    Decoded(String),
}

impl BodyText {
    pub(crate) fn of<'t>(&'t self, body: &'t [u8]) -> &'t str {
        match self {
            Self::Own { start } => str::from_utf8(&body[*start..]).unwrap_or_default(),
            Self::Decoded(text) => text,
        }
    }
}

pub(super) struct Source<'a> {
    pub page: Page<'a>,
    pub media: Media,
    pub effort: Effort,
    announced: Option<&'static Encoding>,
    found: OnceCell<&'static Encoding>,
    /// It stays empty if the body is its own text.
    decoded: OnceCell<String>,
    anchors: OnceCell<Anchors>,
    base: OnceCell<Option<Url>>,
    tree: OnceCell<Tree>,
    meta: OnceCell<Value>,
    json: OnceCell<Option<Value>>,
    json_ld: OnceCell<Vec<Value>>,
}

impl<'a> Source<'a> {
    pub(super) fn new(page: Page<'a>) -> Self {
        let media = Media::of(page.content_type, page.body);
        Self {
            page,
            media,
            effort: Effort::new(page.limits.time),
            announced: charset::announced(media, page.content_type, page.body),
            found: OnceCell::new(),
            decoded: OnceCell::new(),
            anchors: OnceCell::new(),
            base: OnceCell::new(),
            tree: OnceCell::new(),
            meta: OnceCell::new(),
            json: OnceCell::new(),
            json_ld: OnceCell::new(),
        }
    }

    fn encoding(&self) -> &'static Encoding {
        let find = || charset::found(self.media, self.page.body, host_of(self.page.url));
        self.announced.unwrap_or_else(|| self.found.get_or_init(find))
    }

    fn decode(&self) -> Cow<'a, str> {
        self.encoding().decode_with_bom_removal(self.page.body).0
    }

    pub(super) fn text(&self) -> &str {
        match self.decoded.get().map_or_else(|| self.decode(), |decoded| decoded.into()) {
            Cow::Borrowed(text) => text,
            Cow::Owned(text) => self.decoded.get_or_init(|| text),
        }
    }

    pub(super) fn into_text(mut self) -> Option<BodyText> {
        (self.media != Media::Binary).then(|| match self.decoded.take().map_or_else(|| self.decode(), Cow::Owned) {
            Cow::Borrowed(text) => BodyText::Own { start: self.page.body.len() - text.len() },
            Cow::Owned(text) => BodyText::Decoded(text),
        })
    }

    pub(super) fn title(&self) -> Option<String> {
        if self.media != Media::Html {
            return None;
        }
        let title = if self.announced.is_none_or(Encoding::is_ascii_compatible) {
            let raw = text::raw_title(self.page.body)?;
            // Plain ASCII reads the same in every encoding that is left, which saves the search for one.
            let plain = Encoding::iso_2022_jp_ascii_valid_up_to(raw) == raw.len();
            let encoding = if plain { UTF_8 } else { self.encoding() };
            encoding.decode_without_bom_handling(raw).0
        } else {
            String::from_utf8_lossy(text::raw_title(self.text().as_bytes())?)
        };
        Some(text::collapse(&htmlize::unescape(title))).filter(|title| !title.is_empty())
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

    /// Resolves a reference as a browser does: against `<base>`, with the query in the page's encoding.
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
        let options = Url::options().base_url(Some(base.as_ref().unwrap_or(self.page.url)));
        if reference.is_ascii() || self.media != Media::Html {
            return options.parse(reference).ok();
        }
        let encoding = self.encoding();
        options.encoding_override(Some(&|query| encode_query(encoding, query))).parse(reference).ok()
    }

    pub(super) fn is_xml(&self) -> bool {
        self.media == Media::Xml
    }

    pub(super) fn tree(&self) -> Option<&Tree> {
        let build = if self.is_xml() { Tree::xml } else { Tree::html };
        matches!(self.media, Media::Html | Media::Xml)
            .then(|| self.tree.get_or_init(|| build(self.text(), self.page.limits.tree_bytes())))
    }

    /// How many bytes the tree holds, if that is not the whole page.
    pub(super) fn tree_cut_at(&self) -> Option<usize> {
        self.tree.get()?.cut_at()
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

    /// Any text is tried, since many APIs call their JSON `text/html`.
    pub(super) fn json(&self) -> Option<&Value> {
        let parse = || (self.media != Media::Binary).then(|| serde_json::from_str(self.text()).ok()).flatten();
        self.json.get_or_init(parse).as_ref()
    }

    pub(super) fn json_ld(&self) -> &[Value] {
        self.json_ld.get_or_init(|| match self.media {
            Media::Html => json_ld::blocks(self.text()),
            _ => self.json().into_iter().cloned().collect(),
        })
    }
}

/// A character that the encoding lacks becomes an escaped `&#N;`, so that its `&` starts no new parameter.
fn encode_query<'q>(encoding: &'static Encoding, query: &'q str) -> Cow<'q, [u8]> {
    let (bytes, _, lacking) = encoding.encode(query);
    if !lacking {
        return bytes;
    }
    let escape = |c: char| match encoding.encode(c.encode_utf8(&mut [0; 4])) {
        (_, _, true) => format!("%26%23{}%3B", u32::from(c)),
        _ => c.to_string(),
    };
    Cow::Owned(encoding.encode(&query.chars().map(escape).collect::<String>()).0.into_owned())
}
