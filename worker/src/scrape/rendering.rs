//! What a browser adds to a page besides its markup, and whether a page needs one.

use leveret_common::record::{Captured, Item, Reason};
use leveret_fetch::FetchError;
use leveret_markup::{Document, text};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Fetched, OwnedPage, Scraper};
use crate::cpu::{self, When};
use crate::stop::Stop;
use leveret_extract::page::{self, Notes, Page, Wants};
use leveret_extract::rules::Rules;

pub(crate) struct Rendering {
    /// Its scripts have loaded another page in its place.
    pub has_moved: bool,
    pub captured: Option<Vec<Captured>>,
    /// As the record has it.
    pub screenshot: Option<String>,
    /// Why it may not be whole.
    pub flaws: Vec<String>,
    pub not_clicked: Vec<String>,
    /// Only for `try`.
    pub requests: Vec<Requested>,
}

#[derive(Serialize)]
pub(crate) struct Requested {
    pub method: String,
    pub url: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    pub bytes: usize,
    #[serde(skip)]
    pub is_json: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
}

impl Rendering {
    pub(super) fn add_to(&self, notes: &mut Notes) {
        notes.tallies.extend([("count:rendered", 1), ("cut:render", (!self.flaws.is_empty()).into())]);
        notes.warnings.extend(self.flaws.iter().cloned());
        notes.signs.retain(|sign| *sign != "page:shell");
    }
}

impl Scraper {
    /// How much a page has, by the rules alone.
    pub(crate) async fn measure(&self, fetched: Fetched<'_>) -> Result<Value, Stop> {
        let body = fetched.response.body.bytes().map_err(FetchError::spool)?;
        let (page, wants) = (
            self.page(fetched, &fetched.job.target.url, None, &body),
            Wants { text: true, links: true, ..Wants::default() },
        );
        let (read, by_rules) = cpu::run(|| {
            (page::parse(&page, &Rules::default(), wants).0, page::parse(&page, &self.rules, Wants::default()).0)
        })
        .await;
        let characters = read.text.map_or(0, |text| text.chars().count());
        Ok(
            json!({ "bytes": body.len(), "characters": characters, "links": read.links.len(), "items": by_rules.items.len() }),
        )
    }

    /// Whether an HTML page has scripts, and without them lacks a required field or is an empty shell.
    pub(crate) async fn lacks_content(&self, fetched: Fetched<'_>) -> Result<bool, Stop> {
        let body = fetched.response.body.shared().map_err(FetchError::spool)?;
        let page = Page { follow: false, ..self.page(fetched, &fetched.job.target.url, None, &body) };
        let (owned, rules) = (OwnedPage::new(&page, body.clone()), self.rules.clone());
        let examine = move || {
            let page = owned.page();
            let document = Document::new(page.url, page.content_type, page.body);
            let is_shell = text::is_shell(document.text());
            if !rules.extracts() || !is_shell && !text::has_scripts(document.text()) {
                return is_shell;
            }
            let (parsed, failure) = page::parse(&page, &rules, Wants::default());
            let is_whole = !parsed.items.is_empty()
                && parsed.items.iter().flat_map(Item::values).all(|value| !value.is_null())
                && parsed.fields.iter().all(|(_, _, empty)| *empty == 0);
            failure.map_or(is_shell && !is_whole, |failure| failure.reason == Reason::MissingField)
        };
        Ok(cpu::send(When::Soon, examine).await)
    }
}
