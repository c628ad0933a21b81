//! A compiled expression. With no variables, each one's type is known before it runs.

use html5ever::LocalName;
use regex::Regex;
use selectors::attr::{AttrSelectorOperator, CaseSensitivity};
use selectors::parser::AnPlusB;

use super::signatures::Function;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Nodes,
    Text,
    Number,
    Truth,
}

pub(crate) enum Expr {
    Or(Vec<Expr>),
    And(Vec<Expr>),
    Compare(Comparison, Box<[Expr; 2]>),
    Calculate(fn(f64, f64) -> f64, Box<[Expr; 2]>),
    Union(Vec<Expr>),
    Literal(String),
    Number(f64),
    Call(Function, Vec<Expr>),
    /// The second argument of `re:test` and `re:replace`.
    Pattern(Regex),
    Root,
    /// From some nodes, or else from the context.
    Path(Option<Box<Expr>>, Vec<Step>),
    Filter(Box<Expr>, Vec<Expr>),
    /// Nodes that are the same in every context.
    Fixed(Box<Expr>),
    Has(Trait),
}

impl Expr {
    pub(crate) fn kind(&self) -> Type {
        match self {
            Self::Or(_) | Self::And(_) | Self::Compare(..) | Self::Has(_) => Type::Truth,
            Self::Calculate(..) | Self::Number(_) => Type::Number,
            Self::Literal(_) | Self::Pattern(_) => Type::Text,
            Self::Call(function, _) => function.gives(),
            Self::Union(_) | Self::Root | Self::Path(..) | Self::Filter(..) | Self::Fixed(_) => Type::Nodes,
        }
    }

    /// `.`
    pub(crate) fn context() -> Self {
        Self::Path(None, Vec::new())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    pub(super) fn holds<T: PartialOrd>(self, left: T, right: T) -> bool {
        match self {
            Self::Equal => left == right,
            Self::Unequal => left != right,
            Self::Less => left < right,
            Self::AtMost => left <= right,
            Self::Greater => left > right,
            Self::AtLeast => left >= right,
        }
    }

    /// The same, with its sides changed over.
    pub(super) fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::AtMost => Self::AtLeast,
            Self::Greater => Self::Less,
            Self::AtLeast => Self::AtMost,
            _ => self,
        }
    }

    pub(super) fn is_order(self) -> bool {
        !matches!(self, Self::Equal | Self::Unequal)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Axis {
    Ancestor,
    AncestorOrSelf,
    Attribute,
    Child,
    Descendant,
    DescendantOrSelf,
    Following,
    FollowingSibling,
    Namespace,
    Parent,
    Preceding,
    PrecedingSibling,
    Itself,
    /// CSS's `+`, forwards and backwards.
    NextElement,
    PreviousElement,
}

pub(crate) struct Step {
    pub axis: Axis,
    pub test: Test,
    /// The first predicates, as far as none asks for a position.
    pub conditions: Vec<Expr>,
    /// The other predicates.
    pub by_position: Vec<Expr>,
    /// CSS sees a browser's tree. XPath sees an element that the parser added only where a step names it.
    pub sees_implied: bool,
}

pub(crate) enum Test {
    Node,
    Text,
    Comment,
    Instruction(Option<String>),
    /// `*`
    Any,
    Name(Name),
    /// `prefix:*`, as the document writes it.
    Prefix(String),
    /// A namespace, and a name in it or else any.
    In(String, Option<String>),
}

pub(crate) struct Name {
    pub written: String,
    pub lower: LocalName,
    /// In XML too. In HTML, case never counts.
    pub ignores_case: bool,
}

impl Name {
    pub(crate) fn new(written: &str, ignores_case: bool) -> Self {
        Self { written: written.to_owned(), lower: written.to_ascii_lowercase().into(), ignores_case }
    }
}

/// What CSS can ask of an element, and XPath cannot ask as cheaply.
pub(crate) enum Trait {
    Attribute(String, Option<(AttrSelectorOperator, String, CaseSensitivity)>),
    Rank { formula: AnPlusB, of_name: bool, from_end: bool },
    Empty,
    OnlyText,
}
