//! Turns markup into the text that a reader sees.

use dom_query::{NodeData, NodeRef};

use super::tags::Tags;

/// Elements that part the words on either side of them.
pub(super) const BLOCKS: [&str; 43] = [
    "div",
    "p",
    "li",
    "td",
    "tr",
    "th",
    "br",
    "ul",
    "ol",
    "h1",
    "h2",
    "h3",
    "h4",
    "h5",
    "h6",
    "address",
    "article",
    "aside",
    "blockquote",
    "button",
    "caption",
    "center",
    "dd",
    "details",
    "dl",
    "dt",
    "fieldset",
    "figcaption",
    "figure",
    "footer",
    "form",
    "header",
    "hr",
    "legend",
    "main",
    "nav",
    "option",
    "pre",
    "section",
    "summary",
    "table",
    "tbody",
    "thead",
];
/// A `<title>` that is never closed holds the rest of the page.
const MAX_TITLE_BYTES: usize = 4096;

/// Trims `text` and makes each run of white space one space.
pub(super) fn collapse(text: &str) -> String {
    let mut collapsed = String::with_capacity(text.len());
    for word in text.split_whitespace() {
        if !collapsed.is_empty() {
            collapsed.push(' ');
        }
        collapsed.push_str(word);
    }
    collapsed
}

/// The undecoded content of the page's `<title>`. Nothing after it is read.
pub(super) fn raw_title(html: &[u8]) -> Option<&[u8]> {
    let mut foreign = 0_usize;
    for tag in Tags::new(html) {
        if tag.is_any(&["svg", "math", "template"]) && !tag.self_closing {
            foreign = if tag.closing { foreign.saturating_sub(1) } else { foreign + 1 };
        } else if foreign == 0 && !tag.closing && tag.is("title") {
            return Some(&tag.raw_text[..tag.raw_text.len().min(MAX_TITLE_BYTES)]);
        }
    }
    None
}

/// Whether a page has scripts, and without them shows no more than a word or two.
pub(super) fn is_shell(html: &str) -> bool {
    const FEW_CHARS: usize = 25;
    let is_code = |tag: &super::tags::Tag| {
        tag.is("script") && !tag.closing && !tag.attribute("type").is_some_and(|kind| kind.ends_with(b"json"))
    };
    Tags::new(html.as_bytes()).any(|tag| is_code(&tag)) && visible(html).chars().nth(FEW_CHARS).is_none()
}

/// The text of a whole page, with a line for each block.
pub(super) fn visible(html: &str) -> String {
    let (mut text, mut line) = (String::new(), String::new());
    let mut end_line = |line: &mut String| {
        let words = collapse(line);
        if !words.is_empty() && !text.is_empty() {
            text.push('\n');
        }
        text.push_str(&words);
        line.clear();
    };
    let (mut at, mut hidden) = (0, 0_usize);
    for tag in Tags::new(html.as_bytes()) {
        if hidden == 0 {
            line.push_str(&htmlize::unescape(&html[at..tag.start]));
        }
        at = tag.end;
        if tag.is_any(&["template", "noscript"]) {
            hidden = if tag.closing { hidden.saturating_sub(1) } else { hidden + 1 };
        } else if tag.is_any(&["td", "th"]) {
            line.push(' ');
        } else if tag.is_any(&BLOCKS) {
            end_line(&mut line);
        }
    }
    if hidden == 0 {
        line.push_str(&htmlize::unescape(&html[at..]));
    }
    end_line(&mut line);
    text
}

/// One step of a walk through an element.
pub(super) enum Piece<'a> {
    Text(NodeRef<'a>),
    /// The start or the end of a block.
    Gap,
}

/// The text nodes under `root` in document order, without those of scripts and styles below it.
pub(super) fn pieces(root: NodeRef<'_>) -> impl Iterator<Item = Piece<'_>> {
    // `None` marks the end of a block. A stack on the heap lets the page be as deep as it likes.
    let mut stack: Vec<_> = root.children_it(true).map(Some).collect();
    std::iter::from_fn(move || {
        loop {
            let Some(node) = stack.pop()? else { return Some(Piece::Gap) };
            let Some(element) = node.element_ref() else {
                if node.is_text() {
                    return Some(Piece::Text(node));
                }
                continue;
            };
            let name = &*element.name.local;
            if BLOCKS.contains(&name) {
                stack.push(None);
                stack.extend(node.children_it(true).map(Some));
                return Some(Piece::Gap);
            } else if !matches!(name, "script" | "style") {
                stack.extend(node.children_it(true).map(Some));
            }
        }
    })
}

/// All the text of an element, with its white space as it stands.
pub(super) fn of_element(element: NodeRef) -> String {
    let mut text = String::new();
    for piece in pieces(element) {
        match piece {
            Piece::Gap => text.push(' '),
            Piece::Text(node) => node.query_or((), |node| {
                if let NodeData::Text { contents } = &node.data {
                    text.push_str(contents);
                }
            }),
        }
    }
    text
}
