//! The parts of a record that `--save` asks for, which need no rules.

use leveret_common::record::{Article, Failure};
use leveret_markup::{Media, markdown_of_text, text};

use super::budget::Budget;

use super::source::Source;
use super::{Parsed, Wants, article, follow, structured};

pub(super) fn add(source: &Source, wants: Wants, budget: &mut Budget, parsed: &mut Parsed) -> Result<(), Failure> {
    if wants.links {
        parsed.links = follow::all(source)?;
    }
    match source.media {
        Media::Html | Media::Xml => {
            parsed.text = wants.text.then(|| match source.is_xml().then(|| source.tree()).flatten() {
                Some(tree) => text::of_xml(tree.root()),
                None => text::visible(source.text()),
            });
            let tree = wants.markdown.then(|| source.tree()).flatten();
            parsed.markdown = tree.map(|tree| match tree.is_xml() {
                true => markdown_of_text(&text::of_xml(tree.root())),
                false => source.markdown(tree.root(), budget.left()),
            });
            budget.spend(parsed.markdown.as_ref().map_or(0, String::len));
        }
        Media::Json => parsed.text = wants.text.then(|| source.text().to_owned()),
        Media::Text if wants.text || wants.markdown => {
            let is_markdown = source.page.content_type.is_some_and(|kind| kind.contains("markdown"));
            parsed.text = wants.text.then(|| source.text().to_owned());
            parsed.markdown = wants
                .markdown
                .then(|| if is_markdown { source.text().to_owned() } else { markdown_of_text(source.text()) });
        }
        Media::Text | Media::Binary => {}
    }
    if wants.article && source.media == Media::Html {
        parsed.article = article::read(source, budget);
    }
    parsed.structured = (wants.structured && source.media == Media::Html).then(|| structured::read(source, budget));
    Ok(())
}

impl Parsed {
    /// For a document whose text another program has read.
    pub fn add_text(&mut self, text: String, wants: Wants) {
        let markdown = if wants.markdown || wants.article { markdown_of_text(&text) } else { String::new() };
        self.article =
            wants.article.then(|| Article { text: text.clone(), markdown: markdown.clone(), ..Article::default() });
        (self.text, self.markdown) = (wants.text.then_some(text), wants.markdown.then_some(markdown));
    }
}
