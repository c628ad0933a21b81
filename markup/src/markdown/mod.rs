//! Writes a part of a tree as CommonMark, with GitHub's tables. Text of the page stays text.

mod line;
mod table;

use self::line::{Line, Mark, destination, fence};
use self::table::{Table, holds_data};
use crate::node::{Edge, Node};
use crate::text::{is_block, trim_lines};
use crate::tree::Kind;

/// Deeper lists and quotes are indented no further.
const MAX_INDENTS: usize = 12;

/// `resolve` gives the address of a link or an image, or `None` to leave it out. It stops soon after `most_bytes`.
pub fn markdown(root: Node, resolve: &dyn Fn(&str) -> Option<String>, most_bytes: usize) -> String {
    let (text, line, indents, lists) = Default::default();
    let mut writer = Writer { text, line, indents, lists, table: None, heading: 0, is_tight: false, resolve };
    if writer.open(root) {
        let mut walk = root.walk();
        while let Some(edge) = walk.next().filter(|_| writer.size() <= most_bytes) {
            match edge {
                Edge::Open(node) if !writer.open(node) && node.kind() == Kind::Element => walk.pass_over(),
                Edge::Open(_) => {}
                Edge::Close(node) => writer.close(node),
            }
        }
        writer.close(root);
    }
    writer.end_block();
    writer.text
}

/// Plain text, with a paragraph for each run of lines.
pub fn markdown_of_text(text: &str) -> String {
    let (mut line, mut paragraphs) = (Line::default(), Vec::new());
    for own in text.lines().chain([""]) {
        line.push_text(own);
        line.push_text(" ");
        paragraphs.extend(own.trim().is_empty().then(|| line.take()).filter(|paragraph| !paragraph.is_empty()));
    }
    paragraphs.join("\n\n")
}

struct Writer<'r> {
    text: String,
    line: Line,
    indents: Vec<Indent>,
    /// For each open list, the number of its next item, if they have numbers.
    lists: Vec<Option<u32>>,
    table: Option<Table>,
    heading: usize,
    /// No blank line comes before the next block.
    is_tight: bool,
    resolve: &'r dyn Fn(&str) -> Option<String>,
}

/// An open item or quote.
struct Indent {
    /// What its next line starts with.
    start: String,
    has_lines: bool,
}

fn is_hidden(element: Node) -> bool {
    matches!(
        element.name(),
        "head" | "script" | "style" | "noscript" | "svg" | "iframe" | "select" | "textarea" | "noframes" | "noembed"
    ) || element.attribute("hidden").is_some()
}

