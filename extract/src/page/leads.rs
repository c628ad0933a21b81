//! Where one follow rule leads from a page: the links that it selects or builds, and what each carries.

use std::collections::HashSet;
use std::rc::Rc;

use indexmap::IndexMap;
use leveret_common::record::{Failure, Item, Reason};
use leveret_common::task::MAX_TASK_BYTES;
use leveret_markup::text::collapse;
use leveret_markup::{Hit, Kind, Node, Place};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::fields::Fields;
use super::finder::{Match, Scope};
use super::links::{Anchor, is_nofollow};
use super::{Page, Repeat, paging};
use crate::rules::{FollowRule, Leads};

/// The rest is for the task's URL, its request and its stamp.
const MAX_META_BYTES: usize = MAX_TASK_BYTES / 2;

const LEAD_BYTES: usize = 256;

pub(super) struct Lead {
    pub anchor: Anchor,
    /// Where the page has it, if in its markup.
    pub place: Option<Place>,
    pub extras: Extras,
}

/// What a link's task has besides its URL.
#[derive(Clone, Default)]
pub(super) struct Extras {
    /// `None` leaves it the page's own.
    pub meta: Option<Rc<RawValue>>,
    pub repeat: Repeat,
}

fn lead(href: String, node: Option<Node>) -> Lead {
    let nofollow = node.and_then(|node| node.attribute("rel")).is_some_and(is_nofollow);
    Lead { anchor: Anchor { href, nofollow }, place: node.map(|node| node.place), extras: Extras::default() }
}

pub(super) fn of<'s>(rule: &'s FollowRule, fields: &mut Fields<'s, '_>) -> Vec<Lead> {
    let (finder, page) = (fields.finder, &fields.finder.source.page);
    let (mut all, mut searched) = (Vec::new(), HashSet::new());
    for scope in finder.scopes(rule.each.as_ref(), Scope::Page) {
        let mut leads = Vec::new();
        // Returns whether it wants more.
        let mut add = |found: Match<'s>| match (&rule.leads, value_of(&found, &rule.leads)) {
            (Leads::Straight, _) => {
                add_links(found, &mut searched, &mut leads);
                finder.source.effort.spend(8)
            }
            (_, None) => true,
            // It would lead out of the template's path.
            (Leads::Template(_), Some(value)) if value == "." || value == ".." => true,
            (Leads::Template(template), Some(value)) => {
                let href = paging::filled(template, &value);
                let has_room = finder.source.effort.spend(href.len());
                leads.push(lead(href, None));
                has_room
            }
            (leads_to, Some(value)) => {
                let again = paging::again(page, leads_to, value);
                leads.extend(
                    again.map(|(url, repeat)| Lead { extras: Extras { meta: None, repeat }, ..lead(url.into(), None) }),
                );
                false
            }
        };
        match (&rule.select, scope, &rule.leads) {
            (.., Leads::Header(relation)) => {
                let extras = Extras { meta: None, repeat: Repeat::Headers };
                let named = paging::linked(page.link_header.unwrap_or_default(), relation);
                leads.extend(
                    named.into_iter().map(|href| Lead { extras: extras.clone(), ..lead(href.to_owned(), None) }),
                );
            }
            (Some(select), ..) => finder.find(select, scope, false, &mut add),
            (None, Scope::Element(node), _) => _ = add(Match::Markup(Hit::Element(node))),
            (None, Scope::Json(value), _) => _ = add(Match::Json(value)),
            (None, Scope::Page, _) => match finder.source.tree().filter(|tree| !tree.is_xml()) {
                Some(tree) => _ = add(Match::Markup(Hit::Element(tree.root()))),
                None => leads.extend(finder.source.anchors().list.iter().map(|anchor| lead(anchor.href.clone(), None))),
            },
        }
        if !leads.is_empty() && !rule.carry.is_empty() {
            let meta = fields.items(&rule.carry, &[scope], &mut []).pop().and_then(|carried| joined(page, &carried));
            let size = meta.as_ref().map_or(0, |meta| meta.get().len());
            if size > MAX_META_BYTES {
                let detail =
                    format!("`carry` makes a link's meta larger than {} KiB; carry less", MAX_META_BYTES / 1024);
                fields.fail(Failure::new(Reason::TooLarge, detail));
            }
            fields.budget.spend(size * leads.len().min(page.limits.links));
            leads.iter_mut().for_each(|lead| lead.extras.meta = meta.clone());
        }
        // Each row can select the links of the whole page.
        if rule.each.is_some()
            && leads.iter().any(|lead| fields.budget.spend(LEAD_BYTES + lead.anchor.href.len()).is_none())
        {
            break;
        }
        all.append(&mut leads);
    }
    if all.is_empty() {
        fields.explain(&format!("[[follow]] {}", rule.position + 1), || "it finds no link on this page".to_owned());
    }
    all
}

