//! Reads HTML, XML and JSON. It knows nothing of crawling, and does no I/O.
//!
//! - `html` and `xml` build a `draft`, which becomes a `tree` of `node`s. `tags` answers what needs no tree.
//! - `xpath` is the one engine. `css` compiles to its expressions, and `selector` is either of the two.
//! - `json` is JSONPath, and the JSON that scripts hold.
//! - `text`, `serialize` and `markdown` write a part of a tree.
//! - `effort` bounds what all of a page's queries may cost.

mod css;
mod draft;
mod effort;
mod html;
mod json;
mod markdown;
mod node;
mod selector;
mod serialize;
pub mod tags;
pub mod text;
mod tree;
mod xml;
mod xpath;

pub use draft::tree_bytes;
pub use effort::Effort;
pub use json::{JsonPath, Room, assigned_to, values_in};
pub use markdown::{markdown, markdown_of_text};
pub use node::{Edge, Node, Place};
pub use selector::{Hit, Selector};
pub use serialize::outline;
pub use tree::{Kind, Tree};
pub use xpath::{Namespaces, Search};
