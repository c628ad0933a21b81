//! The grammar of RFC 9535.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use serde_json::Value;

use super::query::{Operand, Pick, Query, Segment, Test, compile};

const MAX_DEPTH: usize = 32;
/// The largest whole number that JSON is sure to hold.
const MAX_INDEX: u64 = (1 << 53) - 1;
/// `!=` is the opposite of `==`.
const COMPARISONS: [(&str, &[Ordering]); 6] = [
    ("==", &[Equal]),
    ("!=", &[Equal]),
    ("<=", &[Less, Equal]),
    (">=", &[Greater, Equal]),
    ("<", &[Less]),
    (">", &[Greater]),
];

type Parsed<T> = Result<T, String>;

pub(super) fn parse(text: &str) -> Parsed<Query> {
    let mut parser = Parser { rest: text, depth: 0 };
    let query = parser.query()?;
    if parser.rest.is_empty() { Ok(query) } else { Err(parser.expected("`.` or `[`")) }
}

struct Parser<'t> {
    rest: &'t str,
    depth: usize,
}

impl<'t> Parser<'t> {
    /// Passes over white space only if the sign follows it.
    fn eat(&mut self, sign: &str) -> bool {
        self.rest.trim_ascii_start().strip_prefix(sign).inspect(|rest| self.rest = rest).is_some()
    }

    fn is_at(&mut self, starts: impl Fn(char) -> bool) -> bool {
        self.rest = self.rest.trim_ascii_start();
        self.rest.starts_with(starts)
    }

    fn expect(&mut self, sign: &str) -> Parsed<()> {
        if self.eat(sign) { Ok(()) } else { Err(self.expected(&format!("`{sign}`"))) }
    }

    fn expected(&self, what: &str) -> String {
        match self.rest {
            "" => format!("it ends where {what} should come"),
            rest => format!("{what} should come in place of `{}`", rest.chars().take(20).collect::<String>()),
        }
    }

