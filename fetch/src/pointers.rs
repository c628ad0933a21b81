//! The ways in which a page that was answered with 200 points elsewhere: a refresh, and `rel=canonical`.

use leveret_common::task::{MAX_URL_BYTES, host_of, inherit_user};

use memchr::memmem;
use url::Url;

use leveret_markup::tags::{Tag, Tags};
use leveret_markup::{Document, Media, refresh, text};

use crate::cookie::site_of;
use crate::response::Response;

/// A page that only sends the reader on says so within this many bytes.
const REFRESH_BYTES: u64 = 8 * 1024;
const CANONICAL_BYTES: u64 = 256 * 1024;
/// After a longer wait, or with more text before any wait, the page is one to read, and its refresh only a link.
const SHORT_WAIT: f64 = 10.0;
const SHORT_TEXT: usize = 300;

/// `None` if it is the page itself, or no web address.
fn other_page(page: &Url, document: &Document, reference: &str) -> Option<Url> {
    let base = Tags::new(document.text().as_bytes()).find(|tag| tag.is("base"));
    let base = base.and_then(|tag| document.resolve(page, &tag.value("href")?));
    let mut url = document.resolve(base.as_ref().unwrap_or(page), reference)?;
    url.set_fragment(page.fragment());
    inherit_user(&mut url, page);
    (url != *page && matches!(url.scheme(), "http" | "https") && url.as_str().len() <= MAX_URL_BYTES).then_some(url)
}

/// A character that the end of `start` cuts in two would make UTF-8 look like another encoding.
fn whole_tags(start: &[u8]) -> &[u8] {
    &start[..memchr::memrchr(b'>', start).map_or(start.len(), |at| at + 1)]
}

impl Response {
    /// Where a page that is only a refresh leads. Its body has been decoded.
    pub fn refresh(&self, page: &Url) -> Option<Url> {
        let (start, header) = (self.body.start(REFRESH_BYTES).ok()?, self.header("refresh"));
        let has_word = [b"efresh", b"EFRESH"].iter().any(|word| memmem::find(&start, *word).is_some());
        if !(header.is_some() || has_word) || !page.has_host() {
            return None;
        }
        let document =
            Some(self.document(page, whole_tags(&start))).filter(|document| document.media == Media::Html)?;
        let mut hidden = 0;
        let is_meta = |tag: &Tag| refresh::is_live(tag, &mut hidden) && tag.is("meta");
        let in_markup = || Tags::new(document.text().as_bytes()).filter(is_meta).find_map(|tag| refresh::of_tag(&tag));
        let (seconds, reference) = header.and_then(refresh::parse).or_else(in_markup)?;
        let is_bare = || {
            self.body.len() <= REFRESH_BYTES && text::visible(self.document(page, &start).text()).len() <= SHORT_TEXT
        };
        (seconds < 1.0 || seconds <= SHORT_WAIT && is_bare()).then(|| other_page(page, &document, &reference))?
    }

    /// The other page of the same site that this one calls itself a copy of.
    pub fn canonical(&self, page: &Url) -> Option<Url> {
        let start = self.body.start(CANONICAL_BYTES).ok()?;
        let document =
            Some(self.document(page, whole_tags(&start))).filter(|document| document.media == Media::Html)?;
        let is_canonical = |tag: &Tag| {
            tag.is("link") && tag.value("rel").is_some_and(|rel| rel.trim().eq_ignore_ascii_case("canonical"))
        };
        let link = Tags::new(document.text().as_bytes()).take_while(|tag| !tag.is("body")).find(is_canonical)?;
        other_page(page, &document, &link.value("href")?).filter(|url| site_of(host_of(url)) == site_of(host_of(page)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_page_that_a_browser_would_leave_at_once_is_a_redirect() {
        let led_to = |content: &str, before: &str| {
            let html = format!("<html>{before}<META HTTP-EQUIV=Refresh content=\"{content}\">");
            let response = Response::new(200, Default::default(), html.into_bytes().into());
            response
                .refresh(&"http://a.example/dir/page".parse().unwrap())
                .map(|url| url[url::Position::BeforePath..].to_owned())
        };
        for content in ["0; URL=real?a=1&amp;b", "0;url='real?a=1&b'", "3, Url = real?a=1&b", "0; real?a=1&b"] {
            assert_eq!(led_to(content, "").as_deref(), Some("/dir/real?a=1&b"), "{content}");
        }
        let text = "word ".repeat(100);
        for (content, before) in [
            ("0; url=x", "<noscript>"),
            ("0", ""),
            ("0; url=page#a", ""),
            ("60; url=x", ""),
            ("3; url=x", &text),
            ("0; url=javascript:x", ""),
        ] {
            assert_eq!(led_to(content, before), None, "{content}");
        }
    }
}
