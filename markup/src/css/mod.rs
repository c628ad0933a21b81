//! Compiles a CSS selector to an XPath expression. `div > a.next` is
//! `descendant-or-self::a[has-class('next')][parent::div]`.

mod grammar;
pub(crate) mod takes;

use selectors::attr::{
    AttrSelectorOperator as Operator, CaseSensitivity, NamespaceConstraint, ParsedAttrSelectorOperation as Operation,
    ParsedCaseSensitivity,
};
use selectors::parser::{AnPlusB, Combinator, Component, NthType, Selector};

use self::grammar::{Grammar, Pseudo};
use crate::xpath::Namespaces;
use crate::xpath::expr::{Axis, Expr, Name, Step, Test, Trait};
use crate::xpath::parse::{MAX_DEPTH, name_test, parse};
use crate::xpath::plan::{self, Function};

type Compiled<T = Expr> = Result<T, String>;
/// Simple selectors that stand together, and the combinator before them.
type Compound<'s> = (Option<Combinator>, &'s [Component<Grammar>]);

/// One selector, with no commas. It can match the context itself, unless it starts at `:scope` or with a combinator.
pub(crate) fn compile(text: &str, namespaces: &Namespaces) -> Compiled {
    let scope = if text.starts_with(['>', '+', '~']) { ":scope " } else { "" };
    let selector = grammar::parse(&format!("{scope}{text}"))?;
    let mut compiler = Compiler { namespaces, combinators: 0 };
    let compounds = compounds(&selector);
    let steps = match compounds.first() {
        Some((_, first)) if first.iter().any(|simple| matches!(simple, Component::Scope)) => {
            // Outside any element, the scope is the outermost one.
            let scope =
                Step { sees_implied: true, ..Step::new(Axis::DescendantOrSelf, Test::Any) }.with(Expr::Number(1.0));
            let first: Vec<_> = first.iter().filter(|simple| !matches!(simple, Component::Scope)).cloned().collect();
            let mut steps = vec![scope, compiler.step(Axis::Itself, &first)?];
            steps.extend(compiler.forwards(&compounds[1..])?);
            steps
        }
        _ => vec![compiler.backwards(Axis::DescendantOrSelf, &selector)?],
    };
    Ok(Expr::Path(None, steps))
}

/// From left to right.
fn compounds(selector: &Selector<Grammar>) -> Vec<Compound<'_>> {
    let parts = selector.iter_raw_match_order().as_slice().split_inclusive(Component::is_combinator);
    let compounds = parts.map(|part| match part {
        [simple @ .., Component::Combinator(combinator)] => (Some(*combinator), simple),
        simple => (None, simple),
    });
    compounds.rev().collect()
}

struct Compiler<'n> {
    namespaces: &'n Namespaces,
    combinators: usize,
}

