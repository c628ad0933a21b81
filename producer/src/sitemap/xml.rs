//! Finds the links in an XML sitemap, an index, or an Atom or RSS feed.
//!
//! Sites get namespaces wrong, so an element is known by its place, and by having the same prefix as its parent.
//! That keeps out the extensions, such as `<image:loc>`.

use std::io::{self, BufRead, Read};
use std::ops::ControlFlow;

use anyhow::{Result, anyhow, bail, ensure};
use leveret_common::task::MAX_URL_BYTES;
use leveret_common::text::excerpt;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::link::{Found, Link};
use crate::seeds::input::explain;

/// The parser holds a whole tag or run of text at once.
const MOST_EVENT_BYTES: usize = 4 * 1024 * 1024;
const MOST_NESTING: usize = 256;
const MOST_NAME_BYTES: usize = 1024;

/// A `<url>`, `<sitemap>`, `<item>` or `<entry>`, which gives one link.
struct Listing {
    depth: usize,
    prefix: String,
    is_sitemap: bool,
    /// Text at this depth is the link. Some indexes put it straight into `<sitemap>`, with no `<loc>`.
    text_depth: Option<usize>,
    link: String,
    is_in_lastmod: bool,
    lastmod: String,
    line: u64,
}

pub(super) fn read(input: impl BufRead, first_line: u64, found: &mut Found) -> Result<ControlFlow<()>> {
    let mut reader = Reader::from_reader(Metered { input, line: first_line, event_bytes: 0 });
    let config = reader.config_mut();
    (config.expand_empty_elements, config.allow_dangling_amp) = (true, true);
    (config.check_end_names, config.allow_unmatched_ends) = (false, true);
    let (mut buffer, mut depth, mut has_root, mut listing) = (Vec::new(), 0, false, None::<Listing>);
    loop {
        buffer.clear();
        reader.get_mut().event_bytes = 0;
        let line = reader.get_ref().line;
        let event = reader.read_event_into(&mut buffer).map_err(|error| match error {
            quick_xml::Error::Io(error) => explain(io::Error::new(error.kind(), error.to_string())),
            error => anyhow!("line {line} is not valid XML ({}); correct it", excerpt(&error.to_string())),
        })?;
        match (event, &mut listing) {
            (Event::Start(tag), listing) => {
                depth += 1;
                let within_limits = depth <= MOST_NESTING && tag.name().into_inner().len() <= MOST_NAME_BYTES;
                ensure!(within_limits, "line {line} has a tag too deep or too long for a sitemap; correct it");
                if !std::mem::replace(&mut has_root, true) {
                    check_root(tag.local_name().into_inner())?;
                }
                match listing {
                    Some(listing) => listing.enter(&tag, depth, line),
                    None => *listing = Listing::open(&tag, depth, line),
                }
            }
            (Event::End(_), listing) => {
                if let Some(done) = listing.take_if(|listing| listing.depth == depth)
                    && done.link().is_some_and(|link| found(Ok(link), done.line).is_break())
                {
                    return Ok(ControlFlow::Break(()));
                }
                if let Some(listing) = listing {
                    listing.text_depth.take_if(|text_depth| *text_depth == depth);
                }
                depth = depth.saturating_sub(1);
            }
            (Event::Text(text), Some(listing)) => listing.add(&text, depth),
            (Event::CData(text), Some(listing)) => listing.add(&text, depth),
            (Event::GeneralRef(name), Some(listing)) => {
                // What is no known entity is most often a query's own `&`. A DTD's entities are never expanded.
                let written = format!("&{};", &*name);
                listing.add(&unescape(&written).unwrap_or(written.as_str().into()), depth);
            }
            (Event::Eof, _) if depth == 0 && has_root => return Ok(ControlFlow::Continue(())),
            (Event::Eof, _) => bail!("it is cut short at line {line}; download it again"),
            _ => {}
        }
    }
}

fn check_root(name: &str) -> Result<()> {
    let known = matches!(name, "urlset" | "sitemapindex" | "url" | "sitemap" | "feed" | "rss" | "RDF");
    ensure!(known, "it starts with <{}>, so it is no sitemap or feed; check its address", excerpt(name));
    Ok(())
}

fn prefix<'a>(tag: &'a BytesStart) -> &'a str {
    tag.name().into_inner().split_once(':').map_or("", |(prefix, _)| prefix)
}

impl Listing {
    fn open(tag: &BytesStart, depth: usize, line: u64) -> Option<Self> {
        let name = tag.local_name().into_inner();
        let text_depth = match (name, depth) {
            ("url" | "sitemap", ..=2) => Some(depth),
            ("entry" | "item", ..=3) => None,
            _ => return None,
        };
        let (prefix, is_sitemap) = (prefix(tag).to_owned(), name == "sitemap");
        Some(Self {
            depth,
            prefix,
            is_sitemap,
            text_depth,
            link: String::new(),
            is_in_lastmod: false,
            lastmod: String::new(),
            line,
        })
    }

    fn enter(&mut self, tag: &BytesStart, depth: usize, line: u64) {
        let is_own = depth == self.depth + 1 && prefix(tag) == self.prefix;
        let name = tag.local_name().into_inner();
        self.is_in_lastmod = is_own && name == "lastmod";
        let is_loose = self.text_depth == Some(self.depth);
        if !is_own || !matches!((name, is_loose), ("loc", true) | ("link", false)) {
            return;
        }
        let attribute = |name: &str| {
            let value = tag.try_get_attribute(name).ok()??;
            Some(value.normalized_value(XmlVersion::Implicit1_0).unwrap_or(value.value.clone()).into_owned())
        };
        if is_loose || (self.link.is_empty() && attribute("rel").is_none_or(|rel| rel == "alternate")) {
            self.link = attribute("href").unwrap_or_default();
            (self.text_depth, self.line) = (Some(depth), line);
        }
    }

    /// Text beyond the limit of a URL is dropped, and what is kept is still long enough to be refused.
    fn add(&mut self, text: &str, depth: usize) {
        if self.is_in_lastmod && depth == self.depth + 1 && self.lastmod.trim().is_empty() {
            self.lastmod = text.trim().chars().take(40).collect();
        }
        if self.text_depth == Some(depth) && self.link.len() <= 2 * MAX_URL_BYTES {
            self.link.push_str(if self.link.is_empty() { text.trim_start() } else { text });
        }
    }

    fn link(&self) -> Option<Link<'_>> {
        let link =
            if self.is_sitemap { Link::Sitemap(&self.link) } else { Link::Page(&self.link, self.lastmod.trim()) };
        (!self.link.is_empty()).then_some(link)
    }
}

/// Counts lines, and bounds what the parser takes for one event.
struct Metered<R> {
    input: R,
    line: u64,
    event_bytes: usize,
}

impl<R: BufRead> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

impl<R: BufRead> BufRead for Metered<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.event_bytes > MOST_EVENT_BYTES {
            return Err(io::Error::other(format!("line {} has a tag or text of over 4 MiB; correct it", self.line)));
        }
        self.input.fill_buf()
    }

    fn consume(&mut self, count: usize) {
        if count > 0
            && let Ok(buffer) = self.input.fill_buf()
        {
            self.line += buffer.iter().take(count).filter(|byte| **byte == b'\n').count() as u64;
        }
        self.event_bytes += count;
        self.input.consume(count);
    }
}
