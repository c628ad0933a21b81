//! Reads a response: its title, text, links and items. Nothing here does I/O.
//!
//! `source` decodes and parses on demand, so a page costs only what the options and the rules ask of it.
//! `follow` and `extract` apply the rules.

mod budget;
mod charset;
mod dom;
mod extract;
mod follow;
mod json_ld;
mod links;
mod media;
mod number;
mod select;
mod source;
mod table;
mod tags;
#[cfg(test)]
mod tests;
mod text;

use std::borrow::Cow;
use std::mem::take;
use std::sync::Arc;

use leveret_common::record::{Failure, Item};
use leveret_common::text::thousands;
use url::Url;

use self::media::Media;
pub(crate) use self::media::is_html;
use self::source::Source;
use crate::rules::Rules;

#[derive(Clone, Copy)]
pub(crate) struct Page<'a> {
    /// The final URL, after redirects.
    pub url: &'a Url,
    pub content_type: Option<&'a str>,
    /// The `X-Robots-Tag` headers, one a line.
    pub robots_tag: Option<&'a str>,
    pub body: &'a [u8],
    pub label: &'a str,
    /// The seed's host.
    pub scope: &'a str,
    /// False at the greatest depth.
    pub follow: bool,
}

/// The parts of a page that are made only on request.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wants {
    pub body: bool,
    pub text: bool,
    pub links: bool,
}

#[derive(Debug)]
pub(crate) struct Link {
    /// It has no fragment.
    pub url: Url,
    pub priority: u8,
    pub label: String,
}

#[derive(Debug, Default)]
pub(crate) struct Parsed<'a> {
    pub title: Option<String>,
    /// `None` for a binary body, even if wanted.
    pub body: Option<Cow<'a, str>>,
    /// What a reader sees.
    pub text: Option<String>,
    /// Every HTTP link, absolute and once each.
    pub links: Vec<String>,
    /// Once each, in document order.
    pub follow: Vec<Link>,
    /// How many links the trap bounds dropped.
    pub trapped: usize,
    pub items: Vec<Item>,
    /// For each field of each rule that applied: its name, how often it was tried, and how often it was empty.
    pub fields: Vec<(Arc<str>, u64, u64)>,
    pub warnings: Vec<String>,
}

/// What there is to say about a page, besides its data. The fields are those of [`Parsed`].
#[derive(Default)]
pub(crate) struct Notes {
    pub trapped: usize,
    pub fields: Vec<(Arc<str>, u64, u64)>,
    pub warnings: Vec<String>,
}

impl Parsed<'_> {
    pub(crate) fn take_notes(&mut self) -> Notes {
        Notes { trapped: self.trapped, fields: take(&mut self.fields), warnings: take(&mut self.warnings) }
    }
}

/// A page that fails, as `missing_field` or `too_large`, has no items and no links to follow.
pub(crate) fn parse<'a>(page: &Page<'a>, rules: &Rules, wants: Wants) -> (Parsed<'a>, Option<Failure>) {
    let source = Source::new(*page);
    let mut parsed = Parsed { title: source.title(), ..Parsed::default() };
    let failure = extract::run(&source, rules, &mut parsed);
    if failure.is_some() {
        parsed.items = Vec::new();
    } else if page.follow {
        (parsed.follow, parsed.trapped) = follow::choose(&source, rules);
    }
    if let Some(length) = source.dom_cut_at() {
        let length = thousands(length as u64);
        parsed.warnings.push(format!("the markup is too deep or too large; selectors saw its first {length} bytes"));
    }
    if wants.links {
        parsed.links = follow::all(&source);
    }
    if wants.text {
        parsed.text = match source.media {
            Media::Html | Media::Xml => Some(text::visible(source.text())),
            Media::Json | Media::Text => Some(source.text().to_owned()),
            Media::Binary => None,
        };
    }
    if wants.body {
        parsed.body = source.into_text();
    }
    (parsed, failure)
}
