//! Finds the things that a page describes in JSON-LD.

use std::collections::VecDeque;

use serde_json::Value;

use leveret_markup::tags::Tags;

/// Every block that parses. One that is broken costs only itself.
pub(super) fn blocks(html: &str, has_room_for: impl Fn(&[u8]) -> bool) -> Vec<Value> {
    let is_json_ld = |kind: &[u8]| kind.trim_ascii().to_ascii_lowercase().starts_with(b"application/ld+json");
    Tags::new(html.as_bytes())
        .filter(|tag| tag.is("script") && tag.attribute("type").is_some_and(is_json_ld))
        .take_while(|tag| has_room_for(tag.raw_text))
        .filter_map(|tag| parse(tag.raw_text))
        .collect()
}

/// Forgives what templates commonly do: line breaks in strings, and a comment or CDATA wrapper.
fn parse(script: &[u8]) -> Option<Value> {
    let start = memchr::memmem::find(script, b"<![CDATA[").filter(|at| !script[..*at].contains(&b'{'));
    let script = &script[start.map_or(0, |at| at + "<![CDATA[".len())..];
    let script = &script[memchr::memchr2(b'{', b'[', script)?..];
    let flat: Vec<u8> = script.iter().map(|byte| *byte.max(&b' ')).collect();
    serde_json::Deserializer::from_slice(&flat).into_iter().next()?.ok()
}

/// The objects of one `@type`, wherever they are. The outermost come first, so that a page's own product is ahead
/// of the related ones that it lists.
pub(super) fn of_type<'v>(blocks: &'v [Value], wanted: &str) -> Vec<&'v Value> {
    let names = |kind: &Value| {
        kind.as_str().is_some_and(|kind| kind == wanted || kind.rsplit(['/', ':', '#']).next() == Some(wanted))
    };
    let mut found = Vec::new();
    let mut queue: VecDeque<&Value> = blocks.iter().collect();
    while let Some(value) = queue.pop_front() {
        match value {
            // A list or a graph only groups its members, so it makes them no deeper.
            Value::Array(members) => members.iter().rev().for_each(|member| queue.push_front(member)),
            Value::Object(object) => {
                let kind = &value["@type"];
                if names(kind) || kind.as_array().is_some_and(|kinds| kinds.iter().any(names)) {
                    found.push(value);
                }
                for (key, inner) in object {
                    if key == "@graph" { queue.push_front(inner) } else { queue.push_back(inner) }
                }
            }
            _ => {}
        }
    }
    found
}
