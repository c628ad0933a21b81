//! A tree while it is being built, when its nodes can still move. It counts its own cost.

use std::borrow::Cow;
use std::io::{self, Read};

use html5ever::{LocalName, local_name};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::tree::{Attribute, Data, Kind, NONE, Span, Tree};

const MAX_DEPTH: u16 = 4096;
/// Long names share one table for the whole process, which slows down when it is crowded.
const MAX_LONG_NAMES: usize = 10_000;
/// So that every offset fits 32 bits.
const MAX_BYTES: usize = 1 << 30;
/// In the draft and in the tree together.
const NODE_BYTES: usize = 110;
const ATTRIBUTE_BYTES: usize = 40;
/// Up to so many attributes are searched one by one for a repeat.
const FEW: usize = 24;

/// About the memory that a tree of this markup would take, from a quick look at its bytes.
pub fn tree_bytes(mut markup: impl Read) -> io::Result<u64> {
    let (mut buffer, mut in_tag, mut bytes) = (vec![0; 64 * 1024], false, 0);
    while let length @ 1.. = markup.read(&mut buffer)? {
        bytes += 3 * length;
        for byte in &buffer[..length] {
            match byte {
                b'<' => (in_tag, bytes) = (true, bytes + NODE_BYTES * 3 / 2),
                b'>' => in_tag = false,
                ..=b' ' if in_tag => bytes += ATTRIBUTE_BYTES,
                _ => {}
            }
        }
    }
    Ok(bytes as u64)
}

/// Both languages read every line break as a line feed.
pub(crate) fn prepared(markup: &str) -> Cow<'_, str> {
    let markup = markup.strip_prefix('\u{feff}').unwrap_or(markup);
    let markup = &markup[..markup.floor_char_boundary(MAX_BYTES)];
    if memchr::memchr(b'\r', markup.as_bytes()).is_none() {
        return markup.into();
    }
    let (mut fed, mut start) = (String::with_capacity(markup.len()), 0);
    for at in memchr::memchr_iter(b'\r', markup.as_bytes()) {
        fed.push_str(&markup[start..at]);
        start = at + 1;
        fed.extend((!markup[start..].starts_with('\n')).then_some('\n'));
    }
    (fed + &markup[start..]).into()
}

pub(crate) struct Linked {
    pub data: Data,
    first: u32,
    last: u32,
    next: u32,
    pub depth: u16,
    /// How many of it and its ancestors are such as `<b>`.
    pub formatting: u16,
}

pub(crate) struct Draft<'s> {
    source: &'s str,
    pub nodes: Vec<Linked>,
    pub attributes: Vec<Attribute>,
    /// The source, and then all that had to be changed.
    pub strings: String,
    /// Each `<template>` and its content.
    pub templates: FxHashMap<u32, u32>,
    /// Each control that was read while a form was open, and that form.
    pub form_owners: Vec<(u32, u32)>,
    long_names: FxHashSet<LocalName>,
    is_too_deep: bool,
    most_bytes: usize,
}

impl<'s> Draft<'s> {
    pub(crate) fn new(source: &'s str, most_bytes: usize) -> Self {
        let mut strings = String::with_capacity(source.len() + source.len() / 4);
        strings.push_str(source);
        let mut draft = Self {
            source,
            nodes: Vec::with_capacity(source.len().min(1 << 20) / 40),
            attributes: Vec::new(),
            strings,
            templates: FxHashMap::default(),
            form_owners: Vec::new(),
            long_names: FxHashSet::default(),
            is_too_deep: false,
            most_bytes: most_bytes.min(MAX_BYTES),
        };
        draft.add(Data::new(Kind::Document, LocalName::default(), Span::default()));
        draft
    }

    pub(crate) fn is_full(&self) -> bool {
        let added = self.strings.len() - self.source.len();
        let bytes = self.nodes.len() * NODE_BYTES + self.attributes.len() * ATTRIBUTE_BYTES + added;
        bytes > self.most_bytes || self.is_too_deep || self.long_names.len() > MAX_LONG_NAMES
    }

    pub(crate) fn name(&mut self, name: &str) -> LocalName {
        let name = LocalName::from(name);
        if name.is_dynamic() && !self.long_names.contains(&name) {
            self.long_names.insert(name.clone());
        }
        name
    }

    /// A part of the source is not copied.
    pub(crate) fn keep(&mut self, text: &str) -> Span {
        let mut start = (text.as_ptr() as usize).wrapping_sub(self.source.as_ptr() as usize);
        if start >= self.source.len() {
            start = self.strings.len();
            self.strings.push_str(text);
        }
        Span::new(start, start + text.len())
    }

    pub(crate) fn add_attribute(&mut self, name: &str, value: &str) {
        let attribute = Attribute { name: self.keep(name), value: self.keep(value) };
        self.attributes.push(attribute);
    }

