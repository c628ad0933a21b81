//! Crawling again: conditional requests, what has changed, and stored bodies.

mod nginx;
mod replay;
mod runs;
mod watching;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::support::*;

const RULES: &str =
    "[[extract]]\nmatch = '/p/'\nfields = { name = 'h1', price = { select = '.price', type = 'number' } }\n";

fn product(name: impl std::fmt::Display, price: u32) -> String {
    format!("<h1>Tea {name}</h1><p class=price>{price}</p>")
}

/// A site whose pages a test edits. The page "hang" never comes.
struct Shop {
    site: Site,
    pages: Arc<Mutex<BTreeMap<String, String>>>,
}

impl Shop {
    /// With `etags` it answers 304 where it can.
    fn new(etags: bool) -> Self {
        let pages = Arc::<Mutex<BTreeMap<String, String>>>::default();
        let served = pages.clone();
        let site = Site::new(1, move |hit| {
            let Some(page) = served.lock().unwrap().get(&hit.path).cloned() else { return Reply::status(404) };
            let etag = format!("\"{}\"", leveret_common::fingerprint::Fingerprint::digest(&[page.as_bytes()]));
            match page.as_str() {
                "hang" => Reply::page().after(600.0),
                _ if !etags => Reply::html(page),
                _ if hit.headers.get("if-none-match") == Some(&etag) => Reply::status(304),
                _ => Reply::html(page).header("ETag", etag),
            }
        });
        Self { site, pages }
    }

    /// `/`, which links to `/p/0` and so on.
    fn with_products(etags: bool, count: u32) -> Self {
        let shop = Self::new(etags);
        (0..count).for_each(|number| shop.set(&format!("/p/{number}"), product(number, 10)));
        shop.set("/", (0..count).map(|number| format!("<a href=/p/{number}></a>")).collect::<String>());
        shop
    }

    fn set(&self, path: &str, page: impl Into<String>) {
        self.pages.lock().unwrap().insert(path.to_owned(), page.into());
    }

    fn url(&self, path: &str) -> String {
        self.site.url(0, path)
    }
}

/// Each row of `changes` as "change /path".
fn listed(rows: &[Value]) -> Vec<String> {
    let path = |row: &Value| url::Url::parse(row["url"].as_str().unwrap()).unwrap().path().to_owned();
    sorted(rows.iter().map(|row| format!("{} {}", row["change"].as_str().unwrap(), path(row))))
}
