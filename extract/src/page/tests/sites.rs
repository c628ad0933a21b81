use std::collections::{BTreeMap, VecDeque};
use std::path::Path;

use leveret_common::fingerprint::Fingerprint;
use serde_json::json;

use super::*;
use crate::shared_data;

#[test]
#[ignore = "needs ../shared/data"]
fn an_infobox_is_one_row() {
    let page = shared_data::read("pages/wikipedia.html");
    let item = item(html(&page), "facts = { select = '.infobox', type = 'table' }");
    let expected = json!([{
        "Industry": "Open-source software",
        "Founded": "February 28, 1998; 18 years ago (1998-02-28)",
        "Founder": "Netscape Communications Corporation",
        "Products": "Mozilla Application Suite",
        "Divisions": "Mozilla Corporation Mozilla Foundation",
        "Website": "mozilla.org/,%20https://www.mozilla.org/tr/",
    }]);
    assert_eq!(item["facts"], expected);
}

#[test]
#[ignore = "needs ../shared/data"]
fn the_film_table_is_read_cell_for_cell() {
    let page = shared_data::read("pages/wikipedia-4.html");
    let films = item(html(&page), "films = { select = '.wikitable', type = 'table' }")["films"].take();
    assert_eq!((&films[0]["Film"], &films[0]["Year"]), (&json!("Repeat Performance"), &json!("1947")));
    assert_eq!(films.as_array().unwrap().len(), 72);
    // The digest of the cells as pandas.read_html gives them, with white space collapsed, as compact JSON.
    assert_eq!(Fingerprint::digest(&[films.to_string().as_bytes()]).to_string(), "6d44e699a39d40b99dd6e19e8ebf4cc6");
}

#[test]
fn the_example_rules_read_the_example_shop() {
    let shop = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/shop");
    let settings = std::fs::read_to_string(shop.join("leveret.toml")).unwrap();
    let mut queue = VecDeque::from([Link {
        url: URL.join("/").unwrap(),
        priority: 0,
        render: None,
        label: String::new(),
        meta: None,
        repeat: Repeat::Nothing,
    }]);
    let (mut priorities, mut gone, mut items) = (BTreeMap::new(), Vec::new(), Vec::new());
    while let Some(Link { url, priority, label, .. }) = queue.pop_front() {
        if priorities.insert(url.path().to_owned(), priority).is_some() {
            continue;
        }
        let file =
            shop.join(format!("site{}{}", url.path(), if url.path().ends_with('/') { "index.html" } else { "" }));
        let Ok(body) = std::fs::read(file) else {
            gone.push(url.path().to_owned());
            continue;
        };
        let parsed = read(Page { url: &url, label: &label, ..html(&body) }, &settings);
        assert!(parsed.warnings.is_empty() && parsed.fields.iter().all(|(_, _, empty)| *empty == 0), "{url}");
        queue.extend(parsed.follow);
        items.extend(parsed.items);
    }
    let paths = ["/products/sencha.html", "/tea/", "/tea/page-2.html", "/cart/"];
    assert_eq!(paths.map(|path| priorities[path]), [10, 5, 1, 0]);
    assert_eq!(gone, ["/products/winter-blend.html"]);
    assert_eq!(items.len(), 8);
    assert_eq!(
        json!(items[0]),
        json!({"name": "Sencha", "price": 8.5, "currency": "EUR", "stock": 24, "sku": "T-001"})
    );
}
