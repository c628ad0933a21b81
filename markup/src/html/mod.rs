//! Builds the tree that a browser would: a quick tokenizer of our own feeds html5ever's tree builder.
//!
//! The HTML algorithm searches the open elements at most tags, and copies unclosed formatting into every later
//! block, so a small page could take minutes or gigabytes. Reading stops where the cost passes its bounds.

mod ends;
mod sink;
mod tag;

use std::borrow::Cow;

use html5ever::tokenizer::states::RawKind;
use html5ever::tokenizer::{Token, TokenSink, TokenSinkResult};
use html5ever::tree_builder::{TreeBuilder, TreeBuilderOpts};
use memchr::{memchr, memchr_iter};

use self::sink::{Handle, Sink};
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
        let mut reader = Reader { builder, rest: source, has_nulls, formatting: Default::default() };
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
    rest: &'s str,
    has_nulls: bool,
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
                self.characters(text);
            }
            [b'<', b'!' | b'?', ..] | [b'<', b'/', _, ..] => self.declaration(),
            [_, rest @ ..] => {
                let starts_markup = |next: &u8| next.is_ascii_alphabetic() || b"/!?".contains(next);
                let length = memchr_iter(b'<', rest)
                    .find(|at| rest.get(at + 1).is_some_and(starts_markup))
                    .map_or(self.rest.len(), |at| at + 1);
                let text = self.take(length);
                self.characters(&htmlize::unescape(text));
            }
            [] => {}
        }
    }

    fn characters(&self, text: &str) {
        if !self.has_nulls {
            return self.send(Token::CharacterTokens(text.into()));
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
        let text = match self.builder.process_token(Token::TagToken(tag), 1) {
            TokenSinkResult::Plaintext => self.take(self.rest.len()).into(),
            TokenSinkResult::RawData(RawKind::Rcdata) => htmlize::unescape(self.take(until_end(self.rest))),
            TokenSinkResult::RawData(RawKind::Rawtext) => self.take(until_end(self.rest)).into(),
            TokenSinkResult::RawData(_) => self.take(ends::script(self.rest.as_bytes())).into(),
            _ => return,
        };
        self.send(Token::CharacterTokens((*self.without_nulls(text)).into()));
    }
}
