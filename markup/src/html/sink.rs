//! Carries out the tree builder's orders on a draft, and counts its steps.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};

use html5ever::tendril::StrTendril;
use html5ever::tokenizer::{Tag, TagKind};
use html5ever::tree_builder::{ElementFlags, NodeOrText, QuirksMode, TreeSink};
use html5ever::{Attribute, ExpandedName, LocalName, Namespace, QualName, local_name, ns};

use super::tag::is_formatting;
use crate::draft::Draft;
use crate::tree::{Data, Kind, NONE, Span};

static SPACES: [Namespace; 3] = [ns!(html), ns!(svg), ns!(mathml)];
/// The builder compares a formatting tag with all that are open, at about this cost for each, and does not tell us.
const FORMATTING_STEPS: usize = 24;

/// All that the builder needs to know of most texts is whether they are blank, so it is given one of these.
pub(super) const BLANK: &str = "\u{c}";
pub(super) const WORDS: &str = "\u{1}";

/// Stands for a tag's attributes on their way through the builder: their span, seven bits to a character.
pub(super) fn receipt(span: Span) -> Attribute {
    let number = u64::from(span.end - span.start) << 30 | u64::from(span.start);
    let digits: [u8; 8] = std::array::from_fn(|index| (number >> (7 * index)) as u8 & 127);
    let value = str::from_utf8(&digits).unwrap_or_default().into();
    Attribute { name: QualName::new(None, ns!(), local_name!("")), value }
}

fn span_of(attributes: &[Attribute]) -> Span {
    let digits = attributes.first().map_or("", |receipt| &receipt.value).bytes().rev();
    let number = digits.fold(0, |number: u64, digit| number << 7 | u64::from(digit));
    let start = (number & ((1 << 30) - 1)) as u32;
    Span { start, end: start + (number >> 30) as u32 }
}

#[derive(Clone, Default)]
pub(super) struct Handle {
    node: u32,
    /// An index into [`SPACES`].
    space: u8,
    /// A MathML annotation that holds HTML.
    holds_html: bool,
    name: LocalName,
}

pub(super) struct Sink<'s> {
    pub draft: RefCell<Draft<'s>>,
    /// What the builder's [`BLANK`] or [`WORDS`] stands for.
    pub text: Cell<Option<Span>>,
    /// Those of the tag that is being read, if it has no receipt.
    pub attributes: Cell<Span>,
    pub has_body: Cell<bool>,
    steps: Cell<usize>,
    /// The name of the tag that is being read.
    pub tag: RefCell<LocalName>,
    /// The formatting elements around the latest node.
    formatting: Cell<u16>,
}

impl<'s> Sink<'s> {
    pub(super) fn new(draft: Draft<'s>) -> Self {
        let (text, attributes, has_body, steps, tag, formatting) = Default::default();
        Self { draft: draft.into(), text, attributes, has_body, steps, tag, formatting }
    }

    pub(super) fn is_over(&self, most_steps: usize) -> bool {
        self.steps.get() > most_steps || self.draft.borrow().is_full()
    }

    pub(super) fn expect(&self, tag: &Tag) {
        if tag.kind == TagKind::StartTag && is_formatting(&tag.name) {
            self.charge(usize::from(self.formatting.get()) * FORMATTING_STEPS);
        }
        self.tag.replace(tag.name.clone());
    }

    fn charge(&self, steps: usize) {
        self.steps.set(self.steps.get() + steps);
    }

    fn insert(&self, child: NodeOrText<Handle>, parent: u32, next: u32) {
        let mut draft = self.draft.borrow_mut();
        let node = match child {
            NodeOrText::AppendNode(handle) => handle.node,
            NodeOrText::AppendText(text) => {
                let meant = matches!(&*text, BLANK | WORDS).then(|| self.text.take()).flatten();
                let span = meant.unwrap_or_else(|| draft.keep(&text));
                draft.add(Data::new(Kind::Text, LocalName::default(), span))
            }
        };
        draft.insert(node, parent, next);
        let formatting = draft.at(parent).formatting.saturating_add(is_formatting(&draft.at(node).data.name).into());
        draft.at(node).formatting = formatting;
        self.formatting.set(formatting);
        if draft.at(node).data.name == local_name!("template")
            && let Some(&content) = draft.templates.get(&node)
        {
            draft.at(content).depth = draft.at(node).depth;
        }
    }

    fn parent_of(&self, handle: &Handle) -> u32 {
        self.draft.borrow_mut().at(handle.node).data.parent
    }
}

