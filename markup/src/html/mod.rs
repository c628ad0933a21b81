//! Builds the tree that a browser would: a quick tokenizer of our own feeds html5ever's tree builder.
//!
//! The HTML algorithm searches the open elements at most tags, and copies unclosed formatting into every later
//! block, so a small page could take minutes or gigabytes. Reading stops where the cost passes its bounds.

macro_rules! is_any {
    ($name:expr, $($known:tt)*) => { matches!($name, $(html5ever::local_name!($known))|*) };
}

mod ends;
mod sink;
mod tag;

use std::borrow::Cow;
use std::cell::Cell;

use html5ever::tokenizer::states::RawKind;
use html5ever::tokenizer::{Token, TokenSink, TokenSinkResult};
use html5ever::tree_builder::{TreeBuilder, TreeBuilderOpts};
use memchr::{memchr, memchr_iter};

use self::sink::{BLANK, Handle, Sink, WORDS};
use crate::draft::{Draft, prepared};
use crate::tags::end_tag;
use crate::tree::Tree;

/// Open elements visited, for each KiB that a tree may take. At 256 MiB, under a second.
const STEPS_A_KIB: usize = 384;

impl Tree {
    /// The tree takes about `most_bytes` at most, besides the text.
    pub fn html(markup: &str, most_bytes: usize) -> Self {
        let source = &*prepared(markup);
        let options = TreeBuilderOpts { scripting_enabled: false, ..TreeBuilderOpts::default() };
        let builder = TreeBuilder::new(Sink::new(Draft::new(source, most_bytes)), options);
        let has_nulls = memchr(0, source.as_bytes()).is_some();
        let (ampersand, splits_text, formatting) = Default::default();
        let mut reader = Reader {
            builder,
            source,
            rest: source,
            has_nulls,
            ampersand,
            splits_text,
            formatting,
            names: std::array::from_fn(|_| Default::default()),
        };
        while !reader.rest.is_empty() && !reader.builder.sink.is_over(most_bytes / 1024 * STEPS_A_KIB) {
            reader.step();
        }
        reader.send(Token::EOFToken);
        let cut_at = (!reader.rest.is_empty()).then_some(source.len() - reader.rest.len());
        reader.builder.sink.draft.into_inner().finish(false, cut_at)
    }
}

struct Reader<'s> {
    builder: TreeBuilder<Handle, Sink<'s>>,
    source: &'s str,
    rest: &'s str,
    has_nulls: bool,
    /// Where the next `&` is, as far as it has been looked for.
    ampersand: Cell<usize>,
    splits_text: bool,
    names: [(u64, html5ever::LocalName); 64],
    /// The attributes of formatting elements, by how they were written.
    formatting: std::collections::HashMap<&'s str, crate::tree::Span>,
}

impl<'s> Reader<'s> {
    fn send(&self, token: Token) {
        let _ = self.builder.process_token(token, 1);
    }

