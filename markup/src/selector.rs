//! A CSS selector or an XPath expression, and what it picks.

use std::borrow::Cow;

use rustc_hash::FxHashSet;
use serde_json::Value;

use crate::css::{self, takes::Take};
use crate::node::{Edge, Node};
use crate::tree::Kind;
use crate::xpath::expr::{Axis, Expr, Step, Test, Type};
use crate::xpath::parse::parse;
use crate::xpath::{Context, Namespaces, Search, plan};

/// It is a list of these.
pub struct Selector(Vec<(Expr, Take)>);

pub enum Hit<'a> {
    /// Or the document.
    Element(Node<'a>),
    /// A text, and the node that it is or came from.
    Text(Node<'a>, Cow<'a, str>),
    /// A number or a truth that XPath has worked out. `NaN` is null.
    Value(Value),
}

impl Selector {
    /// Text that starts with `/`, `./`, `..` or `(` is XPath, and all else is CSS. The error completes "which is not".
    pub fn parse(text: &str, namespaces: &Namespaces) -> Result<Self, String> {
        let text = text.trim();
        if text == "." || ["/", "./", "..", "("].iter().any(|start| text.starts_with(start)) {
            return Self::xpath(text, namespaces);
        }
        let compile = |(text, take)| Ok((css::compile(text, namespaces)?, take));
        let parts =
            css::takes::split(text).ok_or_else(String::new).and_then(|parts| parts.into_iter().map(compile).collect());
        parts.map(Self).map_err(|cause: String| match cause {
            _ if !cause.is_empty() => format!("a CSS selector: {cause}"),
            _ if parse(text, namespaces).is_ok() => {
                "a CSS selector; XPath starts with `/` or `./`, or is given as `xpath`".into()
            }
            _ => "a CSS selector such as `h1`, `h1::text` or `a::attr(href)`".to_owned(),
        })
    }

    pub fn xpath(text: &str, namespaces: &Namespaces) -> Result<Self, String> {
        parse(text, namespaces)
            .map(|expr| Self(vec![(expr, Take::Element)]))
            .map_err(|cause| format!("XPath 1.0: {cause}"))
    }

    /// Whether it gives the same in every scope.
    pub fn starts_at_root(&self) -> bool {
        self.0.iter().all(|(expr, _)| plan::is_fixed(expr))
    }

    /// False if it can only give texts or values.
    pub fn takes_elements(&self) -> bool {
        fn may_be_element(expr: &Expr) -> bool {
            match expr {
                Expr::Fixed(inner) | Expr::Filter(inner, _) => may_be_element(inner),
                Expr::Path(_, steps) => !matches!(
                    steps.last(),
                    Some(Step { axis: Axis::Attribute, .. } | Step { test: Test::Text | Test::Comment, .. })
                ),
                _ => expr.kind() == Type::Nodes,
            }
        }
        self.0.iter().all(|(expr, take)| *take == Take::Element && may_be_element(expr))
    }
}

impl<'a> Search<'a> {
    /// Gives `visit` what the selector picks from `scope`, in document order, for as long as it returns true.
    pub fn select(&self, Selector(parts): &'a Selector, scope: Node<'a>, visit: &mut dyn FnMut(Hit<'a>) -> bool) {
        let (context, mut seen) = (Context::at(scope.place), FxHashSet::default());
        let mut take = |place, take| self.give(self.node(place), take, &mut seen, visit);
        let [(expr, only)] = parts.as_slice() else {
            let mut found = Vec::new();
            for (expr, own) in parts {
                let first = parts.iter().position(|(_, other)| other == own).unwrap_or_default();
                self.each(expr, context, &mut |place| {
                    found.push((place, first));
                    true
                });
            }
            found.sort();
            found.dedup();
            found.into_iter().all(|(place, part)| take(place, &parts[part].1));
            return;
        };
        match expr.kind() {
            Type::Nodes => self.each(expr, context, &mut |place| take(place, only)),
            Type::Text => visit(Hit::Text(scope, self.text(expr, context))),
            Type::Truth => visit(Hit::Value(self.holds(expr, context).into())),
            Type::Number => {
                let number = self.number(expr, context);
                visit(Hit::Value(if number as i64 as f64 == number { (number as i64).into() } else { number.into() }))
            }
        };
    }

    /// The first element that it picks, or that holds what it picks. A true value stands for the scope.
    pub fn first_element(&self, selector: &'a Selector, scope: Node<'a>) -> Option<Node<'a>> {
        let mut found = None;
        self.select(selector, scope, &mut |hit| {
            found = match hit {
                Hit::Element(node) => Some(node),
                Hit::Text(node, _) => Some(node).filter(|node| node.kind() == Kind::Element).or(node.parent()),
                Hit::Value(value) => (value == true).then_some(scope),
            };
            found.is_none()
        });
        found
    }

    /// Matches can nest, and what lies in both is still given once.
    fn give(
        &self,
        node: Node<'a>,
        take: &'a Take,
        seen: &mut FxHashSet<(u32, *const Take)>,
        visit: &mut dyn FnMut(Hit<'a>) -> bool,
    ) -> bool {
        let text = |node: Node<'a>| Hit::Text(node, node.string().into());
        let attribute = |node: Node<'a>, name: &str| {
            self.effort.spend(node.attributes().len());
            Some(Hit::Text(node, node.attribute(name)?.into()))
        };
        let mut is_new = |node: Node| self.effort.spend(4) && seen.insert((node.place.node, take));
        match take {
            Take::Element if matches!(node.kind(), Kind::Element | Kind::Document) => visit(Hit::Element(node)),
            Take::Element => visit(text(node)),
            Take::OwnText => {
                node.children().filter(|child| self.effort.spend(1) && child.kind() == Kind::Text).map(text).all(visit)
            }
            Take::Attribute(name) => attribute(node, name).is_none_or(visit),
            Take::InnerAttribute(name) => {
                node.subtree().take_while(|node| is_new(*node)).filter_map(|node| attribute(node, name)).all(visit)
            }
            Take::InnerText if !is_new(node) => true,
            Take::InnerText => {
                let goes_on = node.pieces().all(|edge| match edge {
                    Edge::Open(piece) if piece.kind() == Kind::Text => visit(text(piece)),
                    _ => true,
                });
                goes_on && node.descendants().all(|inner| is_new(inner) || !self.effort.is_spent())
            }
        }
    }
}
