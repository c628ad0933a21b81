//! XPath 1.0, with parsel's additions. CSS compiles to the same expressions.
//!
//! `tokens` and `parse` make an `expr`, which `plan` rewrites so that a search can stop at its first match. `eval` and
//! `functions` give its value. `paths` takes its steps, along the `axes`, to the nodes that are `matching`.
//! A step that has become dear remembers where its next match is from every node, which keeps a page's cost linear.

mod axes;
mod eval;
pub(crate) mod expr;
mod functions;
mod matching;
pub(crate) mod parse;
mod paths;
pub(crate) mod plan;
mod signatures;
mod tokens;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use rustc_hash::FxHashMap;

pub(crate) use self::eval::Context;
use crate::effort::Effort;
use crate::node::{Node, Place};
use crate::tree::Tree;

/// Prefixes, and the namespaces that they stand for.
pub type Namespaces = BTreeMap<String, String>;

/// By the address of the part of an expression that it is about.
type Memory<T> = RefCell<FxHashMap<usize, Rc<T>>>;

/// What has been learnt about one tree. All selectors that run on it should share one.
pub struct Search<'a> {
    tree: &'a Tree,
    pub(crate) effort: &'a Effort,
    steps: Memory<axes::Memo>,
    /// The nodes of each path that starts at the root, and their strings.
    fixed: Memory<Vec<Place>>,
    strings: Memory<HashSet<&'a str>>,
    /// Where a literal occurs in the text of the tree.
    occurrences: Memory<Vec<u32>>,
    /// Each element's rank from the start and from the end: among all its siblings, and among those of its name.
    ranks: [OnceCell<Vec<[u32; 2]>>; 2],
}

impl<'a> Search<'a> {
    pub fn new(tree: &'a Tree, effort: &'a Effort) -> Self {
        let (steps, fixed, strings, occurrences, ranks) = Default::default();
        Self { tree, effort, steps, fixed, strings, occurrences, ranks }
    }

    pub fn root(&self) -> Node<'a> {
        self.tree.root()
    }

    pub(crate) fn node(&self, place: Place) -> Node<'a> {
        self.tree.node(place)
    }
}

fn recall<K, T>(memory: &Memory<T>, about: &K, make: impl FnOnce() -> T) -> Rc<T> {
    let key = std::ptr::from_ref(about) as usize;
    let known = memory.borrow().get(&key).cloned();
    known.unwrap_or_else(|| {
        let made = Rc::new(make());
        memory.borrow_mut().insert(key, made.clone());
        made
    })
}
