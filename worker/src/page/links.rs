//! Reads a page's links, and what it tells robots about them, without a DOM.

use std::borrow::Cow;
use std::sync::LazyLock;

use lol_html::html_content::Element;
use lol_html::{ElementContentHandlers, HandlerResult, HtmlRewriter, MemorySettings, Selector, Settings};

/// The name that a page or a header uses to address this crawler alone.
const ROBOT: &str = "leveret";
/// The scanner keeps a little for each open element.
const MAX_SCAN_MEMORY: usize = 64 * 1024 * 1024;

static WANTED: LazyLock<Selector> = LazyLock::new(|| "a, area, base, meta".parse().expect("a valid selector"));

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
    pub fn scan(html: &str) -> Self {
        let mut anchors = Self::default();
        let handlers = ElementContentHandlers::default().element(|element: &mut Element| -> HandlerResult {
            anchors.note(element);
            Ok(())
        });
        let settings = Settings::new()
            .with_strict(false)
            .with_memory_settings(MemorySettings::new().with_max_allowed_memory_usage(MAX_SCAN_MEMORY))
            .append_element_content_handler((Cow::Borrowed(&*WANTED), handlers));
        // Only the memory limit can fail the scan, and the links before that point are still good.
        let _ = HtmlRewriter::new(settings, |_: &[u8]| {}).write(html.as_bytes());
        anchors
    }

    fn note(&mut self, element: &Element) {
        let attribute = |name| element.get_attribute(name);
        let href = || attribute("href").map(|href| htmlize::unescape_attribute(href).into_owned());
        match element.tag_name().as_str() {
            "base" => self.base = self.base.take().or_else(href),
            "meta" => {
                let is_for_us = |name: String| ["robots", ROBOT].iter().any(|us| name.trim().eq_ignore_ascii_case(us));
                self.nofollow |= attribute("name").is_some_and(is_for_us)
                    && attribute("content").is_some_and(|content| forbids_following(&content));
            }
            _ => {
                let nofollow = attribute("rel").is_some_and(|rel| is_nofollow(&rel));
                self.list.extend(href().map(|href| Anchor { href, nofollow }));
            }
        }
    }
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
