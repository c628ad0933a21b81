//! The nodes of an expression, in document order: one by one where that is possible, so that a search can stop.

use std::collections::HashSet;
use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::axes::Visit;
use super::expr::{Axis, Expr, Step, Type};
use super::plan::{Function, reach};
use super::{Context, Search, recall};
use crate::node::Place;

/// Whether taking each node's matches in turn gives them all in document order, and once.
fn keeps_order(steps: &[Step]) -> bool {
    let is_local = |step: &Step| matches!(step.axis, Axis::Itself | Axis::Attribute);
    let stays_inside =
        |step: &Step| is_local(step) || matches!(step.axis, Axis::Child | Axis::Descendant | Axis::DescendantOrSelf);
    let Some((first, rest)) = steps.split_first() else { return true };
    match first.axis {
        Axis::Itself | Axis::Parent | Axis::NextElement | Axis::PreviousElement => keeps_order(rest),
        _ if first.by_position.first().is_some_and(|predicate| reach(predicate) == 1) => keeps_order(rest),
        Axis::Child | Axis::FollowingSibling | Axis::Attribute => rest.iter().all(stays_inside) && keeps_order(rest),
        Axis::Descendant | Axis::DescendantOrSelf | Axis::Following => rest.iter().all(is_local),
        _ => false,
    }
}

impl<'a> Search<'a> {
    /// False if it was stopped.
    pub(crate) fn each(&self, expr: &'a Expr, context: Context, visit: Visit) -> bool {
        match expr {
            Expr::Root => visit(Place::default()),
            Expr::Path(None, steps) if keeps_order(steps) => self.descend(steps, context.place, visit),
            _ => self.nodes(expr, context).iter().all(|place| self.effort.spend(1) && visit(*place)),
        }
    }

    pub(super) fn first(&self, expr: &'a Expr, context: Context) -> Option<Place> {
        let mut first = None;
        self.each(expr, context, &mut |place| first.replace(place).is_some());
        first
    }

    pub(super) fn exists(&self, expr: &'a Expr, context: Context) -> bool {
        match expr {
            Expr::Path(None, steps) if steps.len() == 1 => !self.take(&steps[0], context.place, &mut |_| false),
            _ => self.first(expr, context).is_some(),
        }
    }

    pub(super) fn count(&self, expr: &'a Expr, context: Context) -> usize {
        match expr {
            Expr::Path(None, steps) if steps.len() == 1 && steps[0].by_position.is_empty() => {
                self.count_along(&steps[0], context.place).0
            }
            _ => self.nodes(expr, context).len(),
        }
    }

    pub(super) fn nodes(&self, expr: &'a Expr, context: Context) -> Rc<Vec<Place>> {
        let members = |expr| Rc::unwrap_or_clone(self.nodes(expr, context));
        let nodes = match expr {
            Expr::Fixed(inner) => return recall(&self.fixed, expr, || members(inner)),
            Expr::Union(parts) => sorted(parts.iter().flat_map(members).collect()),
            Expr::Filter(nodes, predicates) => {
                self.by_position(predicates, |visit| _ = self.each(nodes, context, visit))
            }
            Expr::Path(start, steps) => {
                let start = start.as_ref().map_or_else(|| vec![context.place], |start| members(start));
                steps.iter().fold(start, |nodes, step| self.take_from_all(step, &nodes))
            }
            Expr::Call(function, arguments) => self.call_for_nodes(*function, arguments, context),
            _ => vec![Place::default()],
        };
        self.effort.spend(16 + 4 * nodes.len());
        Rc::new(nodes)
    }

    fn descend(&self, steps: &'a [Step], from: Place, visit: Visit) -> bool {
        match steps.split_first() {
            Some((step, rest)) => self.take(step, from, &mut |place| self.descend(rest, place, visit)),
            None => visit(from),
        }
    }

    /// The step's nodes from one node, nearest first.
    fn take(&self, step: &'a Step, from: Place, visit: Visit) -> bool {
        let nodes = match step.by_position.as_slice() {
            [] => return self.along(step, from, visit),
            [Expr::Call(Function::Last, _), rest @ ..] => {
                self.by_position(rest, |visit| _ = self.count_along(step, from).1.map(visit))
            }
            predicates => self.by_position(predicates, |visit| _ = self.along(step, from, visit)),
        };
        nodes.into_iter().all(visit)
    }

    fn by_position(&self, predicates: &'a [Expr], source: impl FnOnce(Visit)) -> Vec<Place> {
        let (most, mut nodes) = (predicates.first().map_or(usize::MAX, reach), Vec::new());
        source(&mut |place| {
            nodes.push(place);
            nodes.len() < most
        });
        for predicate in predicates {
            let (size, mut position) = (nodes.len(), 0);
            nodes.retain(|place| {
                position += 1;
                let context = Context { place: *place, position, size };
                match predicate.kind() {
                    Type::Number => self.number(predicate, context) == position as f64,
                    _ => self.holds(predicate, context),
                }
            });
        }
        nodes
    }

    /// Where no position counts, a chain is left at the first node that another has led to.
    fn take_from_all(&self, step: &'a Step, mut from: &[Place]) -> Vec<Place> {
        let (is_plain, mut found, mut seen, mut covered) =
            (step.by_position.is_empty(), Vec::new(), FxHashSet::default(), 0);
        if is_plain && step.axis == Axis::Preceding {
            from = &from[from.len().saturating_sub(1)..];
        }
        let descends = is_plain && matches!(step.axis, Axis::Descendant | Axis::DescendantOrSelf);
        let can_repeat =
            from.len() > 1 && !descends && !matches!(step.axis, Axis::Child | Axis::Attribute | Axis::Itself);
        let is_chain = is_plain && step.axis != Axis::Namespace;
        for start in from {
            if descends && start.attribute == 0 {
                if start.node < covered {
                    continue;
                }
                covered = self.tree.at(start.node).end;
            }
            self.take(step, *start, &mut |place| {
                let is_new = !can_repeat || self.effort.spend(4) && seen.insert(place);
                found.extend(is_new.then_some(place));
                is_new || !is_chain
            });
        }
        sorted(found)
    }

    fn call_for_nodes(&self, function: Function, arguments: &'a [Expr], context: Context) -> Vec<Place> {
        if function == Function::Id {
            let mut ids = HashSet::new();
            self.each_string(&arguments[0], context, &mut |text| {
                ids.extend(text.split_ascii_whitespace().map(str::to_owned))
            });
            let elements = self.root().descendants().take_while(|_| self.effort.spend(2));
            let named = elements.filter(|node| self.attribute(*node, "id").is_some_and(|id| ids.remove(id)));
            return named.map(|node| node.place).collect();
        }
        let nodes = self.nodes(&arguments[0], context);
        let nodes = nodes.iter().copied().take_while(|_| self.effort.spend(8));
        let Some(others) = arguments.get(1).map(|others| self.nodes(others, context)) else {
            let mut seen = HashSet::new();
            return nodes.filter(|place| seen.insert(self.read(*place))).collect();
        };
        nodes.filter(|place| others.binary_search(place).is_ok() != (function == Function::Difference)).collect()
    }

    pub(super) fn have_same_node(&self, arguments: &'a [Expr], context: Context) -> bool {
        !self.call_for_nodes(Function::Intersection, arguments, context).is_empty()
    }
}

fn sorted(mut nodes: Vec<Place>) -> Vec<Place> {
    nodes.sort();
    nodes.dedup();
    nodes
}
