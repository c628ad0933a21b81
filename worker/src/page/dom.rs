//! Builds a DOM at a bounded cost.
//!
//! The HTML algorithm searches the open elements at most tags, and copies unclosed formatting into every later
//! block, so a small page can take minutes or gigabytes. The parser cannot be interrupted. A quick pass therefore
//! estimates the cost first, and the parser gets only the start of a page that is too dear.

use std::io::{self, Read};

use dom_query::Document;

use super::tags::{Tag, Tags};
use super::text::BLOCKS;

const MAX_DEPTH: usize = 4096;
/// With the text that follows it.
const ELEMENT_BYTES: usize = 256;
const ATTRIBUTE_BYTES: usize = 100;
/// Open elements and attributes visited, for each KiB that a tree may take. By default, a second or two of parsing.
const STEPS_A_KIB: usize = 384;

const VOID: [&str; 14] =
    ["br", "img", "input", "meta", "link", "hr", "area", "base", "col", "embed", "param", "source", "track", "wbr"];
const FORMATTING: [&str; 13] =
    ["b", "i", "em", "strong", "font", "u", "s", "small", "big", "code", "tt", "strike", "nobr"];
/// An end tag inside one of these closes nothing outside it.
const SCOPES: [&str; 6] = ["table", "template", "object", "marquee", "applet", "foreignObject"];

/// The document, and how many bytes of `html` it holds.
pub(super) fn build(html: &str, most_bytes: usize) -> (Document, usize) {
    let mut cost = Cost::within(most_bytes);
    let length = Tags::new(html.as_bytes()).find(|tag| !cost.admits(*tag)).map_or(html.len(), |tag| tag.start);
    (Document::from(&html[..length]), length)
}

/// About the memory that a tree of this markup would take, from a quick look at its bytes.
pub(crate) fn tree_bytes(mut markup: impl Read) -> io::Result<u64> {
    let (mut buffer, mut in_tag, mut bytes) = (vec![0; 64 * 1024], false, 0);
    while let length @ 1.. = markup.read(&mut buffer)? {
        for byte in &buffer[..length] {
            match byte {
                b'<' => (in_tag, bytes) = (true, bytes + ELEMENT_BYTES / 2),
                b'>' => in_tag = false,
                ..=b' ' if in_tag => bytes += ATTRIBUTE_BYTES,
                _ => {}
            }
        }
    }
    Ok(bytes as u64)
}

#[derive(Default)]
struct Cost<'a> {
    open: Vec<Tag<'a>>,
    /// Formatting elements that have had no end tag.
    formatting: Vec<Tag<'a>>,
    most_bytes: usize,
    bytes: usize,
    steps: usize,
}

impl<'a> Cost<'a> {
    fn within(most_bytes: usize) -> Self {
        Self { most_bytes, ..Self::default() }
    }

    fn admits(&mut self, tag: Tag<'a>) -> bool {
        let attributes = tag.pairs().count();
        self.bytes += attributes * ATTRIBUTE_BYTES;
        // Each attribute is compared with those before it.
        self.steps += self.open.len() + self.formatting.len() + attributes * attributes;
        if !self.formatting.is_empty() && tag.is_any(&BLOCKS) {
            self.bytes += self.formatting.len() * ELEMENT_BYTES;
        }
        if tag.closing {
            self.close(tag);
        } else {
            self.start(tag);
        }
        self.open.len() <= MAX_DEPTH
            && self.bytes <= self.most_bytes
            && self.steps <= self.most_bytes / 1024 * STEPS_A_KIB
    }

    fn start(&mut self, tag: Tag<'a>) {
        self.bytes += ELEMENT_BYTES;
        let in_drawing = || tag.is("svg") || self.open.iter().any(|open| open.is_any(&["svg", "math"]));
        if tag.name.is_empty() || tag.is_any(&VOID) || tag.self_closing && !tag.is_any(&BLOCKS) && in_drawing() {
            return;
        }
        if tag.is_any(&["td", "th"]) {
            self.unwind(|open| open.is_any(&["td", "th"]), |open| open.is("tr") || open.is_any(&SCOPES));
        } else if tag.is("tr") {
            self.unwind(|open| open.is("tr"), |open| open.is_any(&SCOPES));
        } else if tag.is_any(&["dd", "dt"]) {
            self.unwind(|open| open.is_any(&["dd", "dt"]), is_barrier);
        } else if tag.is_any(&["p", "li", "option", "a"]) {
            self.unwind(|open| same_name(open, &tag), |open| is_barrier(open) && !open.is("p"));
        } else if tag.is_any(&FORMATTING) {
            // The parser remembers three of a kind at most.
            let alike = |other: &&Tag| same_name(other, &tag) && other.attributes == tag.attributes;
            if self.formatting.iter().filter(alike).count() < 3 {
                self.formatting.push(tag);
            }
        }
        self.open.push(tag);
    }

    fn close(&mut self, tag: Tag<'a>) {
        if let Some(index) = self.formatting.iter().rposition(|other| same_name(other, &tag)) {
            self.formatting.remove(index);
        }
        let stops = |open: &Tag| if is_barrier(&tag) { open.is_any(&SCOPES) } else { is_barrier(open) };
        self.unwind(|open| same_name(open, &tag), stops);
    }

    /// Closes the innermost `target` and all that is inside it, unless a `stop` comes first.
    fn unwind(&mut self, target: impl Fn(&Tag) -> bool, stop: impl Fn(&Tag) -> bool) {
        let Some(index) = self.open.iter().rposition(&target) else { return };
        // A `stop` is dearer to test for than the one step that each open element has been charged.
        self.steps += (self.open.len() - index) * 8;
        if self.open[index + 1..].iter().rev().any(stop) {
            return;
        }
        let closed = self.open[index];
        self.open.truncate(index);
        if closed.is_any(&["td", "th", "tr", "table"]) && self.open.iter().any(|open| open.is("table")) {
            self.formatting.retain(|tag| tag.start < closed.start);
        }
    }
}

fn same_name(one: &Tag, other: &Tag) -> bool {
    one.name.eq_ignore_ascii_case(other.name)
}

fn is_barrier(tag: &Tag) -> bool {
    tag.is_any(&BLOCKS) || tag.is_any(&SCOPES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sloppy_markup_is_read_whole() {
        for row in ["<tr><td><font size=1>a<td>b", "<li><a href=x>a", "<p>a<br>", "<div><span>a</div>", "<dt>a<dd>b"] {
            let html = format!("<table>{}", row.repeat(10_000));
            let mut cost = Cost::within(256 << 20);
            assert!(Tags::new(html.as_bytes()).all(|tag| cost.admits(tag)), "{row}");
        }
    }

    #[test]
    fn costly_markup_is_cut() {
        let numbered = |count: usize, form: &str| -> String {
            (0..count).map(|number| form.replace('#', &number.to_string())).collect()
        };
        for html in [
            "<div>".repeat(100_000),
            "<span><div></span>".repeat(10_000),
            "<li><dd>".repeat(10_000),
            format!("<p>{}</p>{}", numbered(1000, "<b id=#>"), "<p>x</p>".repeat(10_000)),
            format!("<p {}>", numbered(100_000, "a# ")),
            format!("<br {}>", numbered(30, "a# ")).repeat(100_000),
        ] {
            let mut cost = Cost::within(256 << 20);
            assert!(!Tags::new(html.as_bytes()).all(|tag| cost.admits(tag)), "{}", &html[..30]);
        }
    }
}
