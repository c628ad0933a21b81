//! Chooses the links of a page that the crawl follows.

use std::collections::HashSet;
use std::hash::BuildHasher;

use dom_query::{NodeId, NodeRef};
use indexmap::IndexMap;
use indexmap::map::Entry;
use leveret_common::task::host_of;
use url::Url;

use super::links::{forbids_following, is_nofollow};
use super::select::{Hit, select};
use super::source::Source;
use super::{Link, text};
use crate::rules::{FollowRule, Query, Rules};

/// A URL that grows with each page is a trap long before it reaches a server's limit.
const MAX_LINK_BYTES: usize = 2048;
const MAX_LINKS_A_PAGE: usize = 10_000;
/// Short relative links can resolve to far more text than the page has.
const MAX_LISTED_BYTES: usize = 16 * 1024 * 1024;
/// How often path segments may come round in a row. A relative link on a page that every path serves makes
/// `/a/b/a/b/…`, but `/1/1/1/` is a real date.
const MAX_REPEATS: usize = 3;
/// How often one segment may occur in a path, which bounds a trap that mixes several links.
const MAX_OCCURRENCES: usize = 5;

/// Every HTTP link of the page, once each, whatever the rules say.
pub(super) fn all(source: &Source) -> Vec<String> {
    let mut seen = HashSet::new();
    let urls = source.anchors().list.iter().filter_map(|anchor| web_url(source, &anchor.href));
    let mut bytes = 0;
    let fits = |url: &String| {
        bytes += url.len();
        bytes <= MAX_LISTED_BYTES
    };
    urls.map(String::from).filter(|url| seen.insert(url.clone())).take_while(fits).collect()
}

/// The links to follow, and how many more the trap bounds dropped.
pub(super) fn choose(source: &Source, rules: &Rules) -> (Vec<Link>, usize) {
    let page = source.page;
    let applies = |rule: &&FollowRule| rule.on.as_ref().is_none_or(|label| label == page.label);
    let active: Vec<&FollowRule> = rules.follow.iter().filter(applies).collect();
    if active.is_empty()
        || !rules.covers(host_of(page.url), page.scope)
        || page.robots_tag.is_some_and(forbids_following)
        || source.anchors().nofollow
    {
        return (Vec::new(), 0);
    }
    let links = IndexMap::with_capacity(source.anchors().list.len().min(MAX_LINKS_A_PAGE));
    let mut chosen = Chosen { source, links, trapped: HashSet::new() };
    if active.iter().all(|rule| rule.select.is_none()) {
        for anchor in source.anchors().list.iter().filter(|anchor| !anchor.nofollow) {
            chosen.offer(&anchor.href, active.iter().copied());
        }
    } else {
        let mut found = Vec::new();
        for rule in active {
            found.extend(references(source, rule).into_iter().map(|(place, reference)| (place, reference, rule)));
        }
        found.sort_by_key(|(place, ..)| *place);
        for (_, reference, rule) in found {
            chosen.offer(&reference, [rule].into_iter());
        }
    }
    let link = |(url, rule): (Url, &FollowRule)| Link { url, priority: rule.priority, label: rule.label.clone() };
    (chosen.links.into_iter().map(link).collect(), chosen.trapped.len())
}

struct Chosen<'s, 'a> {
    source: &'s Source<'a>,
    links: IndexMap<Url, &'s FollowRule>,
    /// Hashes, because these URLs can be many and long, and are only counted.
    trapped: HashSet<u64>,
}

impl<'s> Chosen<'s, '_> {
    fn offer(&mut self, reference: &str, rules: impl Iterator<Item = &'s FollowRule>) {
        let Some(url) = web_url(self.source, reference) else { return };
        let takers = rules.filter(|rule| rule.takes(&url, self.source.page.scope));
        let Some(rule) = takers.max_by_key(|rule| rule.rank()) else { return };
        let is_full = self.links.len() == MAX_LINKS_A_PAGE;
        match self.links.entry(url) {
            Entry::Occupied(mut link) if rule.rank() > link.get().rank() => *link.get_mut() = rule,
            Entry::Occupied(_) => {}
            Entry::Vacant(link) if is_full || is_trap(link.key()) => {
                self.trapped.insert(self.trapped.hasher().hash_one(link.key()));
            }
            Entry::Vacant(link) => _ = link.insert(rule),
        }
    }
}

/// What one rule selects, each with its place in the document.
fn references(source: &Source, rule: &FollowRule) -> Vec<(Option<NodeId>, String)> {
    let css = match &rule.select {
        Some(Query::Json(path)) => {
            let values = source.json().map(|json| path.members(json)).unwrap_or_default();
            return values.iter().filter_map(|value| Some((None, value.as_str()?.to_owned()))).collect();
        }
        Some(Query::Css(css)) => Some(css),
        None => None,
    };
    let Some(root) = source.dom() else { return Vec::new() };
    let hits: Vec<Hit> = css.map_or_else(|| vec![Hit::Element(root)], |css| select(css, root).collect());
    let (mut found, mut searched) = (Vec::new(), HashSet::new());
    let mut add = |node: NodeRef, reference: String| {
        if !node.attr("rel").is_some_and(|rel| is_nofollow(&rel)) {
            found.push((Some(node.id), reference));
        }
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
    Some(url)
}

fn is_trap(url: &Url) -> bool {
    if url.as_str().len() > MAX_LINK_BYTES {
        return true;
    }
    if url.path().bytes().filter(|byte| *byte == b'/').count() <= MAX_REPEATS {
        return false;
    }
    let mut segments: Vec<&str> = url.path().split('/').skip(1).collect();
    // Numbers and single letters repeat in honest paths: `/0/0/0/0.png`, or folders named after a hash.
    let is_word = |segment: &&str| segment.len() > 1 && !segment.bytes().all(|byte| byte.is_ascii_digit());
    let is_long = segments.len() > 4 * MAX_OCCURRENCES;
    let cycles = (1..=MAX_OCCURRENCES).any(|period| {
        segments
            .windows(period * (MAX_REPEATS + 1))
            .any(|run| run[period..] == run[..run.len() - period] && (period > 1 || is_word(&run[0])))
    });
    segments.retain(|segment| is_long || is_word(segment));
    segments.sort_unstable();
    cycles || segments.chunk_by(|a, b| a == b).any(|same| same.len() > MAX_OCCURRENCES)
}
