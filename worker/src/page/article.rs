//! A page's main text without its menus, adverts and comments, as rs-trafilatura finds it.

use leveret_common::record::Article;
use leveret_markup::{Tree, outline};
use rs_trafilatura::{Options, extract_with_options};

use super::source::Source;

// The library cannot be interrupted, and its time grows faster than the page. These keep it to a few seconds.
const MAX_DEPTH: usize = 48;
const MAX_ELEMENTS: usize = 20_000;
const MAX_BYTES: usize = 2 << 20;

/// The article, and whether the end of the page was left out.
pub(super) fn read(source: &Source) -> (Option<Article>, bool) {
    let Some(tree) = source.tree().filter(|tree| !tree.is_xml()) else { return (None, false) };
    let (html, is_cut) = outline(tree.root(), MAX_DEPTH, MAX_ELEMENTS, MAX_BYTES);
    let url = Some(source.page.url.to_string());
    let options = Options { url, include_links: true, include_formatting: true, ..Options::default() };
    let found = extract_with_options(&html, &options).ok().filter(|found| !found.content_text.trim().is_empty());
    let article = found.map(|found| {
        let (about, limits) = (found.metadata, source.page.limits);
        let markdown = found
            .content_html
            .map(|html| source.markdown(Tree::html(&html, limits.tree_bytes()).root(), limits.extracted_bytes()));
        Article {
            title: about.title,
            author: about.author,
            date: about.date.map(|date| date.date_naive().to_string()),
            language: about.language,
            markdown: markdown.unwrap_or_else(|| leveret_markup::markdown_of_text(&found.content_text)),
            text: found.content_text,
        }
    });
    (article, is_cut)
}
