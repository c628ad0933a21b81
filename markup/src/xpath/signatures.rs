//! The functions: their names, what they take and what they give.

use super::expr::Type;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Function {
    Last,
    Position,
    Count,
    Id,
    LocalName,
    NamespaceUri,
    Name,
    String,
    Concat,
    StartsWith,
    Contains,
    SubstringBefore,
    SubstringAfter,
    Substring,
    StringLength,
    NormalizeSpace,
    Translate,
    Boolean,
    Not,
    True,
    False,
    Lang,
    Number,
    Sum,
    Floor,
    Ceiling,
    Round,
    HasClass,
    Matches,
    Replace,
    Difference,
    Intersection,
    Distinct,
    HasSameNode,
}

const MANY: usize = usize::MAX;

/// The name, the fewest and the most arguments, and whether those must be nodes.
pub(super) const FUNCTIONS: [(&str, Function, usize, usize, bool); 34] = [
    ("last", Function::Last, 0, 0, false),
    ("position", Function::Position, 0, 0, false),
    ("count", Function::Count, 1, 1, true),
    ("id", Function::Id, 1, 1, false),
    ("local-name", Function::LocalName, 0, 1, true),
    ("namespace-uri", Function::NamespaceUri, 0, 1, true),
    ("name", Function::Name, 0, 1, true),
    ("string", Function::String, 0, 1, false),
    ("concat", Function::Concat, 2, MANY, false),
    ("starts-with", Function::StartsWith, 2, 2, false),
    ("contains", Function::Contains, 2, 2, false),
    ("substring-before", Function::SubstringBefore, 2, 2, false),
    ("substring-after", Function::SubstringAfter, 2, 2, false),
    ("substring", Function::Substring, 2, 3, false),
    ("string-length", Function::StringLength, 0, 1, false),
    ("normalize-space", Function::NormalizeSpace, 0, 1, false),
    ("translate", Function::Translate, 3, 3, false),
    ("boolean", Function::Boolean, 1, 1, false),
    ("not", Function::Not, 1, 1, false),
    ("true", Function::True, 0, 0, false),
    ("false", Function::False, 0, 0, false),
    ("lang", Function::Lang, 1, 1, false),
    ("number", Function::Number, 0, 1, false),
    ("sum", Function::Sum, 1, 1, true),
    ("floor", Function::Floor, 1, 1, false),
    ("ceiling", Function::Ceiling, 1, 1, false),
    ("round", Function::Round, 1, 1, false),
    ("has-class", Function::HasClass, 1, MANY, false),
    ("re:test", Function::Matches, 2, 3, false),
    ("re:replace", Function::Replace, 4, 4, false),
    ("set:difference", Function::Difference, 2, 2, true),
    ("set:intersection", Function::Intersection, 2, 2, true),
    ("set:distinct", Function::Distinct, 1, 1, true),
    ("set:has-same-node", Function::HasSameNode, 2, 2, true),
];

impl Function {
    pub(super) fn gives(self) -> Type {
        use Function::*;
        match self {
            Id | Difference | Intersection | Distinct => Type::Nodes,
            Last | Position | Count | StringLength | Number | Sum | Floor | Ceiling | Round => Type::Number,
            StartsWith | Contains | Boolean | Not | True | False | Lang | HasClass | Matches | HasSameNode => {
                Type::Truth
            }
            LocalName | NamespaceUri | Name | String | Concat | SubstringBefore | SubstringAfter | Substring
            | NormalizeSpace | Translate | Replace => Type::Text,
        }
    }
}
