//! The grammar of XPath 1.0. An error says what is wrong, and where.

use super::Namespaces;
use super::expr::{Axis, Comparison, Expr, Name, Step, Test, Type};
use super::plan;
use super::tokens::{Token, split};

/// Brackets, steps and operators, one inside another. The search recurses as deep.
pub(crate) const MAX_DEPTH: usize = 100;

const AXES: [(&str, Axis); 13] = [
    ("ancestor", Axis::Ancestor),
    ("ancestor-or-self", Axis::AncestorOrSelf),
    ("attribute", Axis::Attribute),
    ("child", Axis::Child),
    ("descendant", Axis::Descendant),
    ("descendant-or-self", Axis::DescendantOrSelf),
    ("following", Axis::Following),
    ("following-sibling", Axis::FollowingSibling),
    ("namespace", Axis::Namespace),
    ("parent", Axis::Parent),
    ("preceding", Axis::Preceding),
    ("preceding-sibling", Axis::PrecedingSibling),
    ("self", Axis::Itself),
];
const NODE_TYPES: [&str; 4] = ["node", "text", "comment", "processing-instruction"];
/// From the loosest to the tightest.
const OPERATORS: [&[&str]; 4] = [&["=", "!="], &["<", "<=", ">", ">="], &["+", "-"], &["*", "div", "mod"]];

type Parsed<T = Expr> = Result<T, String>;

pub(crate) fn parse(text: &str, namespaces: &Namespaces) -> Parsed {
    let mut parser = Parser { tokens: &split(text)?, namespaces, depth: 0 };
    let expr = parser.expression()?;
    if parser.tokens.is_empty() { Ok(expr) } else { Err(parser.expected("an operator or the end")) }
}

/// A prefix that `namespaces` lacks means what the document writes.
pub(crate) fn name_test(name: &str, namespaces: &Namespaces, ignores_case: bool) -> Test {
    match name.split_once(':').map(|(prefix, local)| (prefix, namespaces.get(prefix), local)) {
        Some((_, Some(space), local)) => Test::In(space.clone(), (local != "*").then(|| local.to_owned())),
        Some((prefix, None, "*")) => Test::Prefix(prefix.to_owned()),
        _ => Test::Name(Name::new(name, ignores_case)),
    }
}

struct Parser<'t> {
    tokens: &'t [(Token<'t>, &'t str)],
    namespaces: &'t Namespaces,
    depth: usize,
}

