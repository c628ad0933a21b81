//! A document as one array in document order, so that a node's descendants are a range and its text is a slice.

use html5ever::LocalName;

/// In place of a node that is not there.
pub(crate) const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Document,
    Element,
    Text,
    Comment,
    Instruction,
    Attribute,
}

/// A part of a string or of a list.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub(crate) fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    pub(crate) fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Attribute {
    pub name: Span,
    pub value: Span,
}

#[derive(Clone, Debug)]
pub(crate) struct Data {
    /// With its prefix, if it has one.
    pub name: LocalName,
    pub kind: Kind,
    /// SVG, MathML or XML, whose names can have capitals.
    pub is_foreign: bool,
    /// A `<tbody>`, `<tr>` or `<colgroup>` that the parser added.
    pub is_implied: bool,
    /// It is a `<pre>`, or lies in one.
    pub is_preformatted: bool,
    pub parent: u32,
    pub previous: u32,
    /// The first node that is not inside this one.
    pub end: u32,
    /// Where its text starts in [`Tree::text`].
    pub text: u32,
    /// An element's attributes, or the words of a comment or an instruction.
    pub span: Span,
}

impl Data {
    pub(crate) fn new(kind: Kind, name: LocalName, span: Span) -> Self {
        let (parent, previous) = (NONE, NONE);
        let (is_foreign, is_implied, is_preformatted) = (false, false, false);
        Self { name, kind, is_foreign, is_implied, is_preformatted, parent, previous, end: 0, text: 0, span }
    }
}

#[derive(Debug, Default)]
pub struct Tree {
    /// The document, and after it the content of each `<template>` as a document of its own.
    pub(crate) nodes: Vec<Data>,
    pub(crate) attributes: Vec<Attribute>,
    /// What attributes and comments point into.
    pub(crate) strings: String,
    /// That of all text nodes, in order.
    pub(crate) text: String,
    /// Each `<template>` and its content, in order.
    pub(crate) templates: Vec<(u32, u32)>,
    /// The controls that the parser gave to a form, in order, each with that form.
    pub(crate) form_owners: Vec<(u32, u32)>,
    pub(crate) is_xml: bool,
    pub(crate) cut_at: Option<usize>,
    /// It was cut because the markup breaks off, and not for its size.
    pub is_broken: bool,
}

impl Tree {
    pub fn is_xml(&self) -> bool {
        self.is_xml
    }

    /// How many bytes of the markup the tree holds, if the rest was too deep or too large.
    pub fn cut_at(&self) -> Option<usize> {
        self.cut_at
    }

    #[inline]
    pub(crate) fn at(&self, node: u32) -> &Data {
        &self.nodes[node as usize]
    }

    #[inline]
    pub(crate) fn string(&self, span: Span) -> &str {
        &self.strings[span.range()]
    }

    #[inline]
    pub(crate) fn attributes_of(&self, node: u32) -> &[Attribute] {
        let data = self.at(node);
        if data.kind == Kind::Element { &self.attributes[data.span.range()] } else { &[] }
    }

    pub(crate) fn text_of(&self, node: u32) -> &str {
        let data = self.at(node);
        let end = self.nodes.get(data.end as usize).map_or(self.text.len(), |after| after.text as usize);
        &self.text[data.text as usize..end]
    }

    pub(crate) fn next_sibling(&self, node: u32) -> u32 {
        let data = self.at(node);
        if data.parent != NONE && data.end < self.at(data.parent).end { data.end } else { NONE }
    }

    pub(crate) fn first_child(&self, node: u32) -> u32 {
        if node + 1 < self.at(node).end { node + 1 } else { NONE }
    }
}