    fn take(&mut self, length: usize) -> &'s str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    fn without_nulls<'t>(&self, text: impl Into<Cow<'t, str>>) -> Cow<'t, str> {
        let text = text.into();
        if self.has_nulls { text.replace('\0', "\u{fffd}").into() } else { text }
    }

    /// For the parts of the source, in their order. Most have none, and one search serves many.
    fn has_ampersand(&self, part: &str) -> bool {
        let start = (part.as_ptr() as usize).wrapping_sub(self.source.as_ptr() as usize);
        if self.ampersand.get() <= start && !part.is_empty() {
            self.ampersand.set(memchr(b'&', &self.source.as_bytes()[start..]).map_or(usize::MAX, |at| start + at));
        }
        !part.is_empty() && self.ampersand.get() < start + part.len()
    }

    fn is_in_drawing(&self) -> bool {
        self.builder.adjusted_current_node_present_but_not_in_html_namespace()
    }

    fn step(&mut self) {
        match self.rest.as_bytes() {
            [b'<', letter, ..] | [b'<', b'/', letter, ..] if letter.is_ascii_alphabetic() => self.element(),
            [b'<', b'/', b'>', ..] => _ = self.take(3),
            [b'<', b'!', b'-', b'-', ..] => {
                let (words, length) = ends::comment(self.rest);
                self.take(length);
                self.send(Token::CommentToken((*self.without_nulls(words)).into()));
            }
            [b'<', b'!', rest @ ..] if rest.starts_with(b"[CDATA[") && self.is_in_drawing() => {
                let inside = &self.rest["<![CDATA[".len()..];
                let (text, rest) = inside.split_once("]]>").unwrap_or((inside, ""));
                self.rest = rest;
                self.characters(text, false);
            }
            [b'<', b'!' | b'?', ..] | [b'<', b'/', _, ..] => self.declaration(),
            [_, rest @ ..] => {
                let starts_markup = |next: &u8| next.is_ascii_alphabetic() || b"/!?".contains(next);
                let length = memchr_iter(b'<', rest)
                    .find(|at| rest.get(at + 1).is_some_and(starts_markup))
                    .map_or(self.rest.len(), |at| at + 1);
                let text = self.take(length);
                self.characters(&if self.has_ampersand(text) { htmlize::unescape(text) } else { text.into() }, false);
            }
            [] => {}
        }
    }

    fn characters(&self, text: &str, is_raw: bool) {
        let (sink, is_blank) = (&self.builder.sink, text.trim_ascii_start().is_empty());
        let may_lose_break = text.starts_with('\n') && is_any!(*sink.tag.borrow(), "pre" "listing" "textarea");
        let stays_whole = is_blank || is_raw || sink.has_body.get() && !self.splits_text;
        if stays_whole && !may_lose_break && !self.has_nulls && !text.is_empty() && sink.text.get().is_none() {
            sink.text.set(Some(sink.draft.borrow_mut().keep(text)));
            return self.send(Token::CharacterTokens(if is_blank { BLANK } else { WORDS }.into()));
        }
        for (index, part) in text.split('\0').enumerate() {
            if index > 0 {
                self.send(Token::NullCharacterToken);
            }
            if !part.is_empty() {
                self.send(Token::CharacterTokens(part.into()));
            }
        }
    }

    /// A doctype, or anything else in angle brackets, which counts as a comment.
    fn declaration(&mut self) {
        let whole = self.take(memchr(b'>', self.rest.as_bytes()).map_or(self.rest.len(), |at| at + 1));
        if whole.get(..9).is_some_and(|start| start.eq_ignore_ascii_case("<!doctype")) {
            return self.send(Token::DoctypeToken(ends::doctype(whole)));
        }
        let words = &whole[if whole.starts_with("<?") { 1 } else { 2 }..];
        self.send(Token::CommentToken((*self.without_nulls(words.strip_suffix('>').unwrap_or(words))).into()));
    }

    fn element(&mut self) {
        let Some(tag) = self.tag() else { return };
        let name = tag.name.clone();
        self.builder.sink.expect(&tag);
        let until_end = |rest: &str| end_tag(rest.as_bytes(), name.as_bytes()).unwrap_or(rest.len());
        let result = self.builder.process_token(Token::TagToken(tag), 1);
        // A text that has not been placed by now was dropped.
        self.builder.sink.text.set(None);
        let text = match result {
            TokenSinkResult::Plaintext => self.take(self.rest.len()).into(),
            TokenSinkResult::RawData(RawKind::Rcdata) => htmlize::unescape(self.take(until_end(self.rest))),
            TokenSinkResult::RawData(RawKind::Rawtext) => self.take(until_end(self.rest)).into(),
            TokenSinkResult::RawData(_) => self.take(ends::script(self.rest.as_bytes())).into(),
            _ => return,
        };
        self.characters(&self.without_nulls(text), true);
    }
}
