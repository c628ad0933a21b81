//! A `leveret` with a parser of its own, which counts the words of each page and follows the shop's tea pages.
//!
//! ```sh
//! cargo run --example handler -- crawl https://shop.example/
//! ```

use leveret::{Handler, HandlerError, Page, Scraped};
use serde_json::json;

struct Words;

impl Handler for Words {
    fn handle(&self, page: &Page) -> Result<Scraped, HandlerError> {
        let text = page.text.ok_or("the page is not text")?;
        let mut scraped = Scraped::default();
        scraped.items.push(json!({ "title": page.title, "words": text.split_whitespace().count() }));
        if page.depth == 0 {
            scraped.follow.push(json!({ "url": "tea/", "priority": 5, "label": "category" }));
        }
        Ok(scraped)
    }
}

fn main() -> std::process::ExitCode {
    leveret::run_with(Words)
}
