//! Has the `selectors` crate parse a selector, and tells it of our pseudo-classes.

use std::fmt;

use cssparser::{CowRcStr, ParseError, Parser, ToCss};
use precomputed_hash::PrecomputedHash;
use selectors::SelectorList;
use selectors::attr::NamespaceConstraint;
use selectors::parser::{self, ParseRelative, Selector, SelectorParseErrorKind};

const CHECKED: &str = "self::input[@checked][re:test(@type, '^(checkbox|radio)$', 'i')] or self::option[@selected]";
const LINK: &str = "(@href or @xlink:href) and (self::a or self::area or self::link)";

macro_rules! disabled {
    () => {
        "((self::button or self::input or self::select or self::textarea or self::fieldset) and (@disabled or
            ancestor-or-self::*[parent::fieldset[@disabled]][not(self::legend) or preceding-sibling::legend]) or
        (self::option or self::optgroup) and
            (@disabled or self::option/parent::optgroup[@disabled] or ancestor::select[1][@disabled or ancestor::fieldset[@disabled]]))"
    };
}
const ENABLED: &str =
    concat!("re:test(name(), '^(button|input|select|textarea|fieldset|option|optgroup)$') and not(", disabled!(), ")");

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Word(pub String);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Pseudo {
    Contains(String),
    /// Within one text node.
    HasText(String),
    OnlyText,
    XPath(&'static str),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Grammar;

pub(super) fn parse(text: &str) -> Result<Selector<Grammar>, String> {
    let list = SelectorList::parse(&Grammar, &mut Parser::new(text), ParseRelative::No);
    list.ok().and_then(|list| list.slice().first().cloned()).ok_or_else(String::new)
}

/// A prefix is its own namespace until the selector is compiled.
pub(super) fn prefix(constraint: NamespaceConstraint<&Word>) -> Option<&str> {
    match constraint {
        NamespaceConstraint::Specific(Word(prefix)) if !prefix.is_empty() => Some(prefix),
        _ => None,
    }
}

type Known = Result<Pseudo, ParseError<SelectorParseErrorKind>>;

fn unknown() -> Known {
    Err(ParseError::custom(SelectorParseErrorKind::UnsupportedPseudoClassOrElement))
}

impl<'i> parser::Parser<'i> for Grammar {
    type Impl = Self;
    type Error = SelectorParseErrorKind;

    fn parse_is_and_where(&self) -> bool {
        true
    }

    fn parse_has(&self) -> bool {
        true
    }

    fn namespace_for_prefix(&self, prefix: &Word) -> Option<Word> {
        Some(prefix.clone())
    }

    fn parse_non_ts_pseudo_class(&self, name: CowRcStr<'i>) -> Known {
        Ok(Pseudo::XPath(match name.to_ascii_lowercase().as_str() {
            "only-text" => return Ok(Pseudo::OnlyText),
            "link" | "any-link" => LINK,
            "checked" => CHECKED,
            "disabled" => disabled!(),
            "enabled" => ENABLED,
            "visited" | "active" | "focus" | "hover" | "indeterminate" => "false()",
            _ => return unknown(),
        }))
    }

    fn parse_non_ts_functional_pseudo_class(&self, name: CowRcStr<'i>, inside: &mut Parser<'i>, _: bool) -> Known {
        let text = inside.expect_ident_or_string()?.to_string();
        match name.to_ascii_lowercase().as_str() {
            "contains" => Ok(Pseudo::Contains(text)),
            "has-text" => Ok(Pseudo::HasText(text)),
            _ => unknown(),
        }
    }
}

impl parser::SelectorImpl for Grammar {
    type ExtraMatchingData<'a> = ();
    type AttrValue = Word;
    type Identifier = Word;
    type LocalName = Word;
    type NamespaceUrl = Word;
    type NamespacePrefix = Word;
    type BorrowedLocalName = Word;
    type BorrowedNamespaceUrl = Word;
    type NonTSPseudoClass = Pseudo;
    type PseudoElement = Pseudo;
}

impl parser::PseudoElement for Pseudo {}

impl parser::NonTSPseudoClass for Pseudo {
    fn is_active_or_hover(&self) -> bool {
        false
    }

    fn is_user_action_state(&self) -> bool {
        false
    }
}

impl From<&str> for Word {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

// The crate asks for these, to print and to match selectors. It does neither for us.

impl PrecomputedHash for Word {
    fn precomputed_hash(&self) -> u32 {
        0
    }
}

impl ToCss for Word {
    fn to_css<W: fmt::Write>(&self, to: &mut W) -> fmt::Result {
        to.write_str(&self.0)
    }
}

impl ToCss for Pseudo {
    fn to_css<W: fmt::Write>(&self, to: &mut W) -> fmt::Result {
        write!(to, "{self:?}")
    }
}
