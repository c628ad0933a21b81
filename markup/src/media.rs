//! Tells what kind of thing a response is.

use crate::tags::Tags;
use encoding_rs::Encoding;

/// As much as browsers look at.
const SNIFFED_BYTES: usize = 1445;
const HTML_STARTS: [&str; 16] = [
    "!doctype html",
    "html",
    "head",
    "body",
    "title",
    "meta",
    "script",
    "style",
    "iframe",
    "h1",
    "div",
    "table",
    "a",
    "p",
    "br",
    "!--",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Media {
    Html,
    Xml,
    Json,
    Text,
    Binary,
}

impl Media {
    pub fn of(content_type: Option<&str>, body: &[u8]) -> Self {
        let content_type = content_type.unwrap_or_default();
        let essence = content_type.split([';', ',']).next().unwrap_or_default().trim().to_ascii_lowercase();
        let start = &body[..body.len().min(SNIFFED_BYTES)];
        match essence.split_once('/') {
            Some(("text", "html" | "plain")) | None if is_feed(start) => Self::Xml,
            Some(("text", "html") | ("application", "xhtml+xml")) => Self::Html,
            None | Some((_, "unknown" | "*")) => sniff(start),
            Some((_, subtype)) if subtype == "json" || subtype.ends_with("+json") => Self::Json,
            // Servers give these types to files that they know nothing about, and decoding would ruin those.
            _ if looks_binary(start) && !content_type.to_ascii_lowercase().contains("utf-16") => Self::Binary,
            Some((_, subtype)) if subtype == "xml" || subtype.ends_with("+xml") => Self::Xml,
            Some(("text", _) | (_, "javascript" | "x-javascript" | "x-ndjson" | "yaml" | "toml")) => Self::Text,
            Some(_) => Self::Binary,
        }
    }
}

/// The header decides. Only when it is absent or says nothing does the start of the body.
pub fn is_html(content_type: Option<&str>, start_of_body: &[u8]) -> bool {
    Media::of(content_type, start_of_body) == Media::Html
}

/// Feeds are often served as pages.
fn is_feed(start: &[u8]) -> bool {
    let text = start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(start).trim_ascii_start();
    let first = || Tags::new(text).find(|tag| !tag.name.is_empty());
    text.starts_with(b"<") && first().is_some_and(|tag| tag.is_any(&["rss", "feed", "rdf:rdf"]))
}

fn sniff(start: &[u8]) -> Media {
    let text = start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(start).trim_ascii_start();
    let opens = |name: &&str| {
        let split = text.strip_prefix(b"<").and_then(|tag| tag.split_at_checked(name.len()));
        split.is_some_and(|(found, rest)| {
            found.eq_ignore_ascii_case(name.as_bytes()) && !rest.first().is_some_and(u8::is_ascii_alphanumeric)
        })
    };
    match text {
        _ if HTML_STARTS.iter().any(opens) => Media::Html,
        _ if text.starts_with(b"<?xml") => Media::Xml,
        _ if looks_binary(start) => Media::Binary,
        [b'{' | b'[', ..] => Media::Json,
        _ => Media::Text,
    }
}

fn looks_binary(start: &[u8]) -> bool {
    let is_control = |byte: &u8| matches!(byte, 0..=8 | 0x0b | 0x0e..=0x1a | 0x1c..=0x1f);
    start.starts_with(b"%PDF-") || Encoding::for_bom(start).is_none() && start.iter().any(is_control)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_header_decides_and_the_body_stands_in() {
        for (content_type, body, media) in [
            (Some("Text/HTML; charset=x"), &b"plain"[..], Media::Html),
            (Some("text/plain"), b"<html>", Media::Text),
            (Some("text/plain"), b"PK\x03\x04", Media::Binary),
            (Some("application/ld+json"), b"{}", Media::Json),
            (Some("application/rss+xml"), b"<rss>", Media::Xml),
            (Some("text/html"), b"<?xml version='1.0'?>\n<rss>", Media::Xml),
            (Some("image/png"), b"<html>", Media::Binary),
            (None, b"\xef\xbb\xbf\n<!DOCTYPE html>", Media::Html),
            (None, b"<path>", Media::Text),
            (None, b"%PDF-1.7", Media::Binary),
        ] {
            assert_eq!(Media::of(content_type, body), media, "{content_type:?} {body:?}");
            assert_eq!(is_html(content_type, body), media == Media::Html);
        }
    }
}
