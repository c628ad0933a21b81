//! Reads a response: its title, text, links and items. Nothing here does I/O.
//!
//! `source` decodes and parses on demand, so a page costs only what the options and the rules ask of it.
//! `extract` and `follow` apply the rules: `finder` looks things up, and `fields` and `convert` make values of them.
//! `parts` adds what `--save` asks for.

mod article;
mod budget;

mod convert;
mod date;
mod extract;
mod feed;
mod fields;
mod finder;
mod follow;
mod json_ld;
mod leads;
mod limits;
mod links;

mod number;
mod paging;
mod parts;
mod source;
mod structured;
mod table;
#[cfg(test)]
mod tests;
mod trap;

use std::mem::take;
use std::sync::Arc;

use leveret_common::record::{Article, Failure, Item, Reason};
use leveret_common::task::Render;
use leveret_markup::{BodyText, Media, text};
use serde_json::Value;
use serde_json::value::RawValue;
use typed_arena::Arena;
use url::Url;

use self::fields::Fields;
use self::finder::Finder;
use self::follow::Cause;
pub use self::follow::Dropped;
pub use self::limits::Limits;
pub use self::links::longest_base;
use self::source::Source;
use crate::rules::Rules;

#[derive(Clone, Copy)]
pub struct Page<'a> {
    /// The final URL, after redirects.
    pub url: &'a Url,
    pub content_type: Option<&'a str>,
    /// The `X-Robots-Tag` headers, one a line.
    pub robots_tag: Option<&'a str>,
    pub link_header: Option<&'a str>,
    pub body: &'a [u8],
    /// The body of the request.
    pub sent: &'a str,
    pub meta: Option<&'a RawValue>,
    pub label: &'a str,
    /// The seed's host.
    pub scope: &'a str,
    /// False at the greatest depth.
    pub follow: bool,
    pub limits: Limits,
}

/// The parts of a page that are made only on request.
#[derive(Clone, Copy, Default)]
pub struct Wants {
    pub body: bool,
    pub text: bool,
    pub links: bool,
    pub markdown: bool,
    pub article: bool,
    pub structured: bool,
    /// The URLs of the links that are not followed, and why fields are empty.
    pub explained: bool,
    /// Whether it is an empty shell for scripts.
    pub examined: bool,
}

#[derive(Debug)]
pub struct Link {
    /// It has no fragment, unless that is a route.
    pub url: Url,
    pub priority: u8,
    pub label: String,
    /// `None` leaves it the page's own.
    pub meta: Option<Box<RawValue>>,
    pub repeat: Repeat,
    pub render: Option<Render>,
}

/// What a link to the next page of an API keeps of the request for this one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Repeat {
    #[default]
    Nothing,
    Headers,
    /// Its headers and its method, with this body.
    Request(String),
}

#[derive(Debug, Default)]
pub struct Parsed {
    pub title: Option<String>,
    /// `None` for a binary body, even if wanted.
    pub body: Option<BodyText>,
    /// What a reader sees.
    pub text: Option<String>,
    pub markdown: Option<String>,
    pub article: Option<Article>,
    pub structured: Option<Value>,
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
    /// Fields, and why each is empty.
    pub empty: Vec<(String, String)>,
    pub warnings: Vec<String>,
}

/// What there is to say about a page, besides its data. The fields are those of [`Parsed`].
#[derive(Default)]
pub struct Notes {
    pub dropped: Vec<Dropped>,
    pub tallies: Vec<(&'static str, u64)>,
    pub signs: Vec<&'static str>,
    pub fields: Vec<(Arc<str>, u64, u64)>,
    pub empty: Vec<(String, String)>,
    pub warnings: Vec<String>,
}

impl Notes {
    /// For the tasks that the user's parser found on a page at the greatest depth.
    pub fn drop_for_depth<'u>(&mut self, urls: impl ExactSizeIterator<Item = &'u Url>) {
        self.tallies.push((Cause::Depth.tally(), urls.len() as u64));
        self.dropped.extend(urls.map(|url| (Cause::Depth, Some(url.as_str().into()))));
    }
}

impl Parsed {
    fn tally_dropped(&mut self) {
        let mut causes: Vec<Cause> = self.dropped.iter().map(|(cause, _)| *cause).collect();
        causes.sort_unstable();
        self.tallies.extend(causes.chunk_by(Cause::eq).map(|same| (same[0].tally(), same.len() as u64)));
    }

    pub fn take_notes(&mut self) -> Notes {
        let (dropped, tallies) = (take(&mut self.dropped), take(&mut self.tallies));
        Notes {
            dropped,
            tallies,
            signs: take(&mut self.signs),
            fields: take(&mut self.fields),
            empty: take(&mut self.empty),
            warnings: take(&mut self.warnings),
        }
    }
}

/// A page that fails, as `missing_field`, `too_large`, `unreadable` or `too_slow`, has no items and no links to follow.
pub fn parse(page: &Page, rules: &Rules, wants: Wants) -> (Parsed, Option<Failure>) {
    let source = Source::new(*page);
    let mut parsed = Parsed { title: source.document.title(), ..Parsed::default() };
    let unmet = apply(&source, rules, wants, &mut parsed);
    let mut failure = source.shortfall().or(unmet);
    if source.effort.is_spent() {
        let time = humantime::format_duration(page.limits.time);
        let detail = format!(
            "the rules need more work on this page than --page-timeout {time} allows; simplify their selectors, or raise it"
        );
        (failure, parsed.fields, parsed.empty) = (Some(Failure::new(Reason::TooSlow, detail)), Vec::new(), Vec::new());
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

    if wants.body {
        parsed.body = source.document.into_text();
    }
    (parsed, failure)
}

fn apply(source: &Source, rules: &Rules, wants: Wants, parsed: &mut Parsed) -> Option<Failure> {
    let values = Arena::with_capacity(0);
    let finder = Finder::new(source, &values);
    let mut fields = Fields::new(&finder, wants.explained);
    extract::run(&mut fields, rules, parsed);
    if fields.failure().is_none() {
        (parsed.follow, parsed.dropped) = follow::choose(&mut fields, rules, wants.explained);
        if let Err(failure) = parts::add(source, wants, &mut fields.budget, parsed) {
            fields.fail(failure);
        }
    }
    parsed.warnings.extend(fields.warnings.drain(..).map(|(_, warning)| warning));
    parsed.empty = fields.explanations.take().unwrap_or_default();
    fields.failure()
}
