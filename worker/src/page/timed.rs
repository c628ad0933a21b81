//! An element for the selector engine, which cannot be interrupted. Once the page's time is up it has no neighbours,
//! so that any search ends.

use dom_query::NodeRef;
use selectors::attr::{AttrSelectorOperation, CaseSensitivity, NamespaceConstraint};
use selectors::bloom::BloomFilter;
use selectors::context::MatchingContext;
use selectors::matching::ElementSelectorFlags;
use selectors::{Element, OpaqueElement, SelectorImpl};

use super::deadline::Deadline;

type Impl = <NodeRef<'static> as Element>::Impl;
type Name = <Impl as SelectorImpl>::Identifier;

#[derive(Clone, Copy, Debug)]
pub(super) struct Timed<'d>(pub NodeRef<'d>, pub &'d Deadline);

macro_rules! steps {
    ($($name:ident)*) => {$(
        fn $name(&self) -> Option<Self> {
            Element::$name(&self.0).filter(|_| self.1.allows_step()).map(|node| Self(node, self.1))
        }
    )*};
}

macro_rules! unchanged {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $answer:ty;)*) => {$(
        fn $name(&self, $($argument: $kind),*) -> $answer {
            Element::$name(&self.0, $($argument),*)
        }
    )*};
}

impl Element for Timed<'_> {
    type Impl = Impl;

    steps!(parent_element containing_shadow_host prev_sibling_element next_sibling_element first_element_child);

    /// `:contains` and its like read all the text below the element.
    fn match_non_ts_pseudo_class(
        &self,
        class: &<Impl as SelectorImpl>::NonTSPseudoClass,
        context: &mut MatchingContext<Impl>,
    ) -> bool {
        self.1.allows() && self.0.match_non_ts_pseudo_class(class, context)
    }

    fn is_same_type(&self, other: &Self) -> bool {
        self.0.is_same_type(&other.0)
    }

    unchanged! {
        opaque() -> OpaqueElement;
        parent_node_is_shadow_root() -> bool;
        is_pseudo_element() -> bool;
        is_html_element_in_html_document() -> bool;
        has_local_name(name: &<Impl as SelectorImpl>::BorrowedLocalName) -> bool;
        has_namespace(namespace: &<Impl as SelectorImpl>::BorrowedNamespaceUrl) -> bool;
        attr_matches(
            namespace: &NamespaceConstraint<&<Impl as SelectorImpl>::NamespaceUrl>,
            name: &<Impl as SelectorImpl>::LocalName,
            operation: &AttrSelectorOperation<&<Impl as SelectorImpl>::AttrValue>
        ) -> bool;
        match_pseudo_element(pseudo: &<Impl as SelectorImpl>::PseudoElement, context: &mut MatchingContext<Impl>) -> bool;
        apply_selector_flags(flags: ElementSelectorFlags) -> ();
        is_link() -> bool;
        is_html_slot_element() -> bool;
        has_id(id: &Name, case: CaseSensitivity) -> bool;
        has_class(class: &Name, case: CaseSensitivity) -> bool;
        has_custom_state(name: &Name) -> bool;
        imported_part(name: &Name) -> Option<Name>;
        is_part(name: &Name) -> bool;
        is_empty() -> bool;
        is_root() -> bool;
        add_element_unique_hashes(filter: &mut BloomFilter) -> bool;
    }
}
