//! Runs a query of RFC 9535.

use std::borrow::Cow;
use std::cell::RefCell;
use std::cmp::Ordering;
use std::rc::Rc;

use regex::Regex;
use rustc_hash::FxHashMap;
use serde_json::Value;

use crate::effort::Effort;

/// Each node that is found costs this much, which also bounds the memory of `$..*..*..*`.
const STEPS: usize = 16;

#[derive(Debug)]
pub(super) struct Query {
    /// It starts with `$`, and not with `@`.
    pub is_absolute: bool,
    pub segments: Vec<Segment>,
}

#[derive(Debug)]
pub(super) struct Segment {
    pub descends: bool,
    pub picks: Vec<Pick>,
}

#[derive(Debug)]
pub(super) enum Pick {
    Name(String),
    Every,
    Index(i64),
    Slice(Option<i64>, Option<i64>, i64),
    Filter(Test),
}

#[derive(Debug)]
pub(super) enum Test {
    Any(Vec<Test>),
    All(Vec<Test>),
    Not(Box<Test>),
    Exists(Query),
    /// Holds if the two stand in one of these orders.
    Compare(Operand, &'static [Ordering], Operand),
    /// `match` if it must fit the whole text, and otherwise `search`. A literal pattern is compiled once.
    Matches {
        text: Operand,
        pattern: Operand,
        compiled: Option<Regex>,
        is_whole: bool,
    },
}

#[derive(Debug)]
pub(super) enum Operand {
    Literal(Value),
    /// The value of its only node.
    Only(Query),
    Length(Box<Operand>),
    Count(Query),
}

/// In the standard's patterns, a dot does not match a carriage return either.
pub(super) fn compile(pattern: &str, is_whole: bool) -> Result<Regex, regex::Error> {
    Regex::new(&if is_whole { format!(r"(?R)\A(?:{pattern})\z") } else { format!("(?R){pattern}") })
}

impl Query {
    pub(super) fn find<'v>(&self, root: &'v Value, effort: &Effort) -> Vec<&'v Value> {
        // The run shares the result until it is dropped, which would force a copy.
        let nodes = Run { root, effort, absolute: RefCell::default() }.nodes(self, root);
        Rc::unwrap_or_clone(nodes)
    }

    pub(super) fn ends_in_members(&self) -> bool {
        let is_one = |pick: &Pick| matches!(pick, Pick::Name(_) | Pick::Index(_));
        self.segments.last().is_some_and(|last| !last.picks.iter().all(is_one))
    }

    pub(super) fn is_singular(&self) -> bool {
        self.segments
            .iter()
            .all(|segment| !segment.descends && matches!(segment.picks[..], [Pick::Name(_) | Pick::Index(_)]))
    }
}

struct Run<'v, 'e> {
    root: &'v Value,
    effort: &'e Effort,
    /// The nodes of each query that starts at the root, by its address.
    absolute: RefCell<FxHashMap<*const Query, Rc<Vec<&'v Value>>>>,
}

fn children(value: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|object| object.values()))
}

