//! A response in the forms that rules read. Each is made when first asked for, and only once.

use std::borrow::Cow;
use std::cell::OnceCell;

use dom_query::{Document, NodeRef};
use encoding_rs::{Encoding, UTF_8};
use leveret_common::task::host_of;
use serde_json::Value;
use url::Url;

use super::deadline::Deadline;
use super::links::Anchors;
use super::media::Media;
use super::{Page, charset, dom, json_ld, text};

/// Every link of the page repeats its base, so a longer one is ignored.
const MAX_BASE_BYTES: usize = 2048;

pub(super) struct Source<'a> {
    pub page: Page<'a>,
    pub media: Media,
    pub deadline: Deadline,
    announced: Option<&'static Encoding>,
    found: OnceCell<&'static Encoding>,
    text: OnceCell<Cow<'a, str>>,
    anchors: OnceCell<Anchors>,
    base: OnceCell<Option<Url>>,
    dom: OnceCell<(Document, usize)>,
    json: OnceCell<Option<Value>>,
    json_ld: OnceCell<Vec<Value>>,
}

impl<'a> Source<'a> {
    pub(super) fn new(page: Page<'a>) -> Self {
        let media = Media::of(page.content_type, page.body);
        Self {
            page,
            media,
            deadline: Deadline::new(page.limits.time),
            announced: charset::announced(media, page.content_type, page.body),
            found: OnceCell::new(),
            text: OnceCell::new(),
            anchors: OnceCell::new(),
            base: OnceCell::new(),
            dom: OnceCell::new(),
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
        self.text.get_or_init(|| self.decode())
    }

    pub(super) fn into_text(mut self) -> Option<Cow<'a, str>> {
        (self.media != Media::Binary).then(|| self.text.take().unwrap_or_else(|| self.decode()))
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
            _ => Anchors::default(),
        })
    }

    /// Resolves a reference as a browser does: against `<base>`, with the query in the page's encoding.
    pub(super) fn resolve(&self, reference: &str) -> Option<Url> {
        let base = self.base.get_or_init(|| {
            let href = self.anchors().base.as_ref().filter(|href| href.len() <= MAX_BASE_BYTES)?;
            self.page.url.join(href).ok().filter(|base| !base.cannot_be_a_base())
        });
        let options = Url::options().base_url(Some(base.as_ref().unwrap_or(self.page.url)));
        if reference.is_ascii() || self.media != Media::Html {
            return options.parse(reference).ok();
        }
        let encoding = self.encoding();
        options.encoding_override(Some(&|query| encode_query(encoding, query))).parse(reference).ok()
    }

    pub(super) fn dom(&self) -> Option<NodeRef<'_>> {
        matches!(self.media, Media::Html | Media::Xml)
            .then(|| self.dom.get_or_init(|| dom::build(self.text(), self.page.limits.tree_bytes())).0.root())
    }

    /// How many bytes the DOM holds, if that is not the whole page.
    pub(super) fn dom_cut_at(&self) -> Option<usize> {
        self.dom.get().map(|(_, length)| *length).filter(|length| *length < self.text().len())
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
