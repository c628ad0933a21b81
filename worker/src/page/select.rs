//! Runs a CSS selector, with Scrapy's meaning of `::text` and `::attr()`.

use std::collections::HashSet;

use dom_query::{NodeRef, Selection};

use super::text::{Piece, pieces};
use crate::rules::{Css, Take};

pub(super) enum Hit<'d> {
    Element(NodeRef<'d>),
    /// A text node or an attribute, and the node that it belongs to.
    Value(NodeRef<'d>, String),
}

/// What `css` picks in `root`, which can itself match, in document order.
pub(super) fn select<'d>(css: &'d Css, root: NodeRef<'d>) -> impl Iterator<Item = Hit<'d>> {
    let itself = (root.is_element() && root.is_match(&css.matcher)).then_some(root);
    let elements = itself.into_iter().chain(Selection::from(root).select_matcher_iter(&css.matcher));
    // Matches can nest, and what lies in both is still given once.
    let mut seen = HashSet::new();
    elements.flat_map(move |element| {
        let text = |node: NodeRef<'d>| Hit::Value(node, node.text().to_string());
        let attribute = |node: NodeRef<'d>, name: &str| Some(Hit::Value(node, node.attr(name)?.to_string()));
        let mut hits = Vec::new();
        for take in css.takes(element) {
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