impl Writer<'_> {
    fn size(&self) -> usize {
        self.text.len() + self.line.size() + self.table.as_ref().map_or(0, |table| table.size)
    }

    /// Whether what is inside it is still to be written.
    fn open(&mut self, node: Node) -> bool {
        let address = |name| node.attribute(name).and_then(self.resolve).map(|url| destination(&url));
        match (node.kind(), node.name()) {
            (Kind::Text | Kind::Attribute, _) => self.line.push_text(node.string()),
            (Kind::Element, _) if is_hidden(node) => return false,
            (Kind::Element, "pre") => return self.code_block(node),
            (Kind::Element, "code" | "kbd" | "samp" | "tt") if !node.is_preformatted() => {
                if node.descendants().any(|inner| matches!(inner.name(), "a" | "pre" | "code" | "kbd" | "samp" | "tt"))
                {
                    return true;
                }
                self.line.push_code(&node.text());
                return false;
            }
            (Kind::Element, "code") => return self.code_block(node),
            (Kind::Element, "img") => {
                address("src").inspect(|url| self.line.push_image(node.attribute("alt").unwrap_or_default(), url));
            }
            (Kind::Element, "a") => _ = address("href").map(|url| self.line.open(node.place, Mark::Link(url))),
            (Kind::Element, "sup") if node.descendants().len() == 1 && node.string().starts_with(char::is_numeric) => {
                self.line.push_text("^")
            }
            (Kind::Element, "b" | "strong") => self.line.open(node.place, Mark::Pair("**")),
            (Kind::Element, "i" | "em") => self.line.open(node.place, Mark::Pair("*")),
            (Kind::Element, "del" | "s" | "strike") => self.line.open(node.place, Mark::Pair("~~")),
            (Kind::Element, "br") if self.table.is_none() && self.heading == 0 => self.line.push_break(),
            (Kind::Element, name) if is_block(name) => self.open_block(node),
            _ => {}
        }
        true
    }

    fn open_block(&mut self, block: Node) {
        match (block.name(), &mut self.table) {
            ("tr", Some(table)) => table.start_row(),
            (_, Some(_)) | ("br", _) => self.line.push_text(" "),
            (name, None) => {
                self.end_block();
                match name {
                    "table" if holds_data(block) => self.table = Some(Default::default()),
                    "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => self.heading = usize::from(name.as_bytes()[1] - b'0'),
                    "hr" => self.write("***"),
                    "blockquote" => self.indents.push(Indent { start: "> ".to_owned(), has_lines: false }),
                    "ul" | "ol" => {
                        let start = block.attribute("start").and_then(|start| start.parse::<u16>().ok()).unwrap_or(1);
                        self.is_tight = !self.lists.is_empty() && start == 1;
                        self.lists.push((name == "ol").then_some(start.into()));
                    }
                    "li" => {
                        let number = self.lists.last_mut().and_then(|next| next.replace((*next)? + 1));
                        let start = number.map_or("- ".to_owned(), |number| format!("{number}. "));
                        self.indents.push(Indent { start, has_lines: false });
                    }
                    _ => {}
                }
            }
        }
    }

    fn close(&mut self, element: Node) {
        self.line.close(element.place);
        match (element.name(), &mut self.table) {
            ("td" | "th", Some(table)) => table.add(element, &self.line.take()),
            ("caption", Some(_)) => self.end_block(),
            ("table", Some(_)) => {
                self.table.take().and_then(Table::finish).into_iter().for_each(|table| self.write(&table))
            }
            (name, Some(_)) if is_block(name) => self.line.push_text(" "),
            (name, None) if is_block(name) && name != "br" => {
                self.end_block();
                match name {
                    "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => self.heading = 0,
                    "ul" | "ol" => (_, self.is_tight) = (self.lists.pop(), false),
                    "li" | "blockquote" => (_, self.is_tight) = (self.indents.pop(), name == "li"),
                    _ => {}
                }
            }
            _ => {}
        }
    }

    fn end_block(&mut self) {
        match (self.line.take(), self.heading) {
            (line, _) if line.is_empty() => {}
            (line, 0) => self.write(&line),
            (line, level) => self.write(&format!("{} {line}", "#".repeat(level))),
        }
    }

    fn code_block(&mut self, block: Node) -> bool {
        self.end_block();
        let classes =
            block.subtree().take(2).filter_map(|node| node.attribute("class")).flat_map(str::split_ascii_whitespace);
        let mut named = classes.filter_map(|class| class.strip_prefix("language-").or(class.strip_prefix("lang-")));
        let language = named.find(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || "+#-".contains(c)));
        let (text, language) = (block.text(), language.unwrap_or_default());
        let (code, fence) = (trim_lines(&text).replace('\r', "\n"), fence(&text, 3));
        if !code.is_empty() {
            self.write(&format!("{fence}{language}\n{code}\n{fence}"));
        }
        false
    }

    fn write(&mut self, block: &str) {
        if !std::mem::take(&mut self.is_tight) && !self.text.is_empty() {
            // An item or a quote that has no line yet starts after the blank one.
            let begun = self.indents.iter().take(MAX_INDENTS).take_while(|indent| indent.has_lines);
            self.text.extend(["\n", begun.map(|indent| indent.start.as_str()).collect::<String>().trim_end()]);
        }
        for line in block.split('\n') {
            self.text.extend((!self.text.is_empty()).then_some('\n'));
            for indent in self.indents.iter_mut().take(MAX_INDENTS) {
                self.text.push_str(&indent.start);
                if !std::mem::replace(&mut indent.has_lines, true) && indent.start != "> " {
                    indent.start = " ".repeat(indent.start.len());
                }
            }
            self.text.push_str(line);
        }
    }
}
