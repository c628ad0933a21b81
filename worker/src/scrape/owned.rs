//! A page that owns its parts, so that another thread can read it.

use std::sync::Arc;

use serde_json::value::RawValue;
use url::Url;

use leveret_extract::page::{Limits, Page};

pub(super) struct OwnedPage {
    url: Url,
    headers: [Option<String>; 3],
    body: Arc<Vec<u8>>,
    texts: [String; 3],
    meta: Option<Box<RawValue>>,
    follow: bool,
    limits: Limits,
}

impl OwnedPage {
    /// `body` is that of the page, which is shared and not copied.
    pub(super) fn new(page: &Page, body: Arc<Vec<u8>>) -> Self {
        Self {
            url: page.url.clone(),
            headers: [page.content_type, page.robots_tag, page.link_header].map(|header| header.map(str::to_owned)),
            body,
            texts: [page.sent, page.label, page.scope].map(str::to_owned),
            meta: page.meta.map(RawValue::to_owned),
            follow: page.follow,
            limits: page.limits,
        }
    }

    pub(super) fn page(&self) -> Page<'_> {
        let [content_type, robots_tag, link_header] = self.headers.each_ref().map(Option::as_deref);
        let Self { url, body, texts: [sent, label, scope], follow, limits, .. } = self;
        let (meta, follow, limits) = (self.meta.as_deref(), *follow, *limits);
        Page { url, content_type, robots_tag, link_header, body, sent, meta, label, scope, follow, limits }
    }
}
