//! The links of an RSS or Atom feed.

use leveret_markup::{Node, Tree};
use url::Url;

use super::links::{Anchor, Anchors, MAX_BASE_BYTES};

/// So many attributes or neighbours of a link are looked at.
const FIRST_FEW: usize = 100;

fn local<'t>(node: Node<'t>) -> &'t str {
    node.name().rsplit(':').next().unwrap_or_default()
}

/// Each entry's page, and the feed's next page.
pub(super) fn anchors(tree: &Tree, page: &Url) -> Anchors {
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
        let href = Some(href.trim()).filter(|href| !href.is_empty())?;
        // The feed's own base is the page's. An entry's, or a link's, goes on from that.
        let bases = [node.parent().filter(|parent| parent.place != feed.place), Some(node)].map(|node| base_of(node?));
        let joined = || {
            bases
                .iter()
                .flatten()
                .chain([&href])
                .try_fold(page.join(base_of(feed).unwrap_or_default()).ok()?, |url, next| url.join(next).ok())
        };
        Some(Anchor { href: if bases == [None; 2] { href.to_owned() } else { joined()?.into() }, nofollow: false })
    };
    let leaves = feed.descendants().filter(|node| node.descendants().len() <= 1);
    Anchors { base: base_of(feed).map(str::to_owned), nofollow: false, list: leaves.filter_map(link).collect() }
}

fn base_of(node: Node<'_>) -> Option<&str> {
    node.attributes()
        .take(FIRST_FEW)
        .find(|(name, base)| *name == "xml:base" && base.len() <= MAX_BASE_BYTES)
        .map(|(_, base)| base)
}

/// It stands in for a link that the item lacks.
fn is_permalink(guid: Node) -> bool {
    let mut siblings = guid.parent().into_iter().flat_map(Node::children).take(FIRST_FEW);
    guid.attribute("isPermaLink") != Some("false")
        && guid.string().trim().starts_with("http")
        && !siblings.any(|other| other.is("link"))
}
