//! Reads HTML, XML and JSON. It knows nothing of crawling, and does no I/O.
//!
//! - `document` turns a response's bytes into text, by their `media` type and `charset`.
//! - `html` and `xml` build a `draft`, which becomes a `tree` of `node`s. `tags` answers what needs no tree.
//! - `xpath` is the one engine. `css` compiles to its expressions, and `selector` is either of the two.
//! - `json` is JSONPath, and the JSON that scripts hold.
//! - `text`, `serialize` and `markdown` write a part of a tree.
//! - `effort` bounds what all of a page's queries may cost.

mod charset;
mod css;
mod document;
mod draft;
mod effort;
mod html;
mod json;
mod markdown;
mod media;
mod node;
pub mod refresh;
mod selector;
mod serialize;
pub mod tags;
pub mod text;
mod tree;
mod xml;
mod xpath;

pub use document::{BodyText, Document};
pub use draft::tree_bytes;
pub use effort::Effort;
pub use json::{JsonPath, Room, assigned_to, json_bytes, values_in, without_lone_surrogates};
pub use markdown::{markdown, markdown_of_text};
pub use media::{Media, is_html};
pub use node::{Edge, Node, Place};
pub use selector::{Hit, Selector};
pub use serialize::outline;
pub use tree::{Kind, Tree};
pub use xpath::{Namespaces, Search};
