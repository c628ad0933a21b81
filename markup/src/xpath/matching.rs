//! Whether one node passes a step's test, or has a trait.

use std::collections::HashSet;

use rustc_hash::FxHashMap;

use super::axes::Visit;
use super::expr::{Axis, Name, Step, Test, Trait};
use super::{Context, Search};
use crate::node::{Node, Place};
use crate::tree::{Kind, NONE};

/// The prefix that an attribute declares, which is empty for the default namespace.
pub(super) fn declared(name: &str) -> Option<&str> {
    name.strip_prefix("xmlns").and_then(|rest| if rest.is_empty() { Some(rest) } else { rest.strip_prefix(':') })
}

pub(super) fn local(name: &str) -> &str {
    name.split_once(':').map_or(name, |(_, local)| local)
}

impl<'a> Search<'a> {
    #[inline]
    pub(super) fn passes(&self, step: &'a Step, place: Place) -> bool {
        let data = self.tree.at(place.node);
        let is_element = place.attribute == 0 && data.kind == Kind::Element;
        let fits = match &step.test {
            Test::Node => true,
            Test::Any => is_element,
            Test::Name(name) if !data.is_foreign => data.name == name.lower && is_element,
            Test::Text => data.kind == Kind::Text,
            Test::Comment => data.kind == Kind::Comment,
            Test::Instruction(target) => {
                data.kind == Kind::Instruction && target.as_ref().is_none_or(|target| *target == *data.name)
            }
            test => is_element && self.is_named(test, self.node(place)),
        };
        fits && self.meets_conditions(step, place)
    }

    fn meets_conditions(&self, step: &'a Step, place: Place) -> bool {
        step.conditions.iter().all(|condition| self.holds(condition, Context::at(place)))
    }

    fn is_named(&self, test: &Test, node: Node<'a>) -> bool {
        match test {
            Test::Node | Test::Any => true,
            Test::Name(Name { written, ignores_case: false, .. }) if self.tree.is_xml => node.name() == written,
            Test::Name(name) => node.name().eq_ignore_ascii_case(&name.written),
            Test::Prefix(prefix) => node.name().split_once(':').is_some_and(|(own, _)| own == prefix),
            Test::In(space, name) => {
                name.as_ref().is_none_or(|name| name == local(node.name())) && self.namespace(node) == space
            }
            Test::Text | Test::Comment | Test::Instruction(_) => false,
        }
    }

    /// The attribute axis, and that of namespaces, whose nodes are the attributes that declare them.
    pub(super) fn attributes(&self, step: &'a Step, from: Place, visit: Visit) -> bool {
        let own = |owner: Node<'a>| {
            let places = (1..=owner.attributes().len() as u32).map(move |attribute| Place { attribute, ..owner.place });
            places.map(|place| self.node(place)).take_while(|_| self.effort.spend(2))
        };
        let mut offer = |node: Node<'a>| !self.meets_conditions(step, node.place) || visit(node.place);
        if step.axis == Axis::Attribute {
            let is_plain = |node: &Node| !self.tree.is_xml || declared(node.name()).is_none();
            return own(self.node(from)).filter(|node| self.is_named(&step.test, *node) && is_plain(node)).all(offer);
        }
        let is_wanted = |prefix: &str| match &step.test {
            Test::Name(name) => name.written == prefix,
            test => matches!(test, Test::Node | Test::Any),
        };
        let element = Some(self.node(from)).filter(|node| self.tree.is_xml && node.kind() == Kind::Element);
        let mut seen = HashSet::new();
        let is_nearest =
            |node: &Node<'a>| declared(node.name()).is_some_and(|prefix| seen.insert(prefix) && is_wanted(prefix));
        let mut found: Vec<Node> = self.upwards(element).flat_map(own).filter(is_nearest).collect();
        found.sort_by_key(|node| node.place);
        found.into_iter().all(&mut offer)
    }

    /// A node and its ancestors.
    pub(super) fn upwards(&self, from: Option<Node<'a>>) -> impl Iterator<Item = Node<'a>> {
        let all = std::iter::successors(from, |node| node.parent());
        all.take_while(|node| self.effort.spend(2 + node.attributes().len()))
    }

    /// HTML has none, as in lxml.
    pub(super) fn namespace(&self, node: Node<'a>) -> &'a str {
        let prefix = node.name().split_once(':').map_or("", |(prefix, _)| prefix);
        let declaration = |owner: Node<'a>| owner.attributes().find(|(name, _)| declared(name) == Some(prefix));
        match (node.kind(), prefix) {
            _ if !self.tree.is_xml => "",
            (_, "xml") => "http://www.w3.org/XML/1998/namespace",
            (Kind::Attribute, "") => "",
            (Kind::Element | Kind::Attribute, _) => {
                self.upwards(Some(node)).find_map(declaration).map_or("", |(_, space)| space)
            }
            _ => "",
        }
    }

    pub(super) fn attribute(&self, node: Node<'a>, name: &str) -> Option<&'a str> {
        let mut attributes = node.attributes();
        self.effort.spend(attributes.len());
        let (_, value) = attributes.find(|(own, _)| own.eq_ignore_ascii_case(name))?;
        self.effort.spend_bytes(value.len()).then_some(value)
    }

    pub(super) fn has(&self, wanted: &Trait, node: Node<'a>) -> bool {
        let has_words = |child: Node| child.kind() == Kind::Text && !child.string().trim_start().is_empty();
        let mut children = node.children().take_while(|_| self.effort.spend(1));
        match wanted {
            Trait::Attribute(name, test) => self.attribute(node, name).is_some_and(|own| {
                test.as_ref().is_none_or(|(operator, value, case)| operator.eval_str(own, value, *case))
            }),
            Trait::Rank { formula, of_name, from_end } => {
                let ranks = self.ranks[usize::from(*of_name)].get_or_init(|| self.rank_all(*of_name));
                formula.matches_index(ranks[node.place.node as usize][usize::from(*from_end)] as i32)
            }
            Trait::Empty => !children.any(|child| child.kind() == Kind::Element || has_words(child)),
            Trait::OnlyText => children.next().is_some_and(has_words) && children.next().is_none(),
        }
    }

    fn rank_all(&self, of_name: bool) -> Vec<[u32; 2]> {
        let nodes = &self.tree.nodes[..self.tree.at(0).end as usize];
        let (mut ranks, mut counts) = (vec![[0; 2]; nodes.len()], FxHashMap::default());
        let elements =
            || nodes.iter().enumerate().filter(|(_, data)| data.kind == Kind::Element && data.parent != NONE);
        for (node, data) in elements() {
            let count = counts.entry((data.parent, of_name.then_some(&data.name))).or_insert(0);
            *count += 1;
            ranks[node][0] = *count;
        }
        for (node, data) in elements() {
            ranks[node][1] = counts[&(data.parent, of_name.then_some(&data.name))] + 1 - ranks[node][0];
        }
        ranks
    }
}
