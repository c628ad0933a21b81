//! The text of one block, with its links and emphasis.

use crate::node::Place;
use crate::text::collapse;

/// What follows a hard line break starts a line.
const BREAK: &str = "\\\n";

pub(super) enum Mark {
    Pair(&'static str),
    Link(String),
}

struct Open {
    element: Place,
    mark: Mark,
    /// Whether its start has been written, which waits for some text.
    has_begun: bool,
}

#[derive(Default)]
pub(super) struct Line {
    text: String,
    /// A space or a break, which is written only between two words.
    gap: &'static str,
    /// One of each kind at most. They outlast a block, as a link around a card does.
    open: Vec<Open>,
    /// The sign of the emphasis that the text ends with.
    ended: Option<&'static str>,
}

/// More backticks than the code has in a row.
pub(super) fn fence(code: &str, fewest: usize) -> String {
    "`".repeat(code.split(|c| c != '`').map(|run| run.len() + 1).fold(fewest, usize::max))
}

pub(super) fn destination(url: &str) -> String {
    let escape =
        |c: char| if " ()<>\\`|".contains(c) || c.is_ascii_control() { format!("%{:02X}", c as u8) } else { c.into() };
    url.chars().map(escape).collect()
}

fn escape(word: &str, starts_line: bool, to: &mut String) {
    let digits = word.bytes().take_while(u8::is_ascii_digit).count();
    for (at, c) in word.char_indices() {
        let (before, after) = (&word[..at], &word[at + c.len_utf8()..]);
        let is_sign = match c {
            '\\' | '`' | '*' | '[' | ']' | '<' | '~' => true,
            '_' => !before.ends_with(char::is_alphanumeric) || !after.starts_with(char::is_alphanumeric),
            '&' => after.bytes().take(33).any(|byte| byte == b';'),
            '#' => at == 0 && (starts_line || after.bytes().all(|byte| byte == b'#')),
            '>' | '-' | '+' | '=' | '|' | ':' => starts_line && at == 0,
            '.' | ')' => starts_line && at == digits && after.is_empty(),
            _ => false,
        };
        to.extend(is_sign.then_some('\\'));
        to.push(c);
    }
}

impl Line {
    pub(super) fn size(&self) -> usize {
        self.text.len()
    }

    /// Emphasis cannot end where the same begins, nor between a sign and a letter.
    fn mend_end(&mut self, sign: &str, is_before_letter: bool) {
        let end = self.text.len() - sign.len();
        let next = self.open.iter_mut().find(|open| !open.has_begun);
        if let Some(again) = next.filter(|open| matches!(open.mark, Mark::Pair(own) if own == sign)) {
            again.has_begun = true;
            return self.text.truncate(end);
        }
        let words = self.text[..end].trim_end_matches(|c: char| !c.is_alphanumeric() && !"\\`*_~()[]<".contains(c));
        if is_before_letter && words.ends_with(char::is_alphanumeric) {
            let at = words.len();
            self.text.truncate(end);
            self.text.insert_str(at, sign);
        }
    }

    /// Writes what waited for something to show. Returns whether the line has nothing yet but digits.
    fn begin(&mut self, is_before_letter: bool) -> bool {
        let gap = std::mem::take(&mut self.gap);
        if let Some(sign) = self.ended.take().filter(|_| gap.is_empty()) {
            self.mend_end(sign, is_before_letter);
        }
        if !self.text.is_empty() {
            self.text.push_str(gap);
        }
        for open in self.open.iter_mut().filter(|open| !open.has_begun) {
            open.has_begun = true;
            match open.mark {
                Mark::Pair(sign) => self.text.push_str(sign),
                Mark::Link(_) if self.text.ends_with('!') => self.text.replace_range(self.text.len() - 1.., "\\!["),
                Mark::Link(_) => self.text.push('['),
            }
        }
        self.text.bytes().rev().take(10).find(|byte| !byte.is_ascii_digit()).is_none_or(|byte| byte == b'\n')
    }

    pub(super) fn push_text(&mut self, text: &str) {
        for (index, word) in text.split(char::is_whitespace).enumerate() {
            if index > 0 && self.gap.is_empty() {
                self.gap = " ";
            }
            if !word.is_empty() {
                escape(word, self.begin(word.starts_with(char::is_alphanumeric)), &mut self.text);
            }
        }
    }

    pub(super) fn push_break(&mut self) {
        self.gap = BREAK;
    }

    pub(super) fn push_code(&mut self, text: &str) {
        let (code, fence) = (collapse(text), fence(text, 1));
        self.push_text(if text.starts_with(char::is_whitespace) { " " } else { "" });
        if !code.is_empty() {
            self.begin(false);
            // Two fences that touch would be read as one.
            let (apart, pad) =
                (if self.text.ends_with('`') { " " } else { "" }, if fence.len() > 1 { " " } else { "" });
            self.text.extend([apart, &fence, pad, &code, pad, &fence]);
        }
        self.push_text(if text.ends_with(char::is_whitespace) { " " } else { "" });
    }

    pub(super) fn push_image(&mut self, description: &str, url: &str) {
        self.begin(false);
        self.text.push_str("![");
        escape(&collapse(description), false, &mut self.text);
        self.text.extend(["](", url, ")"]);
    }

    pub(super) fn open(&mut self, element: Place, mark: Mark) {
        let is_alike = |open: &Open| match (&open.mark, &mark) {
            (Mark::Pair(one), Mark::Pair(other)) => one == other,
            (one, other) => matches!((one, other), (Mark::Link(_), Mark::Link(_))),
        };
        if !self.open.iter().any(is_alike) {
            self.open.push(Open { element, mark, has_begun: false });
        }
    }

    pub(super) fn close(&mut self, element: Place) {
        if let Some(mut open) = self.open.pop_if(|open| open.element == element) {
            if open.has_begun {
                self.ended = if let Mark::Pair(sign) = open.mark { Some(sign) } else { None };
            }
            open.end(&mut self.text);
        }
    }

    pub(super) fn take(&mut self) -> String {
        self.ended = None;
        self.open.iter_mut().rev().for_each(|open| open.end(&mut self.text));
        self.gap = "";
        std::mem::take(&mut self.text)
    }
}

impl Open {
    fn end(&mut self, text: &mut String) {
        match &self.mark {
            _ if !std::mem::take(&mut self.has_begun) => {}
            Mark::Pair(sign) => text.push_str(sign),
            Mark::Link(url) => text.extend(["](", url, ")"]),
        }
    }
}
