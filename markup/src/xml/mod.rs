//! Builds the tree of an XML document, and forgives what feeds commonly get wrong.

mod entities;

use html5ever::LocalName;
use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use self::entities::Entities;
use crate::draft::{Draft, prepared};
use crate::tree::{Data, Kind, NONE, Tree};

/// An end tag that fits none of so many open elements is passed over.
const MAX_UNCLOSED: usize = 64;

impl Tree {
    /// The tree takes about `most_bytes` at most, besides the text. It ends where the markup cannot be read on.
    pub fn xml(markup: &str, most_bytes: usize) -> Self {
        let source = &*prepared(markup);
        let mut builder =
            Builder { draft: Draft::new(source, most_bytes), open: vec![0], entities: Entities::default() };
        let (mut reader, mut offset) = (lenient(source), 0);
        let mut is_broken = false;
        let cut_at = loop {
            let start = offset + reader.buffer_position() as usize;
            let starts_tag = |c: char| c.is_alphabetic() || "/!?_:".contains(c);
            let after = source.get(start..).and_then(|rest| rest.strip_prefix('<'));
            if let Some(rest) = after.filter(|rest| !rest.starts_with(starts_tag) && !builder.draft.is_full()) {
                builder.text("<");
                (reader, offset) = (lenient(rest), start + 1);
                continue;
            }
            match reader.read_event() {
                Ok(Event::Eof) => break None,
                Ok(event) if !builder.draft.is_full() && builder.take(&event).is_some() => {}
                // Nothing is lost after the root has ended.
                Err(_) if builder.open.len() == 1 && builder.draft.nodes.len() > 1 => break None,
                event => {
                    is_broken = event.is_err();
                    break Some(start);
                }
            }
        };
        Self { is_broken, ..builder.draft.finish(true, cut_at) }
    }
}

fn lenient(source: &str) -> Reader<&[u8]> {
    let mut reader = Reader::from_str(source);
    let config = reader.config_mut();
    (config.allow_dangling_amp, config.allow_unmatched_ends, config.check_end_names) = (true, true, false);
    reader
}

struct Builder<'s> {
    draft: Draft<'s>,
    /// The document, and then the elements.
    open: Vec<u32>,
    entities: Entities,
}

impl Builder<'_> {
    /// `None` if there is no room for it.
    fn take(&mut self, event: &Event) -> Option<()> {
        match event {
            Event::Start(tag) => {
                let element = self.element(tag)?;
                self.open.push(element);
            }
            Event::Empty(tag) => _ = self.element(tag)?,
            Event::End(name) => {
                let is_it = |open: &u32| *self.draft.nodes[*open as usize].data.name == **name;
                if let Some(inside) = self.open[1..].iter().rev().take(MAX_UNCLOSED).position(is_it) {
                    self.open.truncate(self.open.len() - inside - 1);
                }
            }
            Event::Text(text) => self.text(text),
            Event::CData(text) => self.text(text),
            Event::GeneralRef(name) => {
                let text = self.entities.expand(&format!("&{};", &**name))?.into_owned();
                self.text(&text);
            }
            Event::Comment(words) => self.words(Kind::Comment, LocalName::default(), words),
            Event::PI(instruction) => {
                let name = self.draft.name(instruction.target());
                self.words(Kind::Instruction, name, instruction.content().trim_start());
            }
            Event::DocType(declarations) => self.entities.declare(declarations),
            Event::Decl(_) | Event::Eof => {}
        }
        Some(())
    }

    fn append(&mut self, node: u32) {
        self.draft.insert(node, self.open.last().map_or(0, |open| *open), NONE);
    }

    fn words(&mut self, kind: Kind, name: LocalName, words: &str) {
        let node = self.draft.add_words(kind, name, words);
        self.append(node);
    }

    fn text(&mut self, text: &str) {
        if self.open.len() > 1 && !text.is_empty() {
            self.words(Kind::Text, LocalName::default(), text);
        }
    }

    fn element(&mut self, tag: &BytesStart) -> Option<u32> {
        let first = self.draft.attributes.len();
        for attribute in tag.html_attributes().with_checks(false).flatten() {
            let spaced = attribute.value.contains(['\n', '\t']).then(|| attribute.value.replace(['\n', '\t'], " "));
            let value = self.entities.expand(spaced.as_deref().unwrap_or(&attribute.value))?;
            self.draft.add_attribute(attribute.key.0, &value);
            if self.draft.is_full() {
                return None;
            }
        }
        let (name, span) = (self.draft.name(tag.name().0), self.draft.attributes_since(first));
        let element = self.draft.add(Data { is_foreign: true, ..Data::new(Kind::Element, name, span) });
        self.append(element);
        Some(element)
    }
}