/// An id or a cursor. For a page number it only says that there is something.
fn value_of(found: &Match, leads: &Leads) -> Option<Value> {
    let text = |text: &str| Some(collapse(text)).filter(|text| !text.is_empty()).map(Value::from);
    match (found, leads) {
        (_, Leads::Straight) => None,
        (Match::Markup(Hit::Element(_)), Leads::Count { .. }) => Some(true.into()),
        (Match::Markup(Hit::Element(node)), _) => node.attribute("value").map_or_else(|| text(&node.text()), text),
        (Match::Markup(Hit::Text(_, own)), _) => text(own),
        (Match::Markup(Hit::Value(value)) | &Match::Json(value), _) => match value {
            Value::Null | Value::Bool(false) => None,
            Value::String(text) if text.is_empty() => None,
            Value::Number(_) if value == 0 && !matches!(leads, Leads::Template(_)) => None,
            Value::Object(object) if object.is_empty() => None,
            Value::String(_) | Value::Number(_) => Some(value.clone()),
            _ => matches!(leads, Leads::Count { .. }).then_some(true.into()),
        },
    }
}

/// A link, or the links inside an element.
fn add_links(found: Match, searched: &mut HashSet<Place>, leads: &mut Vec<Lead>) {
    let link = |node: Node| Some(lead(node.attribute("href")?.to_owned(), Some(node)));
    match found {
        Match::Json(value) => leads.extend(value.as_str().map(|href| lead(href.to_owned(), None))),
        Match::Markup(Hit::Value(_)) => {}
        Match::Markup(Hit::Text(node, href)) => {
            let owner = node.parent().filter(|_| node.kind() == Kind::Attribute);
            leads.push(lead(collapse(&href), owner.or(Some(node))));
        }
        Match::Markup(Hit::Element(node)) if searched.contains(&node.place) => {}
        Match::Markup(Hit::Element(node)) if node.attribute("href").is_some() => leads.extend(link(node)),
        // As in RSS and in sitemaps.
        Match::Markup(Hit::Element(node)) if node.is_in_xml() && node.descendants().len() == 1 => {
            leads.push(lead(collapse(node.string()), Some(node)));
        }
        Match::Markup(Hit::Element(node)) => {
            searched.extend(node.descendants().map(|inner| inner.place));
            leads.extend(node.descendants().filter(|inner| inner.is("a") || inner.is("area")).filter_map(link));
        }
    }
}

/// The page's `meta`, untouched but for the carried keys.
fn joined(page: &Page, carried: &Item) -> Option<Rc<RawValue>> {
    let own = page.meta.and_then(|meta| serde_json::from_str(meta.get()).ok());
    let mut meta: IndexMap<String, Box<RawValue>> = own.unwrap_or_default();
    meta.extend(carried.iter().filter_map(|(key, value)| Some((key.clone(), to_raw_value(value).ok()?))));
    to_raw_value(&meta).ok().map(Rc::from)
}
