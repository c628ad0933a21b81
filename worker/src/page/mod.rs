//! Reads a response: its title, text, links and items. Nothing here does I/O.
//!
//! `source` decodes and parses on demand, so a page costs only what the options and the rules ask of it.
//! `follow` and `extract` apply the rules.

mod budget;
mod charset;
mod deadline;
mod dom;
mod extract;
mod follow;
mod json_ld;
mod limits;
mod links;
mod media;
mod moves;
mod number;
mod select;
mod source;
mod table;
mod tags;
#[cfg(test)]
mod tests;
mod text;
mod timed;
mod trap;

use std::borrow::Cow;
use std::mem::take;
use std::sync::Arc;

use leveret_common::record::{Failure, Item, Reason};
use leveret_common::text::thousands;
use url::Url;

pub(crate) use self::dom::tree_bytes;
use self::follow::Cause;
pub(crate) use self::follow::Dropped;
pub(crate) use self::limits::Limits;
use self::media::Media;
pub(crate) use self::media::is_html;
pub(crate) use self::moves::{canonical, refresh};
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
    pub limits: Limits,
}

/// The parts of a page that are made only on request.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wants {
    pub body: bool,
    pub text: bool,
    pub links: bool,
    /// The URLs of the links that are not followed.
    pub dropped: bool,
    /// Whether it is an empty shell for scripts.
    pub examined: bool,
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
    pub dropped: Vec<Dropped>,
    /// What to add to the run's counts of what was left out.
    pub tallies: Vec<(&'static str, u64)>,
    /// The tallies of the bad signs that this page shows.
    pub signs: Vec<&'static str>,
    pub items: Vec<Item>,
    /// For each field of each rule that applied: its name, how often it was tried, and how often it was empty.
    pub fields: Vec<(Arc<str>, u64, u64)>,
    pub warnings: Vec<String>,
}

/// What there is to say about a page, besides its data. The fields are those of [`Parsed`].
#[derive(Default)]
pub(crate) struct Notes {
    pub dropped: Vec<Dropped>,
    pub tallies: Vec<(&'static str, u64)>,
    pub signs: Vec<&'static str>,
    pub fields: Vec<(Arc<str>, u64, u64)>,
    pub warnings: Vec<String>,
}

impl Notes {
    /// For the tasks that the user's parser found on a page at the greatest depth.
    pub(crate) fn drop_for_depth<'u>(&mut self, urls: impl ExactSizeIterator<Item = &'u Url>) {
        self.tallies.push((Cause::Depth.tally(), urls.len() as u64));
        self.dropped.extend(urls.map(|url| (Cause::Depth, Some(url.as_str().into()))));
    }
}

impl Parsed<'_> {
    fn tally_dropped(&mut self) {
        let mut causes: Vec<Cause> = self.dropped.iter().map(|(cause, _)| *cause).collect();
        causes.sort_unstable();
        self.tallies.extend(causes.chunk_by(Cause::eq).map(|same| (same[0].tally(), same.len() as u64)));
    }

    pub(crate) fn take_notes(&mut self) -> Notes {
        let (dropped, tallies) = (take(&mut self.dropped), take(&mut self.tallies));
        Notes {
            dropped,
            tallies,
            signs: take(&mut self.signs),
            fields: take(&mut self.fields),
            warnings: take(&mut self.warnings),
        }
    }
}

/// A page that fails, as `missing_field`, `too_large` or `too_slow`, has no items and no links to follow.
pub(crate) fn parse<'a>(page: &Page<'a>, rules: &Rules, wants: Wants) -> (Parsed<'a>, Option<Failure>) {
    let source = Source::new(*page);
    let mut parsed = Parsed { title: source.title(), ..Parsed::default() };
    let mut failure = extract::run(&source, rules, &mut parsed);
    if failure.is_none() {
        (parsed.follow, parsed.dropped) = follow::choose(&source, rules, wants.dropped);
    }
    if source.deadline.has_passed() {
        let time = humantime::format_duration(page.limits.time);
        let detail =
            format!("the rules took over {time} on this page; simplify their selectors, or raise --page-timeout");
        (failure, parsed.fields) = (Some(Failure::new(Reason::TooSlow, detail)), Vec::new());
    }
    if failure.is_some() {
        (parsed.items, parsed.follow, parsed.dropped) = Default::default();
    }
    parsed.tally_dropped();
    if parsed.follow.is_empty()
        && parsed.dropped.iter().any(|(cause, _)| *cause == Cause::Nofollow)
        && source.forbids_following()
    {
        parsed.signs.push("page:nofollow");
    }
    if wants.examined && source.media == Media::Html {
        parsed.tallies.push(("page:examined", 1));
        let has_data = parsed.items.iter().flat_map(Item::values).any(|value| !value.is_null());
        parsed.signs.extend((!has_data && text::is_shell(source.text())).then_some("page:shell"));
    }
    if let Some(length) = source.dom_cut_at() {
        let length = thousands(length as u64);
        parsed.warnings.push(format!("the markup is too deep or too large; selectors saw its first {length} bytes"));
        parsed.tallies.push(("cut:markup", 1));
    }
    if wants.links {
        let (listed, left_out) = follow::all(&source);
        parsed.links = listed;
        parsed.tallies.extend((left_out > 0).then_some(("cut:saved_links", left_out)));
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
