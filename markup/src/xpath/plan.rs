//! Puts expressions together in the form that is cheapest to run, and has the same value.

use regex::RegexBuilder;

use super::expr::{Axis, Comparison, Expr, Step, Test, Type};
use super::signatures::FUNCTIONS;
pub(crate) use super::signatures::Function;

impl Step {
    pub(crate) fn new(axis: Axis, test: Test) -> Self {
        Self { axis, test, conditions: Vec::new(), by_position: Vec::new(), sees_implied: false }
    }

    /// Adds a predicate.
    pub(crate) fn with(mut self, predicate: Expr) -> Self {
        let is_plain = self.by_position.is_empty() && predicate.kind() != Type::Number && !counts(&predicate);
        if is_plain { &mut self.conditions } else { &mut self.by_position }.push(condition(predicate));
        self
    }

    fn is_bare(&self, axis: Axis) -> bool {
        self.axis == axis
            && matches!(self.test, Test::Node)
            && self.conditions.is_empty()
            && self.by_position.is_empty()
    }
}

/// Whether it asks for the position or the size of its own context.
fn counts(expr: &Expr) -> bool {
    match expr {
        Expr::Call(Function::Last | Function::Position, _) => true,
        Expr::Or(parts) | Expr::And(parts) | Expr::Union(parts) | Expr::Call(_, parts) => parts.iter().any(counts),
        Expr::Compare(_, both) | Expr::Calculate(_, both) => both.iter().any(counts),
        Expr::Path(Some(start), _) | Expr::Filter(start, _) => counts(start),
        _ => false,
    }
}

/// How many nodes a predicate can need: `[3]` and `[position() < 4]` need three.
pub(super) fn reach(predicate: &Expr) -> usize {
    match predicate {
        Expr::Number(position) => *position as usize,
        Expr::Compare(Comparison::Equal | Comparison::Less | Comparison::AtMost, both) => match &**both {
            [Expr::Call(Function::Position, _), Expr::Number(position)] => *position as usize,
            _ => usize::MAX,
        },
        Expr::And(parts) => {
            parts.iter().filter(|part| part.kind() == Type::Truth).map(reach).min().unwrap_or(usize::MAX)
        }
        _ => usize::MAX,
    }
}

/// Where only its truth counts, `a/b/c` is `a[b[c]]`, which stops at the first match.
pub(crate) fn condition(expr: Expr) -> Expr {
    match expr {
        Expr::Path(None, steps) => {
            let nested = steps.into_iter().rev().reduce(|inner, outer| outer.with(Expr::Path(None, vec![inner])));
            Expr::Path(None, nested.into_iter().collect())
        }
        Expr::Union(parts) => any(parts),
        other => other,
    }
}

fn joined(mut parts: Vec<Expr>, join: fn(Vec<Expr>) -> Expr) -> Expr {
    if parts.len() == 1 { parts.remove(0) } else { join(parts.into_iter().map(condition).collect()) }
}

pub(crate) fn any(parts: Vec<Expr>) -> Expr {
    joined(parts, Expr::Or)
}

pub(crate) fn all(parts: Vec<Expr>) -> Expr {
    joined(parts, Expr::And)
}

pub(crate) fn is_fixed(expr: &Expr) -> bool {
    matches!(expr, Expr::Root | Expr::Fixed(_))
}

fn fixed_if(is_fixed: bool, expr: Expr) -> Expr {
    if is_fixed { Expr::Fixed(expr.into()) } else { expr }
}

pub(crate) fn union(parts: Vec<Expr>) -> Expr {
    fixed_if(parts.iter().all(is_fixed), Expr::Union(parts))
}

pub(super) fn filter(nodes: Expr, predicates: Vec<Expr>) -> Expr {
    fixed_if(is_fixed(&nodes), Expr::Filter(nodes.into(), predicates.into_iter().map(condition).collect()))
}

/// `//a` is `/descendant::a`, unless it counts its nodes.
pub(super) fn path(start: Option<Expr>, steps: Vec<Step>) -> Expr {
    let mut kept: Vec<Step> = Vec::new();
    for mut step in steps.into_iter().filter(|step| !step.is_bare(Axis::Itself)) {
        let can_descend = step.axis == Axis::Child && step.by_position.is_empty();
        if kept.pop_if(|last| can_descend && last.is_bare(Axis::DescendantOrSelf)).is_some() {
            step.axis = Axis::Descendant;
        }
        kept.push(step);
    }
    fixed_if(start.as_ref().is_some_and(is_fixed), Expr::Path(start.map(Box::new), kept))
}

/// Nodes go to the left, and fixed ones to the right of those. `a/b = 'x'` is `a[b[. = 'x']]`.
pub(super) fn compare(comparison: Comparison, [left, right]: [Expr; 2]) -> Expr {
    let weight = |side: &Expr| (side.kind() == Type::Nodes, side.kind() == Type::Nodes && !is_fixed(side));
    if weight(&left) < weight(&right) {
        return compare(comparison.mirrored(), [right, left]);
    }
    let is_constant = matches!(right, Expr::Literal(_) | Expr::Number(_) | Expr::Fixed(_));
    match left {
        Expr::Path(None, mut steps) if is_constant && steps.iter().any(|step| step.axis != Axis::Attribute) => {
            let last = steps.pop().map(|last| last.with(Expr::Compare(comparison, [Expr::context(), right].into())));
            steps.extend(last);
            Expr::Call(Function::Boolean, vec![condition(Expr::Path(None, steps))])
        }
        left => Expr::Compare(comparison, [left, right].into()),
    }
}

pub(super) fn call(name: &str, mut arguments: Vec<Expr>) -> Result<Expr, String> {
    let Some(&(_, function, fewest, most, takes_nodes)) = FUNCTIONS.iter().find(|(known, ..)| *known == name) else {
        return Err(format!("XPath 1.0 has no function `{name}`; `re:test` and `re:replace` do most that it lacks"));
    };
    if !(fewest..=most).contains(&arguments.len()) {
        let (bound, count) = if arguments.len() < fewest { ("least", fewest) } else { ("most", most) };
        return Err(format!("`{name}` takes at {bound} {count} arguments, and is given {}", arguments.len()));
    }
    if takes_nodes && arguments.iter().any(|argument| argument.kind() != Type::Nodes) {
        return Err(format!("`{name}` needs nodes, and is given a value"));
    }
    match function {
        _ if arguments.is_empty() && most == 1 => arguments.push(Expr::context()),
        Function::Not | Function::Boolean => arguments = arguments.into_iter().map(condition).collect(),
        Function::Matches | Function::Replace => arguments[1] = pattern(name, &arguments[1..])?,
        _ => {}
    }
    Ok(Expr::Call(function, arguments))
}

fn pattern(name: &str, arguments: &[Expr]) -> Result<Expr, String> {
    let (pattern, flags) = match arguments {
        [Expr::Literal(pattern)] => (pattern, ""),
        [Expr::Literal(pattern), Expr::Literal(flags), ..] => (pattern, flags.as_str()),
        _ => return Err(format!("`{name}` needs its pattern and its flags in quotes")),
    };
    RegexBuilder::new(pattern).case_insensitive(flags.contains('i')).build().map(Expr::Pattern).map_err(|error| {
        let error = error.to_string();
        format!(
            "in the pattern of `{name}`, {}",
            error.lines().last().unwrap_or_default().trim_start_matches("error: ")
        )
    })
}
