//! What the functions do. `plan` has checked their arguments.

use std::borrow::Cow;

use memchr::memmem;
use regex::{Captures, Regex};

use super::eval::is_space;
use super::expr::Expr;
use super::matching::{declared, local};
use super::plan::Function;
use super::{Context, Search, recall};
use crate::tree::Kind;

/// In a longer part of the page's text, a literal is looked up among its occurrences.
const LONG_TEXT: usize = 512;

fn round(number: f64) -> f64 {
    (number + 0.5).floor().copysign(number)
}

impl<'a> Search<'a> {
    pub(super) fn call_for_truth(&self, function: Function, arguments: &'a [Expr], context: Context) -> bool {
        let (text, node) = (|index: usize| self.scanned(&arguments[index], context), self.node(context.place));
        match (function, arguments) {
            (Function::Boolean, [inner]) => self.holds(inner, context),
            (Function::Not, [inner]) => !self.holds(inner, context),
            (Function::StartsWith, [whole, _]) => self.text(whole, context).starts_with(&*text(1)),
            (Function::Contains, [whole, part]) => self.contains(&self.text(whole, context), part, context),
            (Function::Matches, [_, Expr::Pattern(pattern), ..]) => self.effort.spend(8) && pattern.is_match(&text(0)),
            (Function::HasSameNode, _) => self.have_same_node(arguments, context),
            (Function::HasClass, _) => self.attribute(node, "class").is_some_and(|classes| {
                (0..arguments.len())
                    .map(text)
                    .all(|wanted| classes.split_ascii_whitespace().any(|class| class == wanted))
            }),
            (Function::Lang, _) => {
                let own =
                    self.upwards(Some(node)).find_map(|node| node.attribute("xml:lang").or(node.attribute("lang")));
                let wanted = text(0);
                own.and_then(|own| own.split_at_checked(wanted.len())).is_some_and(|(start, rest)| {
                    start.eq_ignore_ascii_case(&wanted) && (rest.is_empty() || rest.starts_with('-'))
                })
            }
            _ => function == Function::True,
        }
    }

    /// Nested elements share their text, so searching each one's would cost the page once for each level.
    fn contains(&self, whole: &str, part: &'a Expr, context: Context) -> bool {
        let all = &self.tree.text;
        let start = (whole.as_ptr() as usize).wrapping_sub(all.as_ptr() as usize);
        match part {
            Expr::Literal(literal) if whole.len() > LONG_TEXT && start < all.len() && !literal.is_empty() => {
                let places = recall(&self.occurrences, part, || {
                    let finder = memmem::Finder::new(literal);
                    let next = |from: usize| Some((from + finder.find(&all.as_bytes()[from..])?) as u32);
                    let places = std::iter::successors(next(0), |last| next(*last as usize + 1));
                    places.take_while(|_| self.effort.spend_bytes(literal.len())).collect()
                });
                let next = places.get(places.partition_point(|place| (*place as usize) < start));
                next.is_some_and(|place| *place as usize + literal.len() <= start + whole.len())
            }
            _ => self.effort.spend_bytes(whole.len()) && whole.contains(&*self.scanned(part, context)),
        }
    }

    pub(super) fn call_for_number(&self, function: Function, arguments: &'a [Expr], context: Context) -> f64 {
        let number = || self.number(&arguments[0], context);
        match function {
            Function::Last => context.size as f64,
            Function::Position => context.position as f64,
            Function::Count => self.count(&arguments[0], context) as f64,
            Function::StringLength => self.scanned(&arguments[0], context).chars().count() as f64,
            Function::Sum => {
                self.nodes(&arguments[0], context).iter().fold(0.0, |sum, place| sum + self.read_number(*place))
            }
            Function::Floor => number().floor(),
            Function::Ceiling => number().ceil(),
            Function::Round => round(number()),
            _ => number(),
        }
    }

    pub(super) fn call_for_text(&self, function: Function, arguments: &'a [Expr], context: Context) -> Cow<'a, str> {
        let text = |index: usize| self.scanned(&arguments[index], context);
        let made: String = match (function, arguments) {
            (Function::Name | Function::LocalName | Function::NamespaceUri, [nodes]) => {
                let Some(node) = self.first(nodes, context).map(|place| self.node(place)) else { return "".into() };
                let prefix = declared(node.name()).filter(|_| self.tree.is_xml && node.kind() == Kind::Attribute);
                return Cow::Borrowed(match function {
                    Function::NamespaceUri => self.namespace(node),
                    Function::LocalName if self.tree.is_xml => prefix.unwrap_or(local(node.name())),
                    _ => prefix.unwrap_or(node.name()),
                });
            }
            (Function::Concat, _) => (0..arguments.len()).map(text).collect(),
            (Function::SubstringBefore, _) => text(0).split_once(&*text(1)).map_or("", |(before, _)| before).into(),
            (Function::SubstringAfter, _) => text(0).split_once(&*text(1)).map_or("", |(_, after)| after).into(),
            (Function::Substring, [_, start, length @ ..]) => {
                let start = round(self.number(start, context));
                let end = length.first().map_or(f64::INFINITY, |length| start + round(self.number(length, context)));
                text(0)
                    .chars()
                    .zip(1..)
                    .filter(|(_, at)| (start..end).contains(&f64::from(*at)))
                    .map(|(c, _)| c)
                    .collect()
            }
            (Function::NormalizeSpace, _) => {
                text(0).split(is_space).filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
            }
            (Function::Translate, _) => {
                let (whole, from, to) = (text(0), text(1), text(2).chars().collect::<Vec<_>>());
                let swap = |c| from.chars().position(|old| old == c).map_or(Some(c), |index| to.get(index).copied());
                whole.chars().take_while(|_| self.effort.spend_bytes(from.len())).filter_map(swap).collect()
            }
            (Function::Replace, [_, Expr::Pattern(pattern), ..]) => self.replace(&text(0), pattern, &text(2), &text(3)),
            _ => return self.text(&arguments[0], context),
        };
        self.effort.spend(8 + made.len());
        made.into()
    }

    /// As in Python, `\1` stands for the first group.
    fn replace(&self, text: &str, pattern: &Regex, flags: &str, with: &str) -> String {
        let fill = |groups: &Captures| {
            let mut parts = with.split('\\');
            let mut filled = parts.next().unwrap_or_default().to_owned();
            for part in parts {
                match part.chars().next().and_then(|first| first.to_digit(10)) {
                    Some(group) => {
                        filled.extend([groups.get(group as usize).map_or("", |found| found.as_str()), &part[1..]])
                    }
                    None => filled.extend(["\\", part]),
                }
            }
            if self.effort.spend(16 + filled.len()) { filled } else { String::new() }
        };
        pattern.replacen(text, usize::from(!flags.contains('g')), fill).into_owned()
    }
}
