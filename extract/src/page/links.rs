//! Reads a page's links, and what it tells robots about them, without a tree.

use std::sync::LazyLock;

use leveret_markup::refresh;
use leveret_markup::tags::{Tag, Tags};
use regex::bytes::Regex;

/// The name that a page or a header uses to address this crawler alone.
const ROBOT: &str = "leveret";
/// Every link of the page repeats its base, so a longer one is ignored.
pub(super) const MAX_BASE_BYTES: usize = 2048;

pub(super) struct Anchor {
    pub href: String,
    pub nofollow: bool,
}

#[derive(Default)]
pub(super) struct Anchors {
    pub base: Option<String>,
    /// A `<meta>` asks that no link be followed.
    pub nofollow: bool,
    pub list: Vec<Anchor>,
}

impl Anchors {
    pub(super) fn scan(html: &str) -> Self {
        let mut anchors = Self::default();
        let mut hidden = 0;
        for tag in Tags::new(html.as_bytes()) {
            let is_live = refresh::is_live(&tag, &mut hidden);
            if !tag.closing {
                anchors.note(tag, is_live);
            }
        }
        anchors
    }

    fn note(&mut self, tag: Tag, is_live: bool) {
        let href = || tag.value("href");
        if tag.is_any(&["a", "area"]) {
            let nofollow = tag.value("rel").is_some_and(|rel| is_nofollow(&rel));
            self.list.extend(href().map(|href| Anchor { href, nofollow }));
        } else if tag.is_any(&["frame", "iframe"]) {
            let source = tag.value("src");
            self.list.extend(source.filter(|_| is_live).map(|href| Anchor { href, nofollow: false }));
        } else if tag.is("base") {
            self.base = self.base.take().or_else(href);
        } else if tag.is("meta") {
            self.list
                .extend(refresh::of_tag(&tag).filter(|_| is_live).map(|(_, href)| Anchor { href, nofollow: false }));
            let is_for_us = |name: &str| ["robots", ROBOT].iter().any(|us| name.trim().eq_ignore_ascii_case(us));
            self.nofollow |= tag.value("name").is_some_and(|name| is_for_us(&name))
                && tag.value("content").is_some_and(|content| forbids_following(&content));
        }
    }
}

/// How many bytes a base in the page can add to each of its links. With no `body` at hand, the most that any can.
pub fn longest_base(body: Option<&[u8]>) -> usize {
    static BASES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i-u)<base\s(?:"[^"]*"|'[^']*'|[^>])*|xml:base\s*=\s*(?:"[^"]*"|'[^']*')"#).expect("it is fixed")
    });
    let longest = body.map(|body| BASES.find_iter(body).map(|base| base.len()).max().unwrap_or(0));
    longest.unwrap_or(usize::MAX).min(MAX_BASE_BYTES)
}

pub(super) fn is_nofollow(rel: &str) -> bool {
    rel.split([' ', ',', '\t', '\n']).any(|word| word.eq_ignore_ascii_case("nofollow"))
}

/// Reads robots directives, in which `name:` addresses the rest of the line to one crawler.
pub(super) fn forbids_following(directives: &str) -> bool {
    directives.to_ascii_lowercase().lines().any(|line| {
        let mut for_us = true;
        line.split(',').any(|directive| {
            let words = match directive.split_once(':').map(|(name, rest)| (name.trim(), rest)) {
                // These are directives with a value, as in `max-image-preview: none`, or the rest of a date.
                Some((name, _)) if name.starts_with("max-") || name == "unavailable_after" || name.contains(' ') => "",
                Some((name, rest)) => {
                    for_us = name == ROBOT || name == "*";
                    if rest.contains(':') { "" } else { rest }
                }
                None => directive,
            };
            for_us && words.split([' ', ';']).any(|word| word == "nofollow" || word == "none")
        })
    })
}

#[cfg(test)]
mod tests {
    use lol_html::{HtmlRewriter, Settings, element};

    use super::*;

    /// What a tokenizer that follows the HTML standard finds, in several times as long.
    fn by_the_standard(html: &str) -> Vec<String> {
        let mut found = Vec::new();
        let handler = element!("a[href], area[href]", |link| {
            found.extend(link.get_attribute("href").map(|href| htmlize::unescape_attribute(href).into_owned()));
            Ok(())
        });
        let settings = Settings::new().with_strict(false).append_element_content_handler(handler);
        HtmlRewriter::new(settings, |_: &[u8]| {}).write(html.as_bytes()).unwrap();
        found
    }

    #[test]
    fn the_scan_finds_the_links_that_a_standard_tokenizer_does() {
        let awkward = "<A HREF=one title='>'><!-- <a href=no> --><script>'<a href=no>'</script><a\nhref = \"t&amp;o\" href=no/>\
                       <textarea><a href=no></textarea><area/href=é><a href></a href=no><!--><a href=after>< a href=no><a href='cut";
        check(awkward);
    }

    #[test]
    #[ignore = "needs ../shared/data"]
    fn it_does_so_on_real_pages() {
        for name in ["pages/wikipedia.html", "pages/wikipedia-4.html"] {
            check(str::from_utf8(&crate::shared_data::read(name)).unwrap());
        }
    }

    fn check(page: &str) {
        let found: Vec<String> = Anchors::scan(page).list.into_iter().map(|anchor| anchor.href).collect();
        assert!(found.len() >= 5);
        assert_eq!(found, by_the_standard(page));
    }
}
