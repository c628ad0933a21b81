//! Carries out the rules' lookups on one page.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;

use leveret_markup::{Hit, Node, Room, Search, assigned_to, values_in};
use serde_json::Value;
use typed_arena::Arena;

use super::json_ld;
use super::source::Source;
use crate::rules::{Lookup, Query, Within};

/// For each byte of JSON that is read.
const JSON_STEPS: usize = 2;

/// What the fields of one item are looked up in.
#[derive(Clone, Copy)]
pub(super) enum Scope<'s> {
    Page,
    Element(Node<'s>),
    Json(&'s Value),
}

pub(super) enum Match<'s> {
    Markup(Hit<'s>),
    Json(&'s Value),
}

pub(super) struct Finder<'s> {
    pub source: &'s Source<'s>,
    search: OnceCell<Option<Search<'s>>>,
    /// The JSON of the page's scripts and attributes, each read once: by its text or its name.
    parsed: RefCell<HashMap<*const str, &'s [Value]>>,
    values: &'s Arena<Value>,
    room: Room,
}

impl<'s> Finder<'s> {
    pub(super) fn new(source: &'s Source<'s>, values: &'s Arena<Value>) -> Self {
        let room = Some(source.page.limits.extracted_bytes()).into();
        Self { source, search: OnceCell::new(), parsed: RefCell::default(), values, room }
    }

    /// Whether the page's JSON has been too large to hold.
    pub(super) fn is_full(&self) -> bool {
        self.room.get().is_none()
    }

    /// The search, and the node of a scope.
    fn markup(&self, scope: Scope<'s>) -> Option<(&Search<'s>, Node<'s>)> {
        let search =
            self.search.get_or_init(|| Some(Search::new(self.source.tree()?, &self.source.effort))).as_ref()?;
        Some((search, if let Scope::Element(node) = scope { node } else { search.root() }))
    }

    /// Gives `visit` each match for as long as it returns true. A path that names a list gives its members, unless
    /// it `keeps_lists`.
    pub(super) fn find(
        &self,
        lookup: &'s Lookup,
        scope: Scope<'s>,
        keeps_lists: bool,
        visit: &mut dyn FnMut(Match<'s>) -> bool,
    ) {
        let (scope, effort) = (if lookup.is_of_page { Scope::Page } else { scope }, &self.source.effort);
        match &lookup.query {
            Query::Markup(selector) => {
                if let Some((search, node)) = self.markup(scope) {
                    search.select(selector, node, &mut |hit| visit(Match::Markup(hit)));
                }
            }
            Query::Json(path) => {
                let find = |root| if keeps_lists { path.find(root, effort) } else { path.members(root, effort) };
                let _ = self.roots(lookup, scope).into_iter().flat_map(find).map(Match::Json).all(visit);
            }
        }
    }

    /// One for each match of `each`; or with none, the one that it is in.
    pub(super) fn scopes(&self, each: Option<&'s Lookup>, scope: Scope<'s>) -> Vec<Scope<'s>> {
        let Some(each) = each else { return vec![scope] };
        let mut scopes = Vec::new();
        self.find(each, scope, false, &mut |found| {
            match found {
                Match::Markup(Hit::Element(node) | Hit::Text(node, _)) => scopes.push(Scope::Element(node)),
                Match::Markup(Hit::Value(_)) => {}
                Match::Json(value) => scopes.push(Scope::Json(value)),
            }
            true
        });
        scopes
    }

    /// The values that a lookup's `$` stands for.
    pub(super) fn roots(&self, lookup: &'s Lookup, scope: Scope<'s>) -> Vec<&'s Value> {
        let (source, mut roots) = (self.source, Vec::new());
        match (&lookup.within, if lookup.is_of_page { Scope::Page } else { scope }) {
            (Within::Scope, Scope::Json(value)) => roots.push(value),
            (Within::Scope, _) => roots.extend(source.json()),
            (Within::JsonLd(kind), _) => roots = json_ld::of_type(source.json_ld(), kind),
            (Within::Variable(name), _) => {
                let read = || assigned_to(name, source.scripts(), &self.room);
                roots.extend(self.once(name, read));
            }
            (Within::Holder(selector), scope) => {
                let Some((search, node)) = self.markup(scope) else { return roots };
                let read = |text: &str| {
                    if source.effort.spend(JSON_STEPS * text.len()) { values_in(text, &self.room) } else { Vec::new() }
                };
                let own = |text: &'s str| self.once(text, || read(text));
                search.select(selector, node, &mut |hit| {
                    match hit {
                        Hit::Element(node) => roots.extend(own(node.string())),
                        Hit::Text(_, Cow::Borrowed(text)) => roots.extend(own(text)),
                        Hit::Text(_, text) => roots.extend(&*self.values.alloc_extend(read(&text))),
                        Hit::Value(_) => {}
                    }
                    true
                });
            }
        }
        roots
    }

    fn once(&self, key: &'s str, read: impl FnOnce() -> Vec<Value>) -> &'s [Value] {
        self.parsed.borrow_mut().entry(key).or_insert_with(|| self.values.alloc_extend(read()))
    }
}
