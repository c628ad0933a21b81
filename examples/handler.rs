//! A `leveret` with a parser of its own, which counts the words of each page and follows the shop's tea pages.
//!
//! ```sh
//! cargo run --example handler -- crawl https://shop.example/
//! ```

use leveret::{Handler, HandlerError, Link, Page, Scraped};
use serde_json::json;

struct Words;

impl Handler for Words {
    fn handle(&self, page: &Page) -> Result<Scraped, HandlerError> {
        let text = page.text.ok_or("the page is not text")?;
        let mut scraped = Scraped::default();
        scraped.items.push(json!({ "title": page.title, "words": text.split_whitespace().count() }));
        if page.depth == 0 {
            scraped.follow_link(Link::to("tea/").priority(5).label("category"));
        }
        Ok(scraped)
    }
}

#[tokio::main]
async fn main() -> std::process::ExitCode {
    leveret::run_async(std::env::args_os().skip(1), Words).await
}
