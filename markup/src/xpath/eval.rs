//! An expression's value as a truth, a number or a string, with XPath's conversions and comparisons.

use std::borrow::Cow;
use std::collections::HashSet;
use std::rc::Rc;

use super::expr::{Comparison, Expr, Type};
use super::{Search, recall};
use crate::node::Place;

/// What one operator costs, in looks at a node.
const STEPS: usize = 3;

#[derive(Clone, Copy)]
pub(crate) struct Context {
    pub place: Place,
    pub position: usize,
    pub size: usize,
}

impl Context {
    pub(crate) fn at(place: Place) -> Self {
        Self { place, position: 1, size: 1 }
    }
}

pub(super) fn is_space(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\n' | '\r')
}

/// Like lxml, and unlike the standard, this takes an exponent.
fn to_number(text: &str) -> f64 {
    let text = text.trim_matches(is_space);
    let is_plain = !text.starts_with('+') && text.bytes().all(|byte| byte.is_ascii_digit() || b".-+eE".contains(&byte));
    text.parse().ok().filter(|_| is_plain).unwrap_or(f64::NAN)
}

fn to_text(number: f64) -> Cow<'static, str> {
    match number {
        0.0 => "0".into(),
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ => number.to_string().into(),
    }
}

impl<'a> Search<'a> {
    pub(crate) fn holds(&self, expr: &'a Expr, context: Context) -> bool {
        self.effort.spend(STEPS)
            && match (expr, expr.kind()) {
                (Expr::Has(wanted), _) => self.has(wanted, self.node(context.place)),
                (Expr::Or(parts), _) => parts.iter().any(|part| self.holds(part, context)),
                (Expr::And(parts), _) => parts.iter().all(|part| self.holds(part, context)),
                (Expr::Compare(comparison, both), _) => self.compare(*comparison, both, context),
                (Expr::Call(function, arguments), Type::Truth) => self.call_for_truth(*function, arguments, context),
                (_, Type::Nodes) => self.exists(expr, context),
                (_, Type::Number) => self.number(expr, context).abs() > 0.0,
                _ => !self.text(expr, context).is_empty(),
            }
    }

    pub(crate) fn number(&self, expr: &'a Expr, context: Context) -> f64 {
        self.effort.spend(STEPS);
        match (expr, expr.kind()) {
            (Expr::Number(number), _) => *number,
            (Expr::Calculate(operator, both), _) => {
                operator(self.number(&both[0], context), self.number(&both[1], context))
            }
            (Expr::Call(function, arguments), Type::Number) => self.call_for_number(*function, arguments, context),
            (_, Type::Truth) => self.holds(expr, context).into(),
            _ => to_number(&self.scanned(expr, context)),
        }
    }

    /// The string of a node costs nothing until it is read.
    pub(crate) fn text(&self, expr: &'a Expr, context: Context) -> Cow<'a, str> {
        self.effort.spend(STEPS);
        match (expr, expr.kind()) {
            (Expr::Literal(text), _) => text.into(),
            (_, Type::Nodes) => self.first(expr, context).map_or("", |place| self.node(place).string()).into(),
            (_, Type::Number) => to_text(self.number(expr, context)),
            (_, Type::Truth) => if self.holds(expr, context) { "true" } else { "false" }.into(),
            (Expr::Call(function, arguments), _) => self.call_for_text(*function, arguments, context),
            _ => "".into(),
        }
    }

    /// A string that will be read to its end.
    pub(super) fn scanned(&self, expr: &'a Expr, context: Context) -> Cow<'a, str> {
        let text = self.text(expr, context);
        if self.effort.spend_bytes(text.len()) { text } else { "".into() }
    }

    pub(super) fn read(&self, place: Place) -> &'a str {
        let text = self.node(place).string();
        if self.effort.spend_bytes(text.len()) { text } else { "" }
    }

    pub(super) fn read_number(&self, place: Place) -> f64 {
        to_number(self.read(place))
    }

    /// The string of each node, or the one of a value.
    pub(super) fn each_string(&self, expr: &'a Expr, context: Context, visit: &mut dyn FnMut(&str)) {
        if expr.kind() == Type::Nodes {
            self.nodes(expr, context).iter().for_each(|place| visit(self.read(*place)));
        } else {
            visit(&self.scanned(expr, context));
        }
    }

    /// If only one side is nodes, it is the left.
    fn compare(&self, comparison: Comparison, [left, right]: &'a [Expr; 2], context: Context) -> bool {
        let any = |test: &dyn Fn(Place) -> bool| !self.each(left, context, &mut |place| !test(place));
        let any_number = |bound: f64| any(&|place| comparison.holds(self.read_number(place), bound));
        match (left.kind(), right.kind()) {
            (Type::Nodes, Type::Nodes) if comparison.is_order() => {
                let widest =
                    if matches!(comparison, Comparison::Less | Comparison::AtMost) { f64::max } else { f64::min };
                any_number(
                    self.nodes(right, context).iter().map(|place| self.read_number(*place)).fold(f64::NAN, widest),
                )
            }
            (Type::Nodes, Type::Nodes) => {
                let gather =
                    || self.nodes(right, context).iter().map(|place| self.read(*place)).collect::<HashSet<_>>();
                let others = if matches!(right, Expr::Fixed(_)) {
                    recall(&self.strings, right, gather)
                } else {
                    Rc::new(gather())
                };
                any(&|place| match (comparison, others.contains(self.read(place))) {
                    (Comparison::Equal, is_among) => is_among,
                    (_, is_among) => others.len() > usize::from(is_among),
                })
            }
            (Type::Nodes, Type::Truth) => comparison.holds(self.holds(left, context), self.holds(right, context)),
            (Type::Nodes, Type::Text) if !comparison.is_order() => {
                let text = self.scanned(right, context);
                any(&|place| comparison.holds(self.node(place).string(), &text))
            }
            (Type::Nodes, _) => any_number(self.number(right, context)),
            (Type::Truth, _) | (_, Type::Truth) if !comparison.is_order() => {
                comparison.holds(self.holds(left, context), self.holds(right, context))
            }
            (Type::Text, Type::Text) if !comparison.is_order() => {
                comparison.holds(self.text(left, context), self.scanned(right, context))
            }
            _ => comparison.holds(self.number(left, context), self.number(right, context)),
        }
    }
}