    /// The attributes that were added since there were `start`, with only the first of each name.
    pub(crate) fn attributes_since(&mut self, start: usize) -> Span {
        let name = |attribute: &Attribute| &self.strings.as_bytes()[attribute.name.range()];
        // The names are the page's choice, so their hash must not be one that it can foresee.
        let mut seen = (self.attributes.len() - start > FEW).then(std::collections::HashSet::new);
        let mut end = start;
        for index in start..self.attributes.len() {
            let attribute = self.attributes[index];
            let is_new = match &mut seen {
                Some(seen) => seen.insert(name(&attribute)),
                None => self.attributes[start..end].iter().all(|other| name(other) != name(&attribute)),
            };
            if is_new {
                self.attributes[end] = attribute;
                end += 1;
            }
        }
        self.attributes.truncate(end);
        Span::new(start, end)
    }

    pub(crate) fn at(&mut self, node: u32) -> &mut Linked {
        &mut self.nodes[node as usize]
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, data: Data) -> u32 {
        self.nodes.push(Linked { data, first: NONE, last: NONE, next: NONE, depth: 0, formatting: 0 });
        self.nodes.len() as u32 - 1
    }

    /// A text node, a comment or an instruction.
    pub(crate) fn add_words(&mut self, kind: Kind, name: LocalName, words: &str) -> u32 {
        let span = self.keep(words);
        self.add(Data::new(kind, name, span))
    }

    /// Makes `node` the child of `parent` that comes before `next`, which may be [`NONE`].
    #[inline]
    pub(crate) fn insert(&mut self, node: u32, parent: u32, next: u32) {
        self.detach(node);
        let link = if next == NONE { &mut self.at(parent).last } else { &mut self.at(next).data.previous };
        let previous = std::mem::replace(link, node);
        *(if previous == NONE { &mut self.at(parent).first } else { &mut self.at(previous).next }) = node;
        let depth = self.at(parent).depth.saturating_add(1);
        self.is_too_deep |= depth > MAX_DEPTH;
        let linked = self.at(node);
        (linked.data.parent, linked.data.previous, linked.next, linked.depth) = (parent, previous, next, depth);
    }

    pub(crate) fn detach(&mut self, node: u32) {
        let Linked { data: Data { parent, previous, .. }, next, .. } = *self.at(node);
        if parent != NONE {
            *(if previous == NONE { &mut self.at(parent).first } else { &mut self.at(previous).next }) = next;
            *(if next == NONE { &mut self.at(parent).last } else { &mut self.at(next).data.previous }) = previous;
            self.at(node).data.parent = NONE;
        }
    }

    /// Returns how many there were.
    pub(crate) fn move_children(&mut self, from: u32, to: u32) -> usize {
        let mut moved = 0;
        while self.at(from).first != NONE {
            let child = self.at(from).first;
            self.insert(child, to, NONE);
            moved += 1;
        }
        moved
    }

    pub(crate) fn finish(mut self, is_xml: bool, cut_at: Option<usize>) -> Tree {
        let (nodes, text) = (Vec::with_capacity(self.nodes.len()), String::with_capacity(self.source.len()));
        let mut tree = Tree { nodes, text, is_xml, cut_at, ..Tree::default() };
        self.copy(0, &mut tree);
        let mut done = 0;
        while let Some(&(_, content)) = tree.templates.get(done) {
            tree.templates[done].1 = tree.nodes.len() as u32;
            self.copy(content, &mut tree);
            done += 1;
        }
        let placed = |node: u32| self.nodes[node as usize].last;
        tree.form_owners = self.form_owners.iter().map(|(control, form)| (placed(*control), placed(*form))).collect();
        tree.form_owners.sort_unstable();
        Tree { attributes: self.attributes, strings: self.strings, ..tree }
    }

    /// Writes a document out in order, and joins text nodes that have come to be neighbours. Afterwards each node's
    /// `last` is its place in the tree.
    fn copy(&mut self, root: u32, tree: &mut Tree) {
        let (mut from, mut parent, mut previous) = (root, NONE, NONE);
        loop {
            let (linked, to) = (&mut self.nodes[from as usize], tree.nodes.len() as u32);
            let is_text = linked.data.kind == Kind::Text;
            if !is_text || previous == NONE || tree.at(previous).kind != Kind::Text {
                let name = std::mem::take(&mut linked.data.name);
                if name == local_name!("template") {
                    tree.templates.extend(self.templates.get(&from).map(|content| (to, *content)));
                }
                let is_preformatted = name == local_name!("pre") || parent != NONE && tree.at(parent).is_preformatted;
                let text = tree.text.len() as u32;
                tree.nodes.push(Data { name, is_preformatted, parent, previous, end: to + 1, text, ..linked.data });
                (previous, linked.last) = (to, to);
            }
            if is_text {
                tree.text.push_str(&self.strings[linked.data.span.range()]);
            }
            if linked.first != NONE {
                (from, parent, previous) = (linked.first, to, NONE);
                continue;
            }
            while self.at(from).next == NONE || from == root {
                if from == root {
                    return;
                }
                tree.nodes[parent as usize].end = tree.nodes.len() as u32;
                (from, previous, parent) = (self.at(from).data.parent, parent, tree.at(parent).parent);
            }
            from = self.at(from).next;
        }
    }
}
