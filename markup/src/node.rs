//! One node of a tree, and the ways to its neighbours.

use std::iter::successors;

use crate::tree::{Attribute, Data, Kind, NONE, Tree};

/// Tells the nodes of one tree apart, and sorts in document order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub(crate) node: u32,
    /// Counts from 1. The node itself has 0.
    pub(crate) attribute: u32,
}

impl From<u32> for Place {
    fn from(node: u32) -> Self {
        Self { node, attribute: 0 }
    }
}

#[derive(Clone, Copy)]
pub struct Node<'t> {
    pub(crate) tree: &'t Tree,
    pub place: Place,
}

impl Tree {
    pub fn root(&self) -> Node<'_> {
        self.node(0)
    }

    pub(crate) fn node(&self, place: impl Into<Place>) -> Node<'_> {
        Node { tree: self, place: place.into() }
    }
}

impl<'t> Node<'t> {
    pub(crate) fn data(self) -> &'t Data {
        self.tree.at(self.place.node)
    }

    fn as_attribute(self) -> Option<&'t Attribute> {
        self.tree.attributes_of(self.place.node).get(self.place.attribute.checked_sub(1)? as usize)
    }

    pub fn kind(self) -> Kind {
        if self.place.attribute > 0 { Kind::Attribute } else { self.data().kind }
    }

    /// With its prefix. Empty for a node that has none.
    pub fn name(self) -> &'t str {
        self.as_attribute().map_or(&self.data().name, |attribute| self.tree.string(attribute.name))
    }

    /// Whether it is an element of this name.
    pub fn is(self, name: &str) -> bool {
        self.kind() == Kind::Element && &*self.data().name == name
    }

    pub fn is_in_xml(self) -> bool {
        self.tree.is_xml
    }

    pub fn is_preformatted(self) -> bool {
        self.kind() != Kind::Attribute && self.data().is_preformatted
    }

    /// All the text in it, as it stands; or the value of an attribute.
    pub fn string(self) -> &'t str {
        match self.as_attribute() {
            Some(attribute) => self.tree.string(attribute.value),
            None if matches!(self.kind(), Kind::Comment | Kind::Instruction) => self.tree.string(self.data().span),
            None => self.tree.text_of(self.place.node),
        }
    }

    pub fn attributes(self) -> impl ExactSizeIterator<Item = (&'t str, &'t str)> {
        let all = if self.place.attribute == 0 { self.tree.attributes_of(self.place.node) } else { &[] };
        all.iter().map(move |attribute| (self.tree.string(attribute.name), self.tree.string(attribute.value)))
    }

    /// Case does not count, and SVG's `xlink:href` stands in for `href`.
    pub fn attribute(self, name: &str) -> Option<&'t str> {
        let named = |name: &str| self.attributes().find(|(key, _)| key.eq_ignore_ascii_case(name));
        let older = || (name == "href" && self.data().is_foreign).then(|| named("xlink:href"))?;
        named(name).or_else(older).map(|(_, value)| value)
    }

    pub fn parent(self) -> Option<Self> {
        let parent = if self.place.attribute > 0 { self.place.node } else { self.data().parent };
        (parent != NONE).then(|| self.tree.node(parent))
    }

    /// The form that was open when the parser read this control. After `<table><form>` that is not its ancestor.
    pub fn parsed_form(self) -> Option<Self> {
        let owners = &self.tree.form_owners;
        let form = owners[owners.binary_search_by_key(&self.place.node, |(control, _)| *control).ok()?].1;
        (form != NONE).then(|| self.tree.node(form)).filter(|form| form.is("form"))
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        let present = |node: u32| (node != NONE).then_some(node);
        successors(self.inside().next(), move |node| present(self.tree.next_sibling(*node)))
            .map(move |node| self.tree.node(node))
    }

    pub fn descendants(self) -> impl ExactSizeIterator<Item = Self> {
        self.inside().map(move |node| self.tree.node(node))
    }

    /// Itself, and then its descendants.
    pub fn subtree(self) -> impl Iterator<Item = Self> {
        std::iter::once(self).chain(self.descendants())
    }

    fn inside(self) -> std::ops::Range<u32> {
        if self.place.attribute > 0 { 0..0 } else { self.place.node + 1..self.data().end }
    }

    /// Opens and closes each descendant. The stack is on the heap, so the page may be as deep as it likes.
    pub fn walk(self) -> Walk<'t> {
        Walk { tree: self.tree, rest: self.inside(), open: Vec::new() }
    }
}

#[derive(Clone, Copy)]
pub enum Edge<'t> {
    Open(Node<'t>),
    /// Only an element has one.
    Close(Node<'t>),
}

pub struct Walk<'t> {
    tree: &'t Tree,
    rest: std::ops::Range<u32>,
    open: Vec<u32>,
}

impl Walk<'_> {
    /// Leaves out the rest of the element that was just opened, with its closing.
    pub fn pass_over(&mut self) {
        if let Some(element) = self.open.pop() {
            self.rest.start = self.tree.at(element).end;
        }
    }
}

impl<'t> Iterator for Walk<'t> {
    type Item = Edge<'t>;

    fn next(&mut self) -> Option<Edge<'t>> {
        if let Some(ended) = self.open.pop_if(|open| self.tree.at(*open).end <= self.rest.start) {
            return Some(Edge::Close(self.tree.node(ended)));
        }
        let node = self.rest.next()?;
        if self.tree.at(node).kind == Kind::Element {
            self.open.push(node);
        }
        Some(Edge::Open(self.tree.node(node)))
    }
}
