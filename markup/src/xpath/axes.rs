//! Finds the matches of a step from one node. An axis is a chain: a first node, and a way from each to the next.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::expr::{Axis, Step, Test};
use super::{Search, recall};
use crate::node::Place;
use crate::tree::{Kind, NONE};

/// Is told of each node, and says whether to go on.
pub(crate) type Visit<'v> = &'v mut dyn FnMut(Place) -> bool;

const UNKNOWN: u32 = NONE - 1;
/// A step starts to remember when it has cost so much for each node of the tree.
const DEAR: u64 = 8;
/// A shorter chain is counted again.
const LONG: usize = 16;

#[derive(Default)]
pub(super) struct Memo {
    cost: Cell<u64>,
    /// For each node, the first match at it or after it.
    next: OnceCell<Box<[Cell<u32>]>>,
    /// For a match, how many there are from it on, and the last of them.
    rest: RefCell<FxHashMap<Place, (usize, Option<Place>)>>,
}

impl<'a> Search<'a> {
    fn memo(&self, step: &'a Step) -> Rc<Memo> {
        recall(&self.steps, step, Memo::default)
    }

    /// Visits the nodes that pass the step's test and conditions, nearest first. False if it was stopped.
    pub(super) fn along(&self, step: &'a Step, from: Place, visit: Visit) -> bool {
        let has_itself = matches!(step.axis, Axis::Itself | Axis::AncestorOrSelf | Axis::DescendantOrSelf);
        if !self.effort.spend(4) || has_itself && self.passes(step, from) && !visit(from) {
            return false;
        }
        match step.axis {
            Axis::Itself => return true,
            Axis::Attribute | Axis::Namespace => return self.attributes(step, from, visit),
            _ => {}
        }
        let (mut at, end) = self.chain(step, from);
        let memo = self.memo(step);
        loop {
            at = self.seek(step, &memo, at, end);
            if at >= end {
                return !self.effort.is_spent();
            }
            let is_ancestor = step.axis == Axis::Preceding && self.tree.at(at).end > from.node;
            if !self.effort.spend(3) || !is_ancestor && !visit(at.into()) {
                return false;
            }
            at = self.advance(step, at);
        }
    }

    /// How many matches there are, and the farthest.
    pub(super) fn count_along(&self, step: &'a Step, from: Place) -> (usize, Option<Place>) {
        let (memo, mut passed, mut rest) = (self.memo(step), Vec::new(), (0, None));
        self.along(step, from, &mut |place| {
            let known = memo.rest.borrow().get(&place).copied();
            passed.extend(known.is_none().then_some(place));
            known.inspect(|known| rest = *known).is_none()
        });
        // On these, what comes after a match does not depend on where the search began.
        let is_shared = matches!(
            step.axis,
            Axis::FollowingSibling | Axis::PrecedingSibling | Axis::Following | Axis::Ancestor | Axis::Child
        );
        for place in passed.into_iter().rev() {
            rest = (rest.0 + 1, rest.1.or(Some(place)));
            if is_shared && rest.0 > LONG {
                memo.rest.borrow_mut().insert(place, rest);
            }
        }
        rest
    }

    /// The first node of an axis, and a bound that all of them lie below.
    fn chain(&self, step: &Step, from: Place) -> (u32, u32) {
        let (node, is_attribute, all) = (from.node, from.attribute > 0, self.tree.at(0).end);
        let first = match step.axis {
            Axis::Parent | Axis::Ancestor | Axis::AncestorOrSelf if is_attribute => node,
            Axis::Following if is_attribute => node + 1,
            Axis::Preceding => node.wrapping_sub(1),
            _ if is_attribute => NONE,
            Axis::Descendant | Axis::DescendantOrSelf => return (node + 1, self.tree.at(node).end),
            Axis::Following => self.tree.at(node).end,
            Axis::Child => self.tree.first_child(node),
            Axis::Parent => self.first_of(step, self.tree.at(node).parent, |node| self.tree.at(node).parent),
            Axis::NextElement => self.first_of(step, self.tree.next_sibling(node), |node| self.tree.next_sibling(node)),
            Axis::PreviousElement => {
                self.first_of(step, self.tree.at(node).previous, |node| self.tree.at(node).previous)
            }
            _ => self.advance(step, node),
        };
        (first, all)
    }

