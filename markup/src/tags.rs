//! Walks the tags of a page without decoding or allocating, for the questions that need no parser.

use memchr::{memchr, memchr_iter, memmem};

const RAW_TEXT: [&str; 8] = ["script", "style", "title", "textarea", "xmp", "iframe", "noembed", "noframes"];

#[derive(Clone, Copy)]
pub struct Tag<'a> {
    /// Empty for a comment or a doctype.
    pub name: &'a [u8],
    pub closing: bool,
    pub self_closing: bool,
    /// Everything between the name and the `>`.
    pub attributes: &'a [u8],
    /// The content of an element that holds no markup, such as `<script>` or `<title>`.
    pub raw_text: &'a [u8],
    pub start: usize,
    /// Where the text after the tag, and after its raw text, starts.
    pub end: usize,
}

impl<'a> Tag<'a> {
    pub fn is(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name.as_bytes())
    }

    pub fn is_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.is(name))
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let mut rest = self.attributes;
        std::iter::from_fn(move || next_attribute(&mut rest))
    }

    pub fn attribute(&self, name: &str) -> Option<&'a [u8]> {
        self.pairs().find(|(key, _)| key.eq_ignore_ascii_case(name.as_bytes())).map(|(_, value)| value)
    }

    /// An attribute with its character references undone. The markup must be decoded text.
    pub fn value(&self, name: &str) -> Option<String> {
        Some(htmlize::unescape_attribute(str::from_utf8(self.attribute(name)?).ok()?).into_owned())
    }
}

pub struct Tags<'a> {
    html: &'a [u8],
    at: usize,
    skips_raw_text: bool,
}

impl<'a> Tags<'a> {
    pub fn new(html: &'a [u8]) -> Self {
        Self { html, at: 0, skips_raw_text: true }
    }

    /// Sees tags inside scripts too, as a browser's search for the charset does.
    pub fn prescan(html: &'a [u8]) -> Self {
        Self { html, at: 0, skips_raw_text: false }
    }

    fn comment(&self, start: usize) -> Tag<'a> {
        let rest = &self.html[start..];
        let ends =
            |end: &usize| !rest.starts_with(b"<!--") || rest[..*end].ends_with(b"--") || rest[..*end].ends_with(b"--!");
        let end = memchr_iter(b'>', rest).find(ends).map_or(self.html.len(), |end| start + end + 1);
        Tag { name: b"", closing: false, self_closing: false, attributes: b"", raw_text: b"", start, end }
    }

    fn element(&self, start: usize, closing: bool) -> Option<Tag<'a>> {
        let mut rest = &self.html[start + 1 + usize::from(closing)..];
        let name = take_until(&mut rest, ends_name);
        let after_name = rest;
        while !rest.starts_with(b">") && next_attribute(&mut rest).is_some() {}
        rest = rest.strip_prefix(b">")?;
        let attributes = &after_name[..after_name.len() - rest.len() - 1];
        let (self_closing, end) = (attributes.ends_with(b"/"), self.html.len() - rest.len());
        let mut tag = Tag { name, closing, self_closing, attributes, raw_text: b"", start, end };
        // `<title/>` and `<style/>` are empty in SVG, where they occur; `<script/>` is not in HTML.
        if self.skips_raw_text && !closing && tag.is_any(&RAW_TEXT) && (!self_closing || tag.is("script")) {
            tag.raw_text = &rest[..end_tag(rest, name).unwrap_or(rest.len())];
            tag.end += tag.raw_text.len();
        }
        Some(tag)
    }
}

impl<'a> Iterator for Tags<'a> {
    type Item = Tag<'a>;

    fn next(&mut self) -> Option<Tag<'a>> {
        loop {
            let start = self.at + memchr(b'<', &self.html[self.at..])?;
            let tag = match self.html[start + 1..] {
                [letter, ..] if letter.is_ascii_alphabetic() => self.element(start, false)?,
                [b'/', letter, ..] if letter.is_ascii_alphabetic() => self.element(start, true)?,
                [b'!' | b'?' | b'/', ..] => self.comment(start),
                _ => {
                    self.at = start + 1;
                    continue;
                }
            };
            self.at = tag.end;
            return Some(tag);
        }
    }
}

pub(crate) fn end_tag(html: &[u8], name: &[u8]) -> Option<usize> {
    memmem::find_iter(html, b"</").find(|at| starts_with_name(&html[at + 2..], name))
}

pub(crate) fn starts_with_name(html: &[u8], name: &[u8]) -> bool {
    html.split_at_checked(name.len()).is_some_and(|(found, rest)| {
        found.eq_ignore_ascii_case(name) && rest.first().is_some_and(|byte| ends_name(*byte))
    })
}

pub(crate) fn ends_name(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == b'/' || byte == b'>'
}

pub fn take_until<'a>(rest: &mut &'a [u8], stop: impl Fn(u8) -> bool) -> &'a [u8] {
    let (taken, after) = rest.split_at(rest.iter().position(|byte| stop(*byte)).unwrap_or(rest.len()));
    *rest = after;
    taken
}

/// Leaves `rest` at the `>`, or empty, once there are no more.
pub(crate) fn next_attribute<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    take_until(rest, |byte| !byte.is_ascii_whitespace() && byte != b'/');
    rest.first().filter(|byte| **byte != b'>')?;
    let from = *rest;
    *rest = &from[1..];
    let name = &from[..1 + take_until(rest, |byte| ends_name(byte) || byte == b'=').len()];
    let Some(value) = rest.trim_ascii_start().strip_prefix(b"=") else { return Some((name, b"")) };
    *rest = value.trim_ascii_start();
    match *rest {
        [quote @ (b'"' | b'\''), quoted @ ..] => {
            let end = memchr(*quote, quoted).unwrap_or(quoted.len());
            *rest = quoted.get(end + 1..).unwrap_or_default();
            Some((name, &quoted[..end]))
        }
        _ => Some((name, take_until(rest, |byte| byte.is_ascii_whitespace() || byte == b'>'))),
    }
}
