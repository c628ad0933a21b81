//! JSONPath by RFC 9535, and the JSON that scripts hold.
//!
//! A path of only keys, indexes and `*` is read leniently, by `plain`. Any other follows the standard: `parse` reads it
//! and `query` runs it.

mod parse;
mod plain;
mod query;
mod script;
mod text;

use serde_json::Value;

use self::plain::Plain;
use self::query::Query;
pub use self::script::{Room, assigned_to, values_in};
pub use self::text::{json_bytes, without_lone_surrogates};
use crate::effort::Effort;

#[derive(Debug)]
pub struct JsonPath(Form);

#[derive(Debug)]
enum Form {
    Plain(Plain),
    Standard(Query),
}

/// `$`
impl Default for JsonPath {
    fn default() -> Self {
        Self(Form::Plain(Plain::default()))
    }
}

impl JsonPath {
    /// The error completes "which is not".
    pub fn parse(text: &str) -> Result<Self, String> {
        let standard = || parse::parse(text.trim()).map(Form::Standard);
        let form = Plain::parse(text).map(Form::Plain).map_or_else(standard, Ok);
        form.map(Self).map_err(|cause| format!("a JSON path such as `$.items[*].name`: {cause}"))
    }

    pub fn find<'v>(&self, root: &'v Value, effort: &Effort) -> Vec<&'v Value> {
        match &self.0 {
            Form::Plain(plain) => plain.find(root, effort),
            Form::Standard(query) => query.find(root, effort),
        }
    }

    /// As `find`, but a path that names a list gives its members, and nulls are left out.
    pub fn members<'v>(&self, root: &'v Value, effort: &Effort) -> Vec<&'v Value> {
        let found = self.find(root, effort).into_iter();
        // These are members already, even if they are lists themselves.
        let has_members = match &self.0 {
            Form::Plain(plain) => plain.ends_in_members(),
            Form::Standard(query) => query.ends_in_members(),
        };
        let spread = |value: &'v Value| if has_members { std::slice::from_ref(value) } else { as_list(value) };
        found.flat_map(spread).take_while(|_| effort.spend(4)).filter(|value| !value.is_null()).collect()
    }
}

fn as_list(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}
