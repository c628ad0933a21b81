//! The one decoder: a response's bytes as the text that a browser would make of them.

use std::borrow::Cow;
use std::cell::OnceCell;

use encoding_rs::{Encoding, UTF_8};
use url::Url;

use crate::media::Media;
use crate::{charset, text};

/// It finds the encoding and decodes only when asked, and only once.
pub struct Document<'a> {
    pub media: Media,
    body: &'a [u8],
    url: &'a Url,
    announced: Option<&'static Encoding>,
    found: OnceCell<&'static Encoding>,
    /// It stays empty if the body is its own text.
    decoded: OnceCell<String>,
}

/// A document's text, kept without a copy where the body is UTF-8 already.
#[derive(Debug)]
pub enum BodyText {
    /// The body itself, after any byte order mark.
    Own {
        start: usize,
    },
    Decoded(String),
}

impl BodyText {
    pub fn of<'t>(&'t self, body: &'t [u8]) -> &'t str {
        match self {
            Self::Own { start } => str::from_utf8(&body[*start..]).unwrap_or_default(),
            Self::Decoded(text) => text,
        }
    }
}

impl<'a> Document<'a> {
    pub fn new(url: &'a Url, content_type: Option<&str>, body: &'a [u8]) -> Self {
        let media = Media::of(content_type, body);
        let announced = charset::announced(media, content_type, body);
        Self { media, body, url, announced, found: OnceCell::new(), decoded: OnceCell::new() }
    }

    pub fn encoding(&self) -> &'static Encoding {
        let host = self.url.host_str().unwrap_or_default().trim_end_matches('.');
        self.announced.unwrap_or_else(|| self.found.get_or_init(|| charset::found(self.media, self.body, host)))
    }

    fn decode(&self) -> Cow<'a, str> {
        self.encoding().decode_with_bom_removal(self.body).0
    }

    pub fn text(&self) -> &str {
        match self.decoded.get().map_or_else(|| self.decode(), |decoded| decoded.into()) {
            Cow::Borrowed(text) => text,
            Cow::Owned(text) => self.decoded.get_or_init(|| text),
        }
    }

    /// `None` for a binary body.
    pub fn into_text(mut self) -> Option<BodyText> {
        (self.media != Media::Binary).then(|| match self.decoded.take().map_or_else(|| self.decode(), Cow::Owned) {
            Cow::Borrowed(text) => BodyText::Own { start: self.body.len() - text.len() },
            Cow::Owned(text) => BodyText::Decoded(text),
        })
    }

    /// It decodes the title alone.
    pub fn title(&self) -> Option<String> {
        if self.media != Media::Html {
            return None;
        }
        let title = if self.announced.is_none_or(Encoding::is_ascii_compatible) {
            let raw = text::raw_title(self.body)?;
            // Plain ASCII reads the same in every encoding that is left, which saves the search for one.
            let plain = Encoding::iso_2022_jp_ascii_valid_up_to(raw) == raw.len();
            let encoding = if plain { UTF_8 } else { self.encoding() };
            encoding.decode_without_bom_handling(raw).0
        } else {
            str::from_utf8(text::raw_title(self.text().as_bytes())?).ok()?.into()
        };
        Some(text::collapse(&htmlize::unescape(title))).filter(|title| !title.is_empty())
    }

    /// Resolves a reference as a browser does, with the query in the page's encoding.
    pub fn resolve(&self, base: &Url, reference: &str) -> Option<Url> {
        let options = Url::options().base_url(Some(base));
        if reference.is_ascii() || self.media != Media::Html {
            return options.parse(reference).ok();
        }
        let encoding = self.encoding();
        options.encoding_override(Some(&|query| encode_query(encoding, query))).parse(reference).ok()
    }
}

/// A character that the encoding lacks becomes an escaped `&#N;`, so that its `&` starts no new parameter.
fn encode_query<'q>(encoding: &'static Encoding, query: &'q str) -> Cow<'q, [u8]> {
    let (bytes, _, lacking) = encoding.encode(query);
    if !lacking {
        return bytes;
    }
    let escape = |c: char| match encoding.encode(c.encode_utf8(&mut [0; 4])) {
        (_, _, true) => format!("%26%23{}%3B", u32::from(c)),
        _ => c.to_string(),
    };
    Cow::Owned(encoding.encode(&query.chars().map(escape).collect::<String>()).0.into_owned())
}
