//! Turns markup into the text that a reader sees.

use crate::node::{Edge, Node};
use crate::tags::{Tag, Tags};
use crate::tree::Kind;

/// Elements that part the words on either side of them.
#[rustfmt::skip]
pub(crate) fn is_block(name: &str) -> bool {
    matches!(
        name,
        "div" | "p" | "li" | "td" | "tr" | "th" | "br" | "ul" | "ol"
        | "h1" | "h2" | "h3" | "h4" | "h5" | "h6" | "address" | "article" | "aside"
        | "blockquote" | "button" | "caption" | "center" | "dd" | "details" | "dl" | "dt" | "fieldset"
        | "figcaption" | "figure" | "footer" | "form" | "header" | "hr" | "legend" | "main" | "nav"
        | "option" | "pre" | "section" | "summary" | "table" | "tbody" | "thead"
    )
}

/// A `<title>` that is never closed holds the rest of the page.
const MAX_TITLE_BYTES: usize = 4096;

/// Trims `text` and makes each run of white space one space.
pub fn collapse(text: &str) -> String {
    // Such as a URL. The test has no early end, so that it looks at many bytes at once.
    if text.bytes().fold(true, |is_one_word, byte| is_one_word & byte.is_ascii_graphic()) {
        return text.to_owned();
    }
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
pub fn raw_title(html: &[u8]) -> Option<&[u8]> {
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
pub fn is_shell(html: &str) -> bool {
    const FEW_CHARS: usize = 25;
    has_scripts(html) && visible(html).chars().nth(FEW_CHARS).is_none()
}

/// Data, such as JSON-LD, is no script.
pub fn has_scripts(html: &str) -> bool {
    let is_code = |tag: &Tag| {
        tag.is("script") && !tag.closing && !tag.attribute("type").is_some_and(|kind| kind.ends_with(b"json"))
    };
    Tags::new(html.as_bytes()).any(|tag| is_code(&tag))
}

/// Takes the blank lines off the start of preformatted text, and all white space off its end.
pub fn trim_lines(text: &str) -> &str {
    let blank = text.len() - text.trim_start().len();
    text[text[..blank].rfind('\n').map_or(0, |at| at + 1)..].trim_end()
}

/// The text of a whole page, with a line for each block. A `<pre>` keeps its own lines.
pub fn visible(html: &str) -> String {
    let (mut text, mut line) = (String::new(), String::new());
    let mut end_line = |line: &mut String, is_preformatted: bool| {
        let words = if is_preformatted { trim_lines(line).replace("\r\n", "\n") } else { collapse(line) };
        if !words.is_empty() && !text.is_empty() {
            text.push('\n');
        }
        text.push_str(&words);
        line.clear();
    };
    let nest = |depth: usize, tag: &Tag| if tag.closing { depth.saturating_sub(1) } else { depth + 1 };
    let (mut at, mut hidden, mut preformatted) = (0, 0, 0);
    for tag in Tags::new(html.as_bytes()) {
        if hidden == 0 {
            line.push_str(&htmlize::unescape(&html[at..tag.start]));
        }
        at = tag.end;
        if tag.is_any(&["template", "noscript"]) {
            hidden = nest(hidden, &tag);
        } else if tag.is_any(&["td", "th"]) {
            line.push(' ');
        } else if is_block(&String::from_utf8_lossy(tag.name).to_ascii_lowercase()) {
            end_line(&mut line, preformatted > 0);
            preformatted = if tag.is("pre") { nest(preformatted, &tag) } else { preformatted };
        }
    }
    if hidden == 0 {
        line.push_str(&htmlize::unescape(&html[at..]));
    }
    end_line(&mut line, preformatted > 0);
    text
}

/// The text of an XML document, with a line for each text node.
pub fn of_xml(root: Node) -> String {
    let lines = root.descendants().filter(|node| node.kind() == Kind::Text).map(|node| collapse(node.string()));
    lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
}

impl<'t> Node<'t> {
    /// The text nodes below it, without those of scripts and styles, and the blocks' starts and ends between them.
    pub(crate) fn pieces(self) -> impl Iterator<Item = Edge<'t>> {
        let mut walk = self.walk();
        std::iter::from_fn(move || {
            loop {
                let edge @ (Edge::Open(node) | Edge::Close(node)) = walk.next()?;
                match node.kind() {
                    Kind::Element if matches!(node.name(), "script" | "style") => walk.pass_over(),
                    Kind::Element if is_block(node.name()) => return Some(edge),
                    Kind::Text => return Some(edge),
                    _ => {}
                }
            }
        })
    }

    /// What a reader sees of it, with its white space as it stands, and a line break between blocks.
    pub fn text(self) -> String {
        if !matches!(self.kind(), Kind::Element | Kind::Document) {
            return self.string().to_owned();
        }
        let mut text = String::new();
        for edge in self.pieces() {
            match edge {
                Edge::Open(node) if node.kind() == Kind::Text => text.push_str(node.string()),
                Edge::Open(node) if node.is("br") => text.push('\n'),
                _ if text.ends_with('\n') => {}
                _ => text.push('\n'),
            }
        }
        text
    }
}
