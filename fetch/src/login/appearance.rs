//! What a page says, in a form that can be compared and kept: it tells a member's page from a stranger's, and the
//! login's own pages from others.

use std::collections::BTreeSet;

use leveret_common::task::host_of;
use leveret_markup::{Document, Media, text};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::cookie::site_of;

/// The hashes of a page's words. No page's text gets into Redis.
pub(crate) type Words = BTreeSet<u32>;

const MOST_WORDS: usize = 2000;

/// Markup is left out, since it is where tokens that differ for each visitor stand.
pub(crate) fn words_of(document: &Document) -> Words {
    let visible = (document.media == Media::Html).then(|| text::visible(document.text()));
    let words = visible
        .as_deref()
        .unwrap_or_else(|| document.text())
        .split(|c: char| c.is_whitespace() || "\"{}[]<>".contains(c));
    words.filter(|word| !word.is_empty()).map(|word| xxhash_rust::xxh3::xxh3_64(word.as_bytes()) as u32).collect()
}

/// The share of `some` that is among `all`. Of none, that is all.
pub(crate) fn share(some: &Words, all: &Words) -> f64 {
    if some.is_empty() { 1.0 } else { some.intersection(all).count() as f64 / some.len() as f64 }
}

/// The pages that a login went through before its password was sent.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct LoginPages {
    /// Each is a host and a path. For a sign-on service of another site, it is the host alone.
    places: BTreeSet<String>,
    words: Words,
}

fn place_of(url: &Url) -> String {
    format!("{}{}", host_of(url), url.path().trim_end_matches('/'))
}

impl LoginPages {
    /// `home` is the host that the login is for. Its front page is a page like any other, even if it has the form.
    pub(super) fn add(&mut self, url: &Url, home: &str, words: Words) {
        if site_of(host_of(url)) != site_of(home) {
            self.places.insert(host_of(url).to_owned());
        } else if url.path() == "/" {
            return;
        } else if url.query().is_none() || host_of(url) != home {
            self.places.insert(place_of(url));
        }
        self.words.extend(words.into_iter().take(MOST_WORDS));
    }

    pub(super) fn include(&self, url: &Url) -> bool {
        self.places.contains(host_of(url)) || self.places.contains(&place_of(url))
    }

    /// Whether a page says little that these did not. One that only has the form in its header says much more.
    pub(super) fn say_the_same(&self, words: &Words) -> bool {
        share(words, &self.words) >= 0.8 || words.difference(&self.words).count() <= 2 && words.len() > 4
    }
}