    fn take(&mut self, belongs: impl Fn(char) -> bool) -> &'t str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !belongs(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn list<T>(&mut self, separator: &str, member: fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut members = vec![member(self)?];
        while self.eat(separator) {
            members.push(member(self)?);
        }
        Ok(members)
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.depth += 1;
        let inside = if self.depth > MAX_DEPTH { Err(format!("it has over {MAX_DEPTH} levels")) } else { read(self) };
        self.depth -= 1;
        inside
    }

    fn query(&mut self) -> Parsed<Query> {
        let (is_absolute, mut segments) = (!self.eat("@"), Vec::new());
        if is_absolute {
            self.expect("$")?;
        }
        while let Some(start) = ["..[", "..", ".", "["].into_iter().find(|start| self.eat(start)) {
            let picks = if start.ends_with('[') {
                self.list(",", Self::pick).and_then(|picks| self.expect("]").map(|()| picks))?
            } else if self.rest.starts_with('*') && self.eat("*") {
                vec![Pick::Every]
            } else if self.rest.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_' || !c.is_ascii()) {
                vec![Pick::Name(self.take(|c| c.is_ascii_alphanumeric() || c == '_' || !c.is_ascii()).to_owned())]
            } else {
                return Err(self.expected("a name, or an odd one as in `['@type']`,"));
            };
            segments.push(Segment { descends: start.starts_with(".."), picks });
        }
        Ok(Query { is_absolute, segments })
    }

    fn pick(&mut self) -> Parsed<Pick> {
        if self.is_at(|c| c == '"' || c == '\'') {
            return self.string().map(Pick::Name);
        } else if self.eat("*") {
            return Ok(Pick::Every);
        } else if self.eat("?") {
            return self.test().map(Pick::Filter);
        }
        let start = self.index()?;
        if !self.eat(":") {
            return start.map(Pick::Index).ok_or_else(|| self.expected("an index, a name in quotes, `*` or `?`"));
        }
        let end = self.index()?;
        Ok(Pick::Slice(start, end, if self.eat(":") { self.index()?.unwrap_or(1) } else { 1 }))
    }

    fn index(&mut self) -> Parsed<Option<i64>> {
        if !self.is_at(|c| c == '-' || c.is_ascii_digit()) {
            return Ok(None);
        }
        let digits = self.take(|c| c == '-' || c.is_ascii_digit());
        let index =
            digits.parse().ok().filter(|index: &i64| index.to_string() == digits && index.unsigned_abs() <= MAX_INDEX);
        index.map(Some).ok_or_else(|| format!("{digits} is not an index"))
    }

    /// It has JSON's escapes, in either kind of quotes.
    fn string(&mut self) -> Parsed<String> {
        let mut chars = self.rest.chars();
        let (quote, mut json) = (chars.next(), String::from('"'));
        loop {
            match chars.next().ok_or("a quote is not closed")? {
                c if Some(c) == quote => break,
                '"' => json.push_str("\\\""),
                '\\' => match chars.next() {
                    Some('\'') if quote == Some('\'') => json.push('\''),
                    escaped => json.extend(std::iter::once('\\').chain(escaped)),
                },
                c => json.push(c),
            }
        }
        self.rest = chars.as_str();
        serde_json::from_str(&(json + "\""))
            .map_err(|_| r"a string has a bad escape; write `\\` for a backslash".to_owned())
    }

    fn test(&mut self) -> Parsed<Test> {
        self.nested(|parser| parser.list("||", |parser| parser.list("&&", Self::basic).map(Test::All))).map(Test::Any)
    }

    fn basic(&mut self) -> Parsed<Test> {
        let (is_negated, start) = (self.eat("!"), self.rest);
        let test = if self.eat("(") {
            self.test().and_then(|inside| self.expect(")").map(|()| inside))?
        } else if let Some(name) = ["match(", "search("].into_iter().find(|name| self.eat(name)) {
            self.matches(name == "match(")?
        } else {
            let query = self.is_at(|c| c == '@' || c == '$').then(|| self.query()).transpose()?;
            match query.filter(|_| is_negated || !self.is_at(|c| "=!<>".contains(c))) {
                Some(query) => Test::Exists(query),
                None if is_negated => return Err(self.expected("a path or `(`")),
                None => {
                    self.rest = start;
                    self.comparison()?
                }
            }
        };
        Ok(if is_negated { Test::Not(test.into()) } else { test })
    }

    fn comparison(&mut self) -> Parsed<Test> {
        let left = self.operand()?;
        let found = COMPARISONS.into_iter().find(|(sign, _)| self.eat(sign));
        let (sign, orders) = found.ok_or_else(|| self.expected("`==`, `!=`, `<`, `<=`, `>` or `>=`"))?;
        let test = Test::Compare(left, orders, self.operand()?);
        Ok(if sign == "!=" { Test::Not(test.into()) } else { test })
    }

    fn matches(&mut self, is_whole: bool) -> Parsed<Test> {
        let (text, (), pattern, ()) = (self.operand()?, self.expect(",")?, self.operand()?, self.expect(")")?);
        let compiled = match &pattern {
            Operand::Literal(Value::String(pattern)) => {
                Some(compile(pattern, is_whole).map_err(|_| format!("`{pattern}` is not a regular expression"))?)
            }
            _ => None,
        };
        Ok(Test::Matches { text, pattern, compiled, is_whole })
    }

    fn operand(&mut self) -> Parsed<Operand> {
        if let Some(name) = ["length(", "count(", "value("].into_iter().find(|name| self.eat(name)) {
            let called = match name {
                "length(" => Operand::Length(self.nested(Self::operand)?.into()),
                "count(" => Operand::Count(self.query()?),
                _ => Operand::Only(self.query()?),
            };
            return self.expect(")").map(|()| called);
        } else if self.is_at(|c| c == '@' || c == '$') {
            let many = "a path that can give many values is compared; put it in `value()` or `count()`";
            return Some(self.query()?).filter(Query::is_singular).map(Operand::Only).ok_or_else(|| many.to_owned());
        } else if self.is_at(|c| c == '"' || c == '\'') {
            return Ok(Operand::Literal(self.string()?.into()));
        }
        let problem = self.expected("a path, a number, a string in quotes, true, false or null");
        let word = self.take(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
        serde_json::from_str(word).map(Operand::Literal).map_err(|_| problem)
    }
}
