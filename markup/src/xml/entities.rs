//! The entities of an XML document. Nothing outside it is ever read, and what they expand to is bounded.

use std::borrow::Cow;
use std::collections::HashMap;

/// What a document's own entities may give in all.
const MAX_BYTES: usize = 8 << 20;
/// So that those which give nothing count too.
const BYTES_A_USE: usize = 16;
const MAX_DEPTH: usize = 16;
const MAX_NAME_BYTES: usize = 128;

#[derive(Default)]
pub(super) struct Entities {
    declared: HashMap<String, String>,
    spent: usize,
}

impl Entities {
    pub(super) fn declare(&mut self, doctype: &str) {
        for declaration in doctype.split("<!ENTITY").skip(1) {
            let Some((name, rest)) = declaration.trim_start().split_once(char::is_whitespace) else { continue };
            let rest = rest.trim_start();
            // One that is in another file stands for nothing.
            let value = ['"', '\''].iter().find_map(|quote| Some(rest.strip_prefix(*quote)?.split_once(*quote)?.0));
            self.declared.entry(name.to_owned()).or_insert_with(|| value.unwrap_or_default().to_owned());
        }
    }

    /// `None` past the bounds. HTML's entities are known too, and one that is not known stays as it is.
    pub(super) fn expand<'t>(&mut self, text: &'t str) -> Option<Cow<'t, str>> {
        if !text.contains('&') {
            return Some(text.into());
        }
        let (mut expanded, mut spent) = (String::new(), self.spent);
        self.write(text, 0, &mut expanded, &mut spent)?;
        self.spent = spent;
        Some(expanded.into())
    }

    fn write(&self, mut text: &str, depth: usize, to: &mut String, spent: &mut usize) -> Option<()> {
        while let Some(start) = text.find('&') {
            to.push_str(&text[..start]);
            let rest = &text[start + 1..];
            let end = rest.bytes().take(MAX_NAME_BYTES).position(|byte| matches!(byte, b';' | b'&' | b' '));
            let name = end.filter(|end| rest[*end..].starts_with(';')).map(|end| &rest[..end]);
            let reference = &text[start..=start + name.map_or(0, |name| name.len() + 1)];
            text = &text[start + reference.len()..];
            let Some(value) = name.and_then(|name| self.declared.get(name)) else {
                to.push_str(&htmlize::unescape_attribute(reference));
                continue;
            };
            *spent += value.len() + BYTES_A_USE;
            if *spent > MAX_BYTES || depth == MAX_DEPTH {
                return None;
            }
            self.write(value, depth + 1, to, spent)?;
        }
        to.push_str(text);
        Some(())
    }
}
