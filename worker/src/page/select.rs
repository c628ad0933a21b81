//! Runs a CSS selector, with Scrapy's meaning of `::text` and `::attr()`.

use std::collections::HashSet;

use dom_query::NodeRef;
use selectors::context::SelectorCaches;

use super::deadline::Deadline;
use super::text::{Piece, pieces};
use super::timed::Timed;
use crate::rules::{Css, Take};

pub(super) enum Hit<'d> {
    Element(NodeRef<'d>),
    /// A text node or an attribute, and the node that it belongs to.
    Value(NodeRef<'d>, String),
}

/// What `css` picks in `root`, which can itself match, in document order. It ends early at the deadline.
pub(super) fn select<'d>(css: &'d Css, root: NodeRef<'d>, deadline: &'d Deadline) -> impl Iterator<Item = Hit<'d>> {
    let mut caches = SelectorCaches::default();
    let descendants = root.tree.descendant_ids_of_it(&root.id).map(move |id| NodeRef::new(id, root.tree));
    let nodes = std::iter::once(root).chain(descendants).take_while(|_| deadline.allows_step());
    let elements = nodes.filter(move |node| {
        node.is_element() && css.matcher.match_element_with_caches(&Timed(*node, deadline), &mut caches)
    });
    // What is done with a match can take as long as the page is.
    let elements = elements.take_while(|_| deadline.allows());
    // Matches can nest, and what lies in both is still given once.
    let mut seen = HashSet::new();
    elements.flat_map(move |element| {
        let text = |node: NodeRef<'d>| Hit::Value(node, node.text().to_string());
        let attribute = |node: NodeRef<'d>, name: &str| Some(Hit::Value(node, node.attr(name)?.to_string()));
        let mut hits = Vec::new();
        for take in css.takes(|matcher| matcher.match_element(&Timed(element, deadline))) {
            match take {
                Take::Element => hits.push(Hit::Element(element)),
                Take::OwnText => hits.extend(element.children_it(false).filter(NodeRef::is_text).map(text)),
                Take::Attribute(name) => hits.extend(attribute(element, name)),
                Take::InnerText | Take::InnerAttribute(_) if !seen.insert(element.id) => {}
                Take::InnerText => {
                    seen.extend(element.descendants_it().map(|node| node.id));
                    hits.extend(pieces(element).filter_map(|piece| match piece {
                        Piece::Text(node) => Some(text(node)),
                        Piece::Gap => None,
                    }));
                }
                Take::InnerAttribute(name) => {
                    seen.extend(element.descendants_it().map(|node| node.id));
                    let nodes = std::iter::once(element).chain(element.descendants_it());
                    hits.extend(nodes.filter_map(|node| attribute(node, name)));
                }
            }
        }
        hits
    })
}