impl TreeSink for Sink<'_> {
    type Handle = Handle;
    type Output = ();
    type ElemName<'a>
        = ExpandedName<'a>
    where
        Self: 'a;

    fn finish(self) {}

    fn parse_error(&self, _message: Cow<'static, str>) {}

    fn set_quirks_mode(&self, _mode: QuirksMode) {}

    fn append_doctype_to_document(&self, _name: StrTendril, _public: StrTendril, _system: StrTendril) {}

    fn get_document(&self) -> Handle {
        Handle::default()
    }

    fn elem_name<'a>(&'a self, target: &'a Handle) -> ExpandedName<'a> {
        self.charge(1);
        ExpandedName { ns: &SPACES[usize::from(target.space)], local: &target.name }
    }

    fn same_node(&self, one: &Handle, other: &Handle) -> bool {
        self.charge(1);
        one.node == other.node
    }

    fn create_element(&self, name: QualName, attributes: Vec<Attribute>, flags: ElementFlags) -> Handle {
        let (mut draft, is_written) = (self.draft.borrow_mut(), *self.tag.borrow() == name.local);
        let span = if attributes.is_empty() && is_written { self.attributes.take() } else { span_of(&attributes) };
        self.has_body.set(self.has_body.get() || name.local == local_name!("body"));
        let space = SPACES.iter().position(|space| *space == name.ns).unwrap_or(0) as u8;
        for capitals in attributes.iter().skip(1).map(|shown| &*shown.name.local) {
            if capitals.bytes().any(|byte| byte.is_ascii_uppercase()) {
                let is_it =
                    |index: &usize| draft.strings[draft.attributes[*index].name.range()].eq_ignore_ascii_case(capitals);
                if let Some(index) = span.range().find(is_it) {
                    draft.attributes[index].name = draft.keep(capitals);
                }
            }
        }
        let may_be_implied = matches!(name.local, local_name!("tbody") | local_name!("tr") | local_name!("colgroup"));
        let is_implied = may_be_implied && !is_written;
        let node =
            draft.add(Data { is_foreign: space > 0, is_implied, ..Data::new(Kind::Element, name.local.clone(), span) });
        if flags.template {
            let content = draft.add(Data::new(Kind::Document, LocalName::default(), Span::default()));
            draft.templates.insert(node, content);
        }
        Handle { node, space, holds_html: flags.mathml_annotation_xml_integration_point, name: name.local }
    }

    fn create_comment(&self, text: StrTendril) -> Handle {
        let node = self.draft.borrow_mut().add_words(Kind::Comment, LocalName::default(), &text);
        Handle { node, ..Handle::default() }
    }

    fn create_pi(&self, _target: StrTendril, data: StrTendril) -> Handle {
        self.create_comment(data)
    }

    fn append(&self, parent: &Handle, child: NodeOrText<Handle>) {
        self.insert(child, parent.node, NONE);
    }

    fn append_before_sibling(&self, sibling: &Handle, child: NodeOrText<Handle>) {
        let parent = self.parent_of(sibling);
        if parent != NONE {
            self.insert(child, parent, sibling.node);
        }
    }

    fn append_based_on_parent_node(&self, table: &Handle, otherwise: &Handle, child: NodeOrText<Handle>) {
        if self.parent_of(table) == NONE {
            self.append(otherwise, child)
        } else {
            self.append_before_sibling(table, child)
        }
    }

    fn get_template_contents(&self, target: &Handle) -> Handle {
        Handle {
            node: self.draft.borrow().templates.get(&target.node).map_or(target.node, |node| *node),
            ..Handle::default()
        }
    }

    fn add_attrs_if_missing(&self, target: &Handle, attributes: Vec<Attribute>) {
        let mut draft = self.draft.borrow_mut();
        let (start, own) = (draft.attributes.len(), draft.at(target.node).data.span);
        if !attributes.is_empty() {
            draft.attributes.extend_from_within(own.range());
            draft.attributes.extend_from_within(span_of(&attributes).range());
            draft.at(target.node).data.span = draft.attributes_since(start);
        }
    }

    fn associate_with_form(&self, control: &Handle, form: &Handle, _: (&Handle, Option<&Handle>)) {
        self.draft.borrow_mut().form_owners.push((control.node, form.node));
    }

    fn remove_from_parent(&self, target: &Handle) {
        self.draft.borrow_mut().detach(target.node);
    }

    fn reparent_children(&self, node: &Handle, new_parent: &Handle) {
        self.charge(4 * self.draft.borrow_mut().move_children(node.node, new_parent.node));
    }

    fn is_mathml_annotation_xml_integration_point(&self, handle: &Handle) -> bool {
        handle.holds_html
    }
}
