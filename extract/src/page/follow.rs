//! Chooses the links of a page that the crawl follows.

use std::collections::HashSet;
use std::hash::BuildHasher;

use indexmap::IndexMap;
use leveret_common::record::{Failure, Reason};
use leveret_common::task::{MAX_URL_BYTES, host_of, route_of};
use url::Url;

use super::fields::Fields;
use super::leads::{self, Extras};
use super::links::Anchor;
use super::source::Source;
use super::trap::is_trap;
use super::{Link, Page, Repeat};
use crate::rules::{FollowRule, Rules};

/// Why a link is not followed, from the first hurdle to the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Scope,
    Rule,
    Nofollow,
    Depth,
    Trap,
    Limit,
}

impl Cause {
    pub fn name(self) -> &'static str {
        &self.tally()["link:".len()..]
    }

    pub fn tally(self) -> &'static str {
        ["link:scope", "link:rule", "link:nofollow", "link:depth", "link:trap", "link:limit"][self as usize]
    }
}

/// A link that is not followed. Its URL is kept only on request, since these can be many and long.
pub type Dropped = (Cause, Option<Box<str>>);

/// Every HTTP link of the page, once each, whatever the rules say.
pub(super) fn all(source: &Source) -> Result<Vec<String>, Failure> {
    let (mut seen, mut listed, mut bytes, most) = (HashSet::new(), Vec::new(), 0, source.page.limits.listed_bytes());
    for url in source.anchors().list.iter().filter_map(|anchor| web_url(source, &anchor.href)) {
        if seen.insert(seen.hasher().hash_one(&url)) {
            bytes += url.as_str().len();
            listed.push(url.into());
        }
        if bytes > most {
            let detail = format!("its links take over {} MiB; raise --memory-budget", most >> 20);
            return Err(Failure::new(Reason::TooLarge, detail));
        }
    }
    Ok(listed)
}

/// The links to follow, and the others.
pub(super) fn choose<'s>(
    fields: &mut Fields<'s, '_>,
    rules: &'s Rules,
    keeps_dropped: bool,
) -> (Vec<Link>, Vec<Dropped>) {
    let source = fields.finder.source;
    let page = source.page;
    let applies = |rule: &&FollowRule| rule.on.as_ref().is_none_or(|label| label == page.label);
    let active: Vec<&FollowRule> = rules.follow.iter().filter(applies).collect();
    if active.is_empty() {
        return Default::default();
    }
    let anchors = source.anchors();
    let mut chosen = Chosen {
        source,
        keeps_dropped,
        is_covered: rules.covers(host_of(page.url), page.scope),
        nofollow: source.forbids_following(),
        links: IndexMap::with_capacity(anchors.list.len().min(page.limits.links)),
        dropped: IndexMap::new(),
    };
    let are_plain = active.iter().all(|rule| rule.takes_any_link());
    if !are_plain {
        let mut found = Vec::new();
        for rule in &active {
            found.extend(leads::of(rule, fields).into_iter().map(|lead| (lead, *rule)));
        }
        found.sort_by_key(|(lead, _)| lead.place);
        for (lead, rule) in found {
            chosen.offer(&lead.anchor, lead.extras, &[rule], true);
        }
    }
    for anchor in &anchors.list {
        chosen.offer(anchor, Extras::default(), &active, are_plain);
    }
    chosen.finish()
}

struct Chosen<'s, 'a> {
    source: &'s Source<'a>,
    keeps_dropped: bool,
    /// The page is part of the crawl, and not just somewhere that a redirect led.
    is_covered: bool,
    nofollow: bool,
    links: IndexMap<Url, (&'s FollowRule, Extras)>,
    /// By the hash of the URL.
    dropped: IndexMap<u64, Dropped>,
}

impl<'s> Chosen<'s, '_> {
    fn offer(&mut self, anchor: &Anchor, extras: Extras, rules: &[&'s FollowRule], is_selected: bool) {
        let Some(url) = web_url(self.source, &anchor.href) else { return };
        match self.taker(&url, anchor, rules, is_selected) {
            Ok(rule) => {
                let (best, kept) = self.links.entry(url).or_insert_with(|| (rule, extras.clone()));
                // What one rule carries is not lost to another that carries nothing.
                if rule.rank() > best.rank() {
                    (*best, *kept) = (rule, Extras { meta: extras.meta.or(kept.meta.take()), ..extras });
                } else if kept.meta.is_none() {
                    kept.meta = extras.meta;
                }
            }
            Err(cause) => {
                let entry = self.dropped.entry(self.dropped.hasher().hash_one(&url));
                let (furthest, _) = entry.or_insert_with(|| (cause, self.keeps_dropped.then(|| url.as_str().into())));
                *furthest = cause.max(*furthest);
            }
        }
    }

    fn taker(
        &self,
        url: &Url,
        anchor: &Anchor,
        rules: &[&'s FollowRule],
        is_selected: bool,
    ) -> Result<&'s FollowRule, Cause> {
        let Page { scope, limits, follow, .. } = self.source.page;
        let nofollow = (self.nofollow || anchor.nofollow) && !limits.ignores_nofollow;
        let hurdle = |rule: &FollowRule| match () {
            () if !self.is_covered || !rule.has_in_scope(url, scope) => Some(Cause::Scope),
            () if !is_selected || !rule.admits(url) => Some(Cause::Rule),
            () => (nofollow && !rule.ignores_nofollow).then_some(Cause::Nofollow),
        };
        let Some(rule) = rules.iter().filter(|rule| hurdle(rule).is_none()).max_by_key(|rule| rule.rank()) else {
            return Err(rules.iter().filter_map(|rule| hurdle(rule)).max().unwrap_or(Cause::Rule));
        };
        match () {
            () if !follow => Err(Cause::Depth),
            () if !limits.ignores_traps && is_trap(url) => Err(Cause::Trap),
            () if url.as_str().len() > MAX_URL_BYTES => Err(Cause::Trap),
            () if self.links.len() >= limits.links && !self.links.contains_key(url) => Err(Cause::Limit),
            () => Ok(rule),
        }
    }

    fn finish(mut self) -> (Vec<Link>, Vec<Dropped>) {
        // A page may have a link twice, and only one of them marked or selected.
        if !self.dropped.is_empty() {
            let followed: HashSet<u64> = self.links.keys().map(|url| self.dropped.hasher().hash_one(url)).collect();
            self.dropped.retain(|hash, _| !followed.contains(hash));
        }
        let link = |(url, (rule, Extras { meta, repeat })): (Url, (&FollowRule, Extras))| {
            // The next page of a list is of the same kind.
            let unnamed = if repeat == Repeat::Nothing { "" } else { self.source.page.label };
            let label = rule.label.as_deref().unwrap_or(unnamed).to_owned();
            Link {
                url,
                priority: rule.priority,
                label,
                meta: meta.map(|meta| (*meta).to_owned()),
                repeat,
                render: rule.render,
            }
        };
        (self.links.into_iter().map(link).collect(), self.dropped.into_values().collect())
    }
}

fn web_url(source: &Source, reference: &str) -> Option<Url> {
    let mut url = source.resolve(reference).filter(|url| matches!(url.scheme(), "http" | "https"))?;
    if !source.page.limits.keeps_routes || route_of(&url).is_none() {
        url.set_fragment(None);
    }
    // A name with no password is a mistyped mail address.
    if url.password().is_none() && !url.username().is_empty() {
        url.set_username("").ok()?;
    }
    Some(url)
}
