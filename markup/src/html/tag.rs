//! Reads one tag. Its attributes go straight into the draft, and the tree builder gets only those that it looks at.

use std::borrow::Cow;

use html5ever::tokenizer::{Tag, TagKind};
use html5ever::{Attribute, LocalName, QualName, ns};

use super::Reader;
use super::sink::receipt;
use crate::draft::Draft;
use crate::tags::{ends_name, next_attribute, take_until};
use crate::tree::Span;

/// So many attributes of a drawing's element get their capitals back.
const MAX_SHOWN: usize = 100;

fn lowered(name: &str) -> Cow<'_, str> {
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) { name.to_ascii_lowercase().into() } else { name.into() }
}

/// The builder reopens these after a block, but no more than three that are alike.
pub(super) fn is_formatting(name: &LocalName) -> bool {
    is_any!(*name, "b" "big" "code" "em" "font" "i" "nobr" "s" "small" "strike" "strong" "tt" "u")
}

impl<'s> Reader<'s> {
    /// The name that `rest` starts with. The latest short ones are at hand, by their bytes.
    #[inline]
    fn name(&mut self, rest: &mut &'s [u8]) -> LocalName {
        let bytes = take_until(rest, ends_name);
        let key = bytes.iter().fold(0, |key: u64, byte| key << 8 | u64::from(*byte));
        let slot = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58) as usize;
        if self.names[slot].0 != key || bytes.len() > 8 {
            let text = String::from_utf8_lossy(bytes);
            let name = self.builder.sink.draft.borrow_mut().name(&self.without_nulls(lowered(&text)));
            self.names[slot] = (if bytes.len() > 8 { 0 } else { key }, name);
        }
        self.names[slot].1.clone()
    }

    /// `None` if the page ends within the tag, or the tree has no room for it.
    #[inline]
    pub(super) fn tag(&mut self) -> Option<Tag> {
        let kind = if self.rest.starts_with("</") { TagKind::EndTag } else { TagKind::StartTag };
        let mut rest = &self.rest.as_bytes()[if kind == TagKind::EndTag { 2 } else { 1 }..];
        let mut tag = Tag {
            kind,
            name: self.name(&mut rest),
            self_closing: false,
            attrs: Vec::new(),
            had_duplicate_attributes: false,
        };
        // In these the builder keeps the white space of a text, and puts its words elsewhere or drops them.
        self.splits_text |= is_any!(tag.name, "frameset" "colgroup" "col");
        self.builder.sink.attributes.take();
        if rest.starts_with(b">") {
            self.take(self.rest.len() - rest.len() + 1);
        } else {
            self.attributes(&mut tag, rest)?;
        }
        Some(tag)
    }

    #[inline(never)]
    fn attributes(&mut self, Tag { kind, name, self_closing, attrs, .. }: &mut Tag, mut rest: &'s [u8]) -> Option<()> {
        let whole = self.rest;
        // Every part ends at an ASCII character, so it is whole text.
        let text = |part: &[u8]| {
            let start = (part.as_ptr() as usize).wrapping_sub(whole.as_ptr() as usize);
            if part.is_empty() { "" } else { &whole[start..start + part.len()] }
        };
        let mut draft = self.builder.sink.draft.borrow_mut();
        let (first, after_name, mut after_last) = (draft.attributes.len(), rest, rest);
        while let Some((key, value)) = next_attribute(&mut rest) {
            after_last = rest;
            if *kind == TagKind::StartTag {
                let value = text(value);
                let value = self.without_nulls(if self.has_ampersand(value) {
                    htmlize::unescape_attribute(value)
                } else {
                    value.into()
                });
                draft.add_attribute(&self.without_nulls(lowered(text(key))), &value);
            }
            if draft.is_full() {
                return None;
            }
        }
        *self_closing = after_last[..after_last.len() - rest.len()].ends_with(b"/");
        self.rest = text(rest.get(1..).unwrap_or_default());
        let mut span = draft.attributes_since(first);
        if span.start < span.end {
            let is_shown = is_any!(*name, "input" "svg" "math") || self.is_in_drawing();
            if is_formatting(name) {
                span = *self.formatting.entry(text(&after_name[..after_name.len() - after_last.len()])).or_insert(span);
            }
            // The builder copies, merges or renames these.
            if is_shown || is_formatting(name) || is_any!(*name, "a" "html" "body" "image") {
                attrs.push(receipt(span));
                attrs.extend(shown(&draft, if is_shown { span } else { Span::default() }));
                span = Span::default();
            }
        }
        self.builder.sink.attributes.set(span);
        (!rest.is_empty()).then_some(())
    }
}

/// The attributes that the builder may know by name. It reads the values of `type` and `encoding`.
fn shown<'d>(draft: &'d Draft, span: Span) -> impl Iterator<Item = Attribute> + 'd {
    draft.attributes[span.range()].iter().take(MAX_SHOWN).filter_map(|attribute| {
        let name = &draft.strings[attribute.name.range()];
        let local = if name.len() < 8 { name.into() } else { LocalName::try_static(name)? };
        let value = if matches!(name, "type" | "encoding") { &draft.strings[attribute.value.range()] } else { "" };
        Some(Attribute { name: QualName::new(None, ns!(), local), value: value.into() })
    })
}
