//! The links of an RSS or Atom feed.

use leveret_markup::{Node, Tree};

use super::links::{Anchor, Anchors};

fn local<'t>(node: Node<'t>) -> &'t str {
    node.name().rsplit(':').next().unwrap_or_default()
}

/// Each entry's page, and the feed's next page.
pub(super) fn anchors(tree: &Tree) -> Anchors {
    let Some(feed) = tree.root().children().find(|node| matches!(local(*node), "rss" | "feed" | "RDF")) else {
        return Anchors::default();
    };
    let link = |node: Node| {
        let is_in_entry = node.parent().is_some_and(|parent| matches!(local(parent), "item" | "entry"));
        let href = match (local(node), node.attribute("rel")) {
            ("link", Some("next")) => node.attribute("href")?,
            ("link", None | Some("alternate")) if is_in_entry => node.attribute("href").unwrap_or(node.string()),
            ("guid", _) if is_in_entry && is_permalink(node) => node.string(),
            _ => return None,
        };
        Some(href.trim()).filter(|href| !href.is_empty()).map(|href| Anchor { href: href.to_owned(), nofollow: false })
    };
    let base = feed.attribute("xml:base").map(str::to_owned);
    Anchors { base, nofollow: false, list: feed.descendants().filter_map(link).collect() }
}

/// It stands in for a link that the item lacks.
fn is_permalink(guid: Node) -> bool {
    const FIRST_FEW: usize = 100;
    let mut siblings = guid.parent().into_iter().flat_map(Node::children).take(FIRST_FEW);
    guid.attribute("isPermaLink") != Some("false")
        && guid.string().trim().starts_with("http")
        && !siblings.any(|other| other.is("link"))
}
