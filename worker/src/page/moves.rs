//! The ways in which a page that was answered with 200 points elsewhere: a refresh, and `rel=canonical`.

use leveret_common::task::{MAX_URL_BYTES, host_of, inherit_user};
use leveret_fetch::{Response, site_of};
use memchr::memmem;
use url::Url;

use super::is_html;
use leveret_markup::tags::{Tag, Tags};
use leveret_markup::text;

/// A page that only sends the reader on says so within this many bytes.
const REFRESH_BYTES: u64 = 8 * 1024;
const CANONICAL_BYTES: u64 = 256 * 1024;
/// After a longer wait, or with more text before any wait, the page is one to read, and its refresh only a link.
const SHORT_WAIT: f64 = 10.0;
const SHORT_TEXT: usize = 300;

fn attribute(tag: &Tag, name: &str) -> Option<String> {
    Some(htmlize::unescape_attribute(String::from_utf8_lossy(tag.attribute(name)?)).into_owned())
}

/// The seconds and the reference of a value such as `0; URL='/real'`.
fn parse_refresh(value: &str) -> Option<(f64, String)> {
    let (seconds, rest) = value.trim().split_once([';', ',', ' '])?;
    let rest = rest.trim_start_matches([';', ',', ' ']);
    let named = rest.split_once('=').filter(|(name, _)| name.trim().eq_ignore_ascii_case("url"));
    Some((seconds.parse().ok()?, named.map_or(rest, |(_, url)| url).trim().trim_matches(['"', '\'']).to_owned()))
}

pub(super) fn refresh_of(tag: &Tag) -> Option<(f64, String)> {
    tag.attribute("http-equiv").filter(|name| name.trim_ascii().eq_ignore_ascii_case(b"refresh"))?;
    parse_refresh(&attribute(tag, "content")?)
}

/// The tags that a browser with scripts would act on.
pub(super) fn is_live(tag: &Tag, hidden: &mut usize) -> bool {
    if tag.is_any(&["noscript", "template"]) {
        *hidden = if tag.closing { hidden.saturating_sub(1) } else { *hidden + 1 };
    }
    *hidden == 0 && !tag.closing
}

/// `None` if it is the page itself, or no web address.
fn other_page(page: &Url, html: &[u8], reference: &str) -> Option<Url> {
    let base = Tags::new(html).find(|tag| tag.is("base")).and_then(|tag| page.join(&attribute(&tag, "href")?).ok());
    let mut url = base.as_ref().unwrap_or(page).join(reference).ok()?;
    url.set_fragment(page.fragment());
    inherit_user(&mut url, page);
    (url != *page && matches!(url.scheme(), "http" | "https") && url.as_str().len() <= MAX_URL_BYTES).then_some(url)
}

/// Where a page that is only a refresh leads. Its body has been decoded.
pub(crate) fn refresh(page: &Url, response: &Response) -> Option<Url> {
    let (start, header) = (response.body.start(REFRESH_BYTES).ok()?, response.header("refresh"));
    let may_have_one =
        header.is_some() || [b"efresh", b"EFRESH"].iter().any(|word| memmem::find(&start, *word).is_some());
    if !may_have_one || !page.has_host() || !is_html(response.header("content-type"), &start) {
        return None;
    }
    let mut hidden = 0;
    let in_markup =
        || Tags::new(&start).filter(|tag| is_live(tag, &mut hidden) && tag.is("meta")).find_map(|tag| refresh_of(&tag));
    let (seconds, reference) = header.and_then(parse_refresh).or_else(in_markup)?;
    let is_bare =
        || response.body.len() <= REFRESH_BYTES && text::visible(&String::from_utf8_lossy(&start)).len() <= SHORT_TEXT;
    (seconds < 1.0 || seconds <= SHORT_WAIT && is_bare()).then(|| other_page(page, &start, &reference))?
}

/// The other page of the same site that this one calls itself a copy of.
pub(crate) fn canonical(page: &Url, response: &Response) -> Option<Url> {
    let start =
        response.body.start(CANONICAL_BYTES).ok().filter(|start| is_html(response.header("content-type"), start))?;
    let is_canonical = |tag: &Tag| {
        tag.is("link") && attribute(tag, "rel").is_some_and(|rel| rel.trim().eq_ignore_ascii_case("canonical"))
    };
    let link = Tags::new(&start).take_while(|tag| !tag.is("body")).find(is_canonical)?;
    other_page(page, &start, &attribute(&link, "href")?).filter(|url| site_of(host_of(url)) == site_of(host_of(page)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_page_that_a_browser_would_leave_at_once_is_a_redirect() {
        let led_to = |content: &str, before: &str| {
            let html = format!("<html>{before}<META HTTP-EQUIV=Refresh content=\"{content}\">");
            let response = Response::new(200, Default::default(), html.into_bytes().into());
            refresh(&"http://a.example/dir/page".parse().unwrap(), &response)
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