impl<'v> Run<'v, '_> {
    fn nodes(&self, query: &Query, current: &'v Value) -> Rc<Vec<&'v Value>> {
        if let Some(known) = self.absolute.borrow().get(&std::ptr::from_ref(query)) {
            return known.clone();
        }
        let mut nodes = vec![if query.is_absolute { self.root } else { current }];
        for segment in &query.segments {
            let (mut waiting, mut found) = (nodes, Vec::new());
            waiting.reverse();
            while let Some(node) = waiting.pop().filter(|_| self.effort.spend(STEPS)) {
                let before = found.len();
                segment.picks.iter().for_each(|pick| self.pick(pick, node, &mut found));
                self.effort.spend(STEPS * (found.len() - before));
                waiting.extend(children(node).rev().take_while(|_| segment.descends));
            }
            nodes = found;
        }
        let nodes = Rc::new(nodes);
        self.absolute.borrow_mut().extend(query.is_absolute.then(|| (std::ptr::from_ref(query), nodes.clone())));
        nodes
    }

    fn pick(&self, pick: &Pick, node: &'v Value, found: &mut Vec<&'v Value>) {
        let list = node.as_array().map_or(&[][..], Vec::as_slice);
        let length = list.len() as i64;
        let from_start = |index: i64| if index < 0 { length + index } else { index };
        match pick {
            Pick::Name(name) => found.extend(node.get(name)),
            Pick::Every => found.extend(children(node)),
            Pick::Index(index) => {
                found.extend(usize::try_from(from_start(*index)).ok().and_then(|index| list.get(index)))
            }
            Pick::Filter(test) => found.extend(children(node).filter(|child| self.holds(test, child))),
            Pick::Slice(_, _, 0) => {}
            Pick::Slice(start, end, step) => {
                // Backwards, the start is the upper bound and is included.
                let (low, high, shift) = if *step > 0 { (start, end, 0) } else { (end, start, 1) };
                let bound = |index: &Option<i64>, open| {
                    index.map_or(open, |index| (from_start(index) + shift).clamp(0, length))
                };
                let part = list.get(bound(low, 0) as usize..bound(high, length) as usize).unwrap_or_default().iter();
                let stride = step.unsigned_abs() as usize;
                if *step > 0 { found.extend(part.step_by(stride)) } else { found.extend(part.rev().step_by(stride)) }
            }
        }
    }

    fn holds(&self, test: &Test, current: &'v Value) -> bool {
        self.effort.spend(STEPS)
            && match test {
                Test::Any(tests) => tests.iter().any(|test| self.holds(test, current)),
                Test::All(tests) => tests.iter().all(|test| self.holds(test, current)),
                Test::Not(test) => !self.holds(test, current),
                Test::Exists(query) => !self.nodes(query, current).is_empty(),
                Test::Compare(left, orders, right) => match (self.value(left, current), self.value(right, current)) {
                    (Some(left), Some(right)) => self.order(&left, &right).is_some_and(|order| orders.contains(&order)),
                    (left, right) => left.is_none() && right.is_none() && orders.contains(&Ordering::Equal),
                },
                Test::Matches { text, pattern, compiled, is_whole } => {
                    let text = self.value(text, current);
                    let made = || {
                        let pattern = self.value(pattern, current).filter(|_| self.effort.spend(10_000))?;
                        compile(pattern.as_str()?, *is_whole).ok().map(Cow::Owned)
                    };
                    let text =
                        text.as_ref().and_then(|text| text.as_str()).filter(|text| self.effort.spend_bytes(text.len()));
                    text.zip(compiled.as_ref().map(Cow::Borrowed).or_else(made))
                        .is_some_and(|(text, regex)| regex.is_match(text))
                }
            }
    }

    fn value<'o>(&self, operand: &'o Operand, current: &'v Value) -> Option<Cow<'o, Value>>
    where
        'v: 'o,
    {
        Some(match operand {
            Operand::Literal(value) => Cow::Borrowed(value),
            Operand::Only(query) => {
                Cow::Borrowed(<[&Value; 1]>::try_from(self.nodes(query, current).as_slice()).ok()?[0])
            }
            Operand::Count(query) => Cow::Owned(self.nodes(query, current).len().into()),
            Operand::Length(inner) => Cow::Owned(match &*self.value(inner, current)? {
                Value::String(text) if self.effort.spend_bytes(text.len()) => text.chars().count().into(),
                Value::Array(list) => list.len().into(),
                Value::Object(object) => object.len().into(),
                _ => return None,
            }),
        })
    }

    /// Only numbers and strings have an order. Anything can be equal.
    fn order(&self, left: &Value, right: &Value) -> Option<Ordering> {
        let same = |left, right| self.effort.spend(4) && self.order(left, right) == Some(Ordering::Equal);
        let is_equal = match (left, right) {
            (Value::Number(left), Value::Number(right)) => {
                let whole = left.as_i128().zip(right.as_i128()).map(|(left, right)| left.cmp(&right));
                return whole.or_else(|| left.as_f64()?.partial_cmp(&right.as_f64()?));
            }
            (Value::String(left), Value::String(right)) => return Some(left.cmp(right)),
            (Value::Array(left), Value::Array(right)) => {
                left.len() == right.len() && left.iter().zip(right).all(|(left, right)| same(left, right))
            }
            (Value::Object(left), Value::Object(right)) => {
                left.len() == right.len()
                    && left.iter().all(|(key, left)| right.get(key).is_some_and(|right| same(left, right)))
            }
            _ => left == right,
        };
        is_equal.then_some(Ordering::Equal)
    }
}
