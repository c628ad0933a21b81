//! Chooses the links of a page that the crawl follows.

use std::collections::HashSet;
use std::hash::BuildHasher;

use dom_query::{NodeId, NodeRef};
use indexmap::IndexMap;
use leveret_common::task::{MAX_URL_BYTES, host_of};
use url::Url;

use super::links::{Anchor, is_nofollow};
use super::select::{Hit, select};
use super::source::Source;
use super::trap::is_trap;
use super::{Link, Page, text};
use crate::rules::{FollowRule, Query, Rules};

/// Why a link is not followed, from the first hurdle to the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cause {
    Scope,
    Rule,
    Nofollow,
    Depth,
    Trap,
    Limit,
}

impl Cause {
    pub(crate) fn name(self) -> &'static str {
        &self.tally()["link:".len()..]
    }

    pub(crate) fn tally(self) -> &'static str {
        ["link:scope", "link:rule", "link:nofollow", "link:depth", "link:trap", "link:limit"][self as usize]
    }
}

/// A link that is not followed. Its URL is kept only on request, since these can be many and long.
pub(crate) type Dropped = (Cause, Option<Box<str>>);

/// Every HTTP link of the page, once each, whatever the rules say; and how many more there was no room for.
pub(super) fn all(source: &Source) -> (Vec<String>, u64) {
    let (mut seen, mut listed, mut bytes, mut left_out) = (HashSet::new(), Vec::new(), 0, 0);
    for url in source.anchors().list.iter().filter_map(|anchor| web_url(source, &anchor.href)) {
        if seen.insert(seen.hasher().hash_one(&url)) {
            bytes += url.as_str().len();
            if bytes <= source.page.limits.listed_bytes() { listed.push(url.into()) } else { left_out += 1 }
        }
    }
    (listed, left_out)
}

/// The links to follow, and the others.
pub(super) fn choose(source: &Source, rules: &Rules, keeps_dropped: bool) -> (Vec<Link>, Vec<Dropped>) {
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
    if active.iter().all(|rule| rule.select.is_none()) {
        for anchor in &anchors.list {
            chosen.offer(anchor, &active, true);
        }
    } else {
        let mut found = Vec::new();
        for rule in &active {
            found.extend(references(source, rule).into_iter().map(|(place, anchor)| (place, anchor, *rule)));
        }
        found.sort_by_key(|(place, ..)| *place);
        for (_, anchor, rule) in found {
            chosen.offer(&anchor, &[rule], true);
        }
        for anchor in &anchors.list {
            chosen.offer(anchor, &active, false);
        }
    }
    chosen.finish()
}

struct Chosen<'s, 'a> {
    source: &'s Source<'a>,
    keeps_dropped: bool,
    /// The page is part of the crawl, and not just somewhere that a redirect led.
    is_covered: bool,
    nofollow: bool,
    links: IndexMap<Url, &'s FollowRule>,
    /// By the hash of the URL.
    dropped: IndexMap<u64, Dropped>,
}

impl<'s> Chosen<'s, '_> {
    fn offer(&mut self, anchor: &Anchor, rules: &[&'s FollowRule], is_selected: bool) {
        let Some(url) = web_url(self.source, &anchor.href) else { return };
        match self.taker(&url, anchor, rules, is_selected) {
            Ok(rule) => {
                let best = self.links.entry(url).or_insert(rule);
                *best = std::cmp::max_by_key(*best, rule, |rule| rule.rank());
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
        let link = |(url, rule): (Url, &FollowRule)| Link { url, priority: rule.priority, label: rule.label.clone() };
        (self.links.into_iter().map(link).collect(), self.dropped.into_values().collect())
    }
}

/// What one rule selects, each with its place in the document.
fn references(source: &Source, rule: &FollowRule) -> Vec<(Option<NodeId>, Anchor)> {
    let css = match &rule.select {
        Some(Query::Json(path)) => {
            let values = source.json().map(|json| path.members(json)).unwrap_or_default();
            let anchor = |href: &str| (None, Anchor { href: href.to_owned(), nofollow: false });
            return values.iter().filter_map(|value| value.as_str().map(anchor)).collect();
        }
        Some(Query::Css(css)) => Some(css),
        None => None,
    };
    let Some(root) = source.dom() else { return Vec::new() };
    let hits: Vec<Hit> =
        css.map_or_else(|| vec![Hit::Element(root)], |css| select(css, root, &source.deadline).collect());
    let (mut found, mut searched) = (Vec::new(), HashSet::new());
    let mut add = |node: NodeRef, href: String| {
        found.push((Some(node.id), Anchor { href, nofollow: node.attr("rel").is_some_and(|rel| is_nofollow(&rel)) }));
    };
    for hit in hits {
        match hit {
            Hit::Value(node, value) => add(node, text::collapse(&value)),
            Hit::Element(node) if searched.contains(&node.id) => {}
            Hit::Element(node) => match node.attr("href") {
                Some(href) => add(node, href.to_string()),
                None => {
                    for inner in node.descendants_it() {
                        searched.insert(inner.id);
                        if let Some(href) = inner.attr("href").filter(|_| inner.has_name("a") || inner.has_name("area"))
                        {
                            add(inner, href.to_string());
                        }
                    }
                }
            },
        }
    }
    found
}

fn web_url(source: &Source, reference: &str) -> Option<Url> {
    let mut url = source.resolve(reference).filter(|url| matches!(url.scheme(), "http" | "https"))?;
    url.set_fragment(None);
    // A name with no password is a mistyped mail address.
    if url.password().is_none() && !url.username().is_empty() {
        url.set_username("").ok()?;
    }
    Some(url)
}