    /// The first element or document that the step sees, from `node` on.
    fn first_of(&self, step: &Step, mut node: u32, next: impl Fn(u32) -> u32) -> u32 {
        let is_seen =
            |node| matches!(self.tree.at(node).kind, Kind::Element | Kind::Document) && !self.hides(step, node);
        while node != NONE && !is_seen(node) {
            node = next(node);
        }
        node
    }

    #[inline]
    fn hides(&self, step: &Step, node: u32) -> bool {
        let data = self.tree.at(node);
        data.is_implied && !step.sees_implied && !matches!(&step.test, Test::Name(name) if name.lower == data.name)
    }

    /// The children of a hidden element stand in its place.
    #[inline]
    fn advance(&self, step: &Step, node: u32) -> u32 {
        let (tree, data) = (self.tree, self.tree.at(node));
        let is_in_hidden = || data.parent != NONE && self.hides(step, data.parent);
        match step.axis {
            Axis::Descendant | Axis::DescendantOrSelf | Axis::Following => node + 1,
            Axis::Preceding => node.wrapping_sub(1),
            Axis::Ancestor | Axis::AncestorOrSelf => data.parent,
            Axis::Child | Axis::FollowingSibling => match tree.next_sibling(node) {
                NONE if is_in_hidden() => self.advance(step, data.parent),
                next => next,
            },
            Axis::PrecedingSibling if data.previous == NONE && is_in_hidden() => self.advance(step, data.parent),
            Axis::PrecedingSibling => data.previous,
            _ => NONE,
        }
    }

    /// From a node that is no match to the next that may be one.
    #[inline]
    fn pass_by(&self, step: &Step, node: u32) -> u32 {
        if !self.hides(step, node) || self.tree.first_child(node) == NONE {
            return self.advance(step, node);
        }
        match step.axis {
            Axis::Child | Axis::FollowingSibling => node + 1,
            Axis::PrecedingSibling => {
                let mut last = self.tree.at(node).end - 1;
                while self.tree.at(last).parent != node {
                    last = self.tree.at(last).parent;
                }
                last
            }
            _ => self.advance(step, node),
        }
    }

    /// Most searches are for a name among descendants, and most nodes plainly do not have it.
    #[inline]
    fn skim(&self, step: &Step, from: u32, end: u32) -> u32 {
        let (Axis::Descendant | Axis::DescendantOrSelf, Test::Name(name)) = (step.axis, &step.test) else {
            return from;
        };
        let nodes = self.tree.nodes.get(from as usize..end as usize).unwrap_or_default();
        let others = nodes.iter().take_while(|data| data.name != name.lower && !data.is_foreign).count();
        self.effort.spend(others / 2);
        from + others as u32
    }

    /// The first match at `from` or after it, or else `end` or more.
    fn seek(&self, step: &'a Step, memo: &Memo, from: u32, end: u32) -> u32 {
        let (size, mut at) = (self.tree.at(0).end, from);
        let is_match = |node: u32| !self.hides(step, node) && self.passes(step, node.into());
        if memo.cost.get() < DEAR * u64::from(size) {
            let before = self.effort.steps();
            while at < end && self.effort.spend(1) && !is_match(at) {
                at = self.skim(step, self.pass_by(step, at), end);
            }
            memo.cost.set(memo.cost.get() + self.effort.steps() - before);
            return if self.effort.is_spent() { NONE } else { at };
        }
        let next = memo.next.get_or_init(|| vec![Cell::new(UNKNOWN); size as usize].into());
        let known = |node: u32| next.get(node as usize).map_or(NONE, Cell::get);
        while known(at) == UNKNOWN && self.effort.spend(1) {
            if is_match(at) { next[at as usize].set(at) } else { at = self.pass_by(step, at) }
        }
        let (stop, found) = (at, known(at));
        at = from;
        while at != stop {
            next[at as usize].set(found);
            at = self.pass_by(step, at);
        }
        if self.effort.spend(1) { found } else { NONE }
    }
}
