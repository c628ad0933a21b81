//! What every form of sitemap gives.

use std::ops::ControlFlow;

pub(super) enum Link<'a> {
    /// With its `lastmod`, or nothing.
    Page(&'a str, &'a str),
    Sitemap(&'a str),
}

/// Takes a link, or what is wrong with one, and its line.
pub(super) type Found<'a> = dyn FnMut(Result<Link, String>, u64) -> ControlFlow<()> + 'a;
