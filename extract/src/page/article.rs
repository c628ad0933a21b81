//! A page's main text without its menus, adverts and comments, as rs-trafilatura finds it.

use chrono::{Datelike, NaiveDate};
use leveret_common::record::Article;
use leveret_markup::text::{collapse, visible};
use leveret_markup::{Node, Tree, outline};
use rs_trafilatura::{Options, extract_with_options};

use super::budget::Budget;
use super::source::Source;
use super::{date, json_ld};
use crate::rules::DateForm;

// The library cannot be interrupted, and its time grows faster than the page. These keep it to about a second.
const MAX_DEPTH: usize = 48;
const MAX_ELEMENTS: usize = 20_000;
const MAX_BYTES: usize = 2 << 20;

/// A page that is beyond those limits is its own article, menus and all.
pub(super) fn read(source: &Source, budget: &mut Budget) -> Option<Article> {
    let tree = source.tree().filter(|tree| !tree.is_xml())?;
    let (html, is_cut) = outline(tree.root(), MAX_DEPTH, MAX_ELEMENTS, MAX_BYTES);
    if is_cut {
        let (title, date) = (source.document.title(), published(source, tree.root()));
        let (text, markdown) = (visible(source.text()), source.markdown(tree.root(), budget.left()));
        budget.spend(markdown.len());
        return Some(Article { title, date, text, markdown, ..Article::default() });
    }
    let url = Some(source.page.url.to_string());
    let options = Options {
        url,
        include_links: true,
        include_formatting: true,
        max_extracted_len: usize::MAX,
        ..Options::default()
    };
    let found = extract_with_options(&html, &options).ok().filter(|found| !found.content_text.trim().is_empty());
    found.map(|found| {
        let (about, limits) = (found.metadata, source.page.limits);
        // Its own text puts spaces between the words of code, and takes their indents away.
        let code = found.content_html.as_deref().filter(|html| html.contains("<pre")).map(visible);
        let markdown = found
            .content_html
            .map(|html| source.markdown(Tree::html(&html, limits.tree_bytes()).root(), limits.extracted_bytes()));
        Article {
            title: about.title.as_deref().map(|title| headline(collapse(title), source, tree.root())),
            author: about.author.as_deref().map(collapse),
            date: published(source, tree.root()).or(about
                .date
                .map(|date| date.date_naive())
                .filter(is_sure)
                .map(|date| date.to_string())),
            language: about.language,
            markdown: markdown.unwrap_or_else(|| leveret_markup::markdown_of_text(&found.content_text)),
            text: code.unwrap_or(found.content_text),
        }
    })
}

/// The library takes `03/04` in one order without saying so, and its date counts only if no other could be meant.
fn is_sure(date: &NaiveDate) -> bool {
    date.day() > 12 || date.day() == date.month()
}

/// The day that the page gives to machines, in its own time zone.
fn published(source: &Source, root: Node) -> Option<String> {
    const NAMES: [&str; 6] =
        ["article:published_time", "datepublished", "date", "dc.date", "dcterms.created", "pubdate"];
    let is_it = |node: &Node| {
        let names = ["property", "name", "itemprop"].into_iter().filter_map(|key| node.attribute(key));
        names.map(str::to_ascii_lowercase).any(|name| NAMES.contains(&name.as_str()))
    };
    let marked =
        root.descendants().filter(is_it).filter_map(|node| node.attribute("content").or(node.attribute("datetime")));
    let things = ["NewsArticle", "Article", "BlogPosting", "WebPage"]
        .into_iter()
        .flat_map(|kind| json_ld::of_type(source.json_ld(), kind));
    // Elsewhere, a time may be that of a comment or of another story.
    let times = root.descendants().filter(|node| node.is("article")).take(1).flat_map(Node::descendants);
    let times = times.filter(|node| node.is("time")).filter_map(|time| time.attribute("datetime"));
    let mut texts = marked.chain(things.filter_map(|thing| thing["datePublished"].as_str())).chain(times);
    texts.find_map(|text| Some(date::parse(text, &DateForm::default()).ok()?.get(..10)?.to_owned()))
}

/// Of `Page — Site`, the library can take the site's name. The first heading then shows which part is the page's.
fn headline(found: String, source: &Source, root: Node) -> String {
    let heading = root.descendants().find(|node| node.is("h1")).map(|heading| collapse(&heading.text()));
    let heading = heading
        .as_deref()
        .map(|heading| heading.trim_end_matches(['¶', '#', ' ']))
        .filter(|heading| !heading.is_empty());
    let is_named = |title: &str| {
        root.descendants().any(|node| {
            node.attribute("property") == Some("og:title")
                && node.attribute("content").is_some_and(|own| own.contains(title))
        })
    };
    match heading.zip(source.document.title()) {
        Some((heading, title)) if title.starts_with(heading) && !title.starts_with(&found) && !is_named(&found) => {
            heading.to_owned()
        }
        _ => found,
    }
}