impl<'t> Parser<'t> {
    fn peek(&self, ahead: usize) -> Option<Token<'t>> {
        self.tokens.get(ahead).map(|(token, _)| *token)
    }

    fn skip(&mut self, count: usize) {
        self.tokens = &self.tokens[count..];
    }

    fn eat(&mut self, wanted: &str) -> bool {
        let is_next = matches!(self.peek(0), Some(Token::Name(text) | Token::Sign(text)) if text == wanted);
        self.skip(is_next.into());
        is_next
    }

    fn expect(&mut self, sign: &str) -> Parsed<()> {
        if self.eat(sign) { Ok(()) } else { Err(self.expected(&format!("`{sign}`"))) }
    }

    fn expected(&self, what: &str) -> String {
        match self.tokens.first() {
            Some((_, rest)) => format!("expected {what} at `{}`", rest.chars().take(20).collect::<String>()),
            None => format!("expected {what} at its end"),
        }
    }

    fn deepen(&mut self) -> Parsed<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(format!("it has over {MAX_DEPTH} levels or steps; split it")) } else { Ok(()) }
    }

    fn list(&mut self, separator: &str, member: fn(&mut Self) -> Parsed) -> Parsed<Vec<Expr>> {
        let mut members = vec![member(self)?];
        while self.eat(separator) {
            members.push(member(self)?);
        }
        Ok(members)
    }

    fn expression(&mut self) -> Parsed {
        let depth = self.depth;
        self.deepen()?;
        let any = self.list("or", |parser| parser.list("and", |parser| parser.binary(0)).map(plan::all));
        self.depth = depth;
        any.map(plan::any)
    }

    fn binary(&mut self, level: usize) -> Parsed {
        let Some(operators) = OPERATORS.get(level) else { return self.unary() };
        let depth = self.depth;
        let mut left = self.binary(level + 1)?;
        while let Some(operator) = operators.iter().find(|operator| self.eat(operator)) {
            self.deepen()?;
            let both = [left, self.binary(level + 1)?];
            left = match *operator {
                "=" => plan::compare(Comparison::Equal, both),
                "!=" => plan::compare(Comparison::Unequal, both),
                "<" => plan::compare(Comparison::Less, both),
                "<=" => plan::compare(Comparison::AtMost, both),
                ">" => plan::compare(Comparison::Greater, both),
                ">=" => plan::compare(Comparison::AtLeast, both),
                "+" => Expr::Calculate(|left, right| left + right, both.into()),
                "-" => Expr::Calculate(|left, right| left - right, both.into()),
                "*" => Expr::Calculate(|left, right| left * right, both.into()),
                "div" => Expr::Calculate(|left, right| left / right, both.into()),
                _ => Expr::Calculate(|left, right| left % right, both.into()),
            };
        }
        self.depth = depth;
        Ok(left)
    }

    fn unary(&mut self) -> Parsed {
        if self.eat("-") {
            self.deepen()?;
            return Ok(Expr::Calculate(|_, right| -right, [Expr::Number(0.0), self.unary()?].into()));
        }
        let mut members = self.list("|", Self::path)?;
        if members.len() == 1 {
            return Ok(members.remove(0));
        }
        members.into_iter().map(|member| nodes(member, "`|`")).collect::<Parsed<_>>().map(plan::union)
    }

    fn path(&mut self) -> Parsed {
        let (depth, mut steps) = (self.depth, Vec::new());
        let start = match (self.peek(0), self.peek(1)) {
            (Some(Token::Sign("/")), Some(Token::Name(_) | Token::Sign("." | ".." | "@" | "*")))
            | (Some(Token::Sign("//")), _) => Some(Expr::Root),
            _ if self.eat("/") => return Ok(Expr::Root),
            _ => self.filtered()?,
        };
        if start.is_none() {
            steps.push(self.step()?);
        }
        while let Some(slashes) = ["/", "//"].into_iter().find(|slashes| self.eat(slashes)) {
            self.deepen()?;
            steps.extend((slashes == "//").then(|| Step::new(Axis::DescendantOrSelf, Test::Node)));
            steps.push(self.step()?);
        }
        self.depth = depth;
        match start {
            Some(alone) if steps.is_empty() => Ok(alone),
            start => Ok(plan::path(start.map(|start| nodes(start, "`/`")).transpose()?, steps)),
        }
    }

    /// A value that is no path, with its predicates.
    fn filtered(&mut self) -> Parsed<Option<Expr>> {
        let (value, length) = match (self.peek(0), self.peek(1)) {
            (Some(Token::Literal(text)), _) => (Expr::Literal(text.to_owned()), 1),
            (Some(Token::Number(number)), _) => (Expr::Number(number), 1),
            (Some(Token::Name(name)), Some(Token::Sign("("))) if !NODE_TYPES.contains(&name) => {
                self.skip(2);
                let is_bare = self.peek(0) == Some(Token::Sign(")"));
                let arguments = if is_bare { Vec::new() } else { self.list(",", Self::expression)? };
                self.expect(")")?;
                (plan::call(name, arguments)?, 0)
            }
            _ if self.eat("(") => (self.expression().and_then(|inside| self.expect(")").map(|()| inside))?, 0),
            _ => return Ok(None),
        };
        self.skip(length);
        let predicates = self.predicates()?;
        Ok(Some(if predicates.is_empty() { value } else { plan::filter(nodes(value, "`[`")?, predicates) }))
    }

    fn predicates(&mut self) -> Parsed<Vec<Expr>> {
        let mut predicates = Vec::new();
        while self.eat("[") {
            predicates.push(self.expression()?);
            self.expect("]")?;
        }
        Ok(predicates)
    }

    fn step(&mut self) -> Parsed<Step> {
        let axis = match (self.peek(0), self.peek(1)) {
            (Some(Token::Name(name)), Some(Token::Sign("::"))) => {
                self.skip(2);
                let advice = if self.peek(0) == Some(Token::Name("text")) { "; XPath writes `/text()`" } else { "" };
                let axis = AXES.iter().find(|(known, _)| *known == name);
                axis.ok_or_else(|| format!("`{name}` is not an axis{advice}")).map(|(_, axis)| *axis)?
            }
            _ if self.eat(".") => return Ok(Step::new(Axis::Itself, Test::Node)),
            _ if self.eat("..") => return Ok(Step::new(Axis::Parent, Test::Node)),
            _ if self.eat("@") => Axis::Attribute,
            _ => Axis::Child,
        };
        let step = Step::new(axis, self.test()?);
        Ok(self.predicates()?.into_iter().fold(step, Step::with))
    }

    fn test(&mut self) -> Parsed<Test> {
        let (test, length) = match (self.peek(0), self.peek(1), self.peek(2)) {
            (Some(Token::Sign("*")), ..) => (Test::Any, 1),
            (Some(Token::Name(name)), Some(Token::Sign("(")), inside) => {
                let test = match (name, inside) {
                    ("node", _) => Test::Node,
                    ("text", _) => Test::Text,
                    ("comment", _) => Test::Comment,
                    ("processing-instruction", Some(Token::Literal(target))) => Test::Instruction(Some(target.into())),
                    ("processing-instruction", _) => Test::Instruction(None),
                    _ => return Err(format!("a function cannot be a step; write `{name}(…)` around the path")),
                };
                self.skip(if matches!(test, Test::Instruction(Some(_))) { 3 } else { 2 });
                return self.expect(")").map(|()| test);
            }
            (Some(Token::Name(name)), ..) => (name_test(name, self.namespaces, false), 1),
            _ => return Err(self.expected("a name")),
        };
        self.skip(length);
        Ok(test)
    }
}

fn nodes(expr: Expr, user: &str) -> Parsed {
    if expr.kind() == Type::Nodes { Ok(expr) } else { Err(format!("{user} needs nodes, and is given a value")) }
}