impl Compiler<'_> {
    fn count(&mut self, more: usize) -> Compiled<()> {
        self.combinators += more;
        if self.combinators > MAX_DEPTH { Err(format!("it has over {MAX_DEPTH} steps; split it")) } else { Ok(()) }
    }

    /// The last compound as a step, with all before it as a condition.
    fn backwards(&mut self, axis: Axis, selector: &Selector<Grammar>) -> Compiled<Step> {
        let mut left: Option<Step> = None;
        for (combinator, simple) in compounds(selector) {
            self.count(combinator.iter().len())?;
            let back = match combinator {
                Some(Combinator::Child) => Axis::Parent,
                Some(Combinator::NextSibling) => Axis::PreviousElement,
                Some(Combinator::LaterSibling) => Axis::PrecedingSibling,
                _ => Axis::Ancestor,
            };
            let before = left.map(|left| Expr::Path(None, vec![Step { axis: back, ..left }]));
            left = Some(before.into_iter().fold(self.step(axis, simple)?, Step::with));
        }
        left.ok_or_else(String::new)
    }

    fn forwards(&mut self, compounds: &[Compound]) -> Compiled<Vec<Step>> {
        let axis = |combinator| match combinator {
            Some(Combinator::Child) => Axis::Child,
            Some(Combinator::NextSibling) => Axis::NextElement,
            Some(Combinator::LaterSibling) => Axis::FollowingSibling,
            _ => Axis::Descendant,
        };
        self.count(compounds.len())?;
        compounds.iter().map(|(combinator, simple)| self.step(axis(*combinator), simple)).collect()
    }

    fn step(&mut self, axis: Axis, compound: &[Component<Grammar>]) -> Compiled<Step> {
        let (mut step, mut prefix) = (Step { sees_implied: true, ..Step::new(axis, Test::Any) }, String::new());
        for simple in compound {
            match simple {
                Component::Namespace(written, _) => {
                    prefix = format!("{}:", written.0);
                    step.test = name_test(&format!("{prefix}*"), self.namespaces, true);
                }
                Component::LocalName(name) if prefix.is_empty() => {
                    step.test = Test::Name(Name::new(&name.name.0, true))
                }
                Component::LocalName(name) => {
                    step.test = name_test(&format!("{prefix}{}", name.name.0), self.namespaces, true)
                }
                Component::ExplicitUniversalType | Component::ExplicitAnyNamespace | Component::ExplicitNoNamespace => {
                }
                simple => step = step.with(self.condition(simple)?),
            }
        }
        Ok(step)
    }

    fn any_of(&mut self, selectors: &[Selector<Grammar>]) -> Compiled {
        let each = |selector| Ok(Expr::Path(None, vec![self.backwards(Axis::Itself, selector)?]));
        selectors.iter().map(each).collect::<Compiled<_>>().map(plan::any)
    }

    fn condition(&mut self, simple: &Component<Grammar>) -> Compiled {
        let attribute = |name: &str, operator, value: &str, case| {
            let is_exact =
                matches!(case, ParsedCaseSensitivity::CaseSensitive | ParsedCaseSensitivity::ExplicitCaseSensitive);
            let case = if is_exact { CaseSensitivity::CaseSensitive } else { CaseSensitivity::AsciiCaseInsensitive };
            Expr::Has(Trait::Attribute(name.to_owned(), Some((operator, value.to_owned(), case))))
        };
        let contains =
            |text: &str| Expr::Call(Function::Contains, vec![Expr::context(), Expr::Literal(text.to_owned())]);
        Ok(match simple {
            Component::ID(id) => attribute("id", Operator::Equal, &id.0, ParsedCaseSensitivity::CaseSensitive),
            Component::Class(class) => {
                attribute("class", Operator::Includes, &class.0, ParsedCaseSensitivity::CaseSensitive)
            }
            Component::AttributeInNoNamespaceExists { local_name, .. } => {
                Expr::Has(Trait::Attribute(local_name.0.clone(), None))
            }
            Component::AttributeInNoNamespace { local_name, operator, value, case_sensitivity } => {
                attribute(&local_name.0, *operator, &value.0, *case_sensitivity)
            }
            Component::AttributeOther(other) => {
                let prefix = other.namespace().and_then(grammar::prefix).map(|prefix| format!("{prefix}:"));
                let name = prefix.unwrap_or_default() + &other.local_name.0;
                let named = |name: &str| match &other.operation {
                    Operation::Exists => Expr::Has(Trait::Attribute(name.to_owned(), None)),
                    Operation::WithValue { operator, case_sensitivity, value } => {
                        attribute(name, *operator, &value.0, *case_sensitivity)
                    }
                };
                let prefixes = if matches!(other.namespace(), Some(NamespaceConstraint::Any)) {
                    &["", "xlink:", "xml:"][..]
                } else {
                    &[""]
                };
                plan::any(prefixes.iter().map(|prefix| named(&format!("{prefix}{name}"))).collect())
            }
            Component::Negation(list) => Expr::Call(Function::Not, vec![self.any_of(list.slice())?]),
            Component::Is(list) | Component::Where(list) => self.any_of(list.slice())?,
            Component::Has(list) => {
                let mut paths = Vec::new();
                for relative in list {
                    paths.push(plan::condition(Expr::Path(None, self.forwards(&compounds(&relative.selector)[1..])?)));
                }
                plan::any(paths)
            }
            Component::Nth(nth) => {
                let of_name = matches!(nth.ty, NthType::OfType | NthType::LastOfType | NthType::OnlyOfType);
                let rank = |formula, from_end| Expr::Has(Trait::Rank { formula, of_name, from_end });
                match nth.ty {
                    NthType::OnlyChild | NthType::OnlyOfType => {
                        Expr::And(vec![rank(AnPlusB(0, 1), false), rank(AnPlusB(0, 1), true)])
                    }
                    end => rank(nth.an_plus_b, matches!(end, NthType::LastChild | NthType::LastOfType)),
                }
            }
            Component::Empty => Expr::Has(Trait::Empty),
            // Only at the start of a selector is `:scope` the item.
            Component::Root | Component::Scope => parse("not(parent::*)", self.namespaces)?,
            Component::NonTSPseudoClass(Pseudo::OnlyText) => Expr::Has(Trait::OnlyText),
            Component::NonTSPseudoClass(Pseudo::Contains(text)) => contains(text),
            Component::NonTSPseudoClass(Pseudo::HasText(text)) => {
                Expr::Path(None, vec![Step::new(Axis::Descendant, Test::Text).with(contains(text))])
            }
            Component::NonTSPseudoClass(Pseudo::XPath(expression)) => parse(expression, self.namespaces)?,
            // `:is()` forgives a member that it cannot read.
            _ => Expr::Call(Function::False, Vec::new()),
        })
    }
}
