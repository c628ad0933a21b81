//! Writes a part of a tree as markup again.

use crate::node::{Edge, Node};
use crate::tree::Kind;

fn is_void(element: Node) -> bool {
    !element.data().is_foreign
        && matches!(
            element.name(),
            "area"
                | "base"
                | "basefont"
                | "bgsound"
                | "br"
                | "col"
                | "embed"
                | "frame"
                | "hr"
                | "img"
                | "input"
                | "keygen"
                | "link"
                | "meta"
                | "param"
                | "source"
                | "track"
                | "wbr"
        )
}

fn holds_raw_text(element: Node) -> bool {
    !element.data().is_foreign
        && matches!(element.name(), "style" | "script" | "xmp" | "iframe" | "noembed" | "noframes" | "plaintext")
}

fn escape(text: &str, node: Node, to: &mut String) {
    for c in text.chars() {
        match c {
            '&' => to.push_str("&amp;"),
            '<' => to.push_str("&lt;"),
            '>' => to.push_str("&gt;"),
            '"' if node.kind() == Kind::Element => to.push_str("&quot;"),
            '\u{a0}' if !node.tree.is_xml => to.push_str("&nbsp;"),
            _ => to.push(c),
        }
    }
}

fn write(edge: &Edge, most_attributes: usize, to: &mut String) {
    match *edge {
        Edge::Open(node) => match node.kind() {
            Kind::Element => {
                to.extend(["<", node.name()]);
                for (name, value) in node.attributes().take(most_attributes) {
                    to.extend([" ", name, "=\""]);
                    escape(value, node, to);
                    to.push('"');
                }
                to.push('>');
            }
            Kind::Text if node.parent().is_some_and(holds_raw_text) => to.push_str(node.string()),
            Kind::Text | Kind::Attribute => escape(node.string(), node, to),
            Kind::Comment => to.extend(["<!--", node.string(), "-->"]),
            Kind::Instruction => to.extend(["<?", node.name(), " ", node.string(), "?>"]),
            Kind::Document => {}
        },
        Edge::Close(node) if node.kind() == Kind::Element && !is_void(node) => to.extend(["</", node.name(), ">"]),
        Edge::Close(_) => {}
    }
}

impl<'t> Node<'t> {
    /// With its own tags. It stops soon after `most_bytes`, since the parser can repeat a long tag without end.
    pub fn markup(self, most_bytes: usize) -> String {
        let edges = |node: Self| std::iter::once(Edge::Open(node)).chain(node.walk()).chain([Edge::Close(node)]);
        let (mut markup, mut documents) = (String::new(), vec![edges(self)]);
        while let Some(document) = documents.last_mut().filter(|_| markup.len() <= most_bytes) {
            let Some(edge) = document.next() else {
                documents.pop();
                continue;
            };
            write(&edge, usize::MAX, &mut markup);
            let templates = &self.tree.templates;
            if let Edge::Open(node) = edge
                && let Ok(index) = templates.binary_search_by_key(&node.place, |(element, _)| (*element).into())
            {
                documents.push(edges(self.tree.node(templates[index].1)));
            }
        }
        markup
    }
}

/// A page as markup that is cheap for any parser: without code and drawings, and within these bounds. Elements that
/// lie deeper give only their text. The second value says whether the end of the page was left out.
pub fn outline(root: Node, most_depth: usize, most_elements: usize, most_bytes: usize) -> (String, bool) {
    const ATTRIBUTES: usize = 32;
    let (mut markup, mut walk, mut depth, mut elements) = (String::from("<!doctype html>"), root.walk(), 0, 0);
    while let Some(edge) = walk.next() {
        match edge {
            _ if elements > most_elements || markup.len() > most_bytes => return (markup, true),
            Edge::Open(node) if node.kind() == Kind::Element => {
                let is_data = node.attribute("type").is_some_and(|kind| kind.contains("ld+json"));
                if holds_raw_text(node) && !is_data || node.is("svg") {
                    walk.pass_over();
                    continue;
                }
                depth += 1;
                if depth <= most_depth {
                    elements += 1;
                    write(&edge, ATTRIBUTES, &mut markup);
                }
            }
            Edge::Open(node) if node.kind() == Kind::Text => write(&edge, 0, &mut markup),
            Edge::Open(_) => {}
            Edge::Close(_) => {
                if depth <= most_depth {
                    write(&edge, 0, &mut markup)
                } else {
                    markup.push(' ')
                }
                depth -= 1;
            }
        }
    }
    (markup, false)
}
