//! The parts that need no rules.

use std::collections::HashMap;

use serde_json::json;

use super::*;
use crate::shared_data;

fn saved(page: &(impl AsRef<[u8]> + ?Sized)) -> Parsed {
    let wants = Wants { markdown: true, article: true, structured: true, ..Wants::default() };
    let (parsed, failure) = parse(&html(page), &Rules::default(), wants);
    assert_eq!(failure, None);
    parsed
}

#[test]
fn an_article_leaves_out_the_menus_that_markdown_keeps() {
    let text =
        "Green tea is steamed or fired soon after it is picked, which keeps the leaves from turning brown. ".repeat(3);
    let page = format!(
        "<html lang=en><title>On tea — The longer name of the site</title><meta name=author content='Ann Lee'><meta property=article:published_time content=2024-03-05>
        <nav><a href=/>Home</a></nav><article><h1>On tea</h1><p>{text}<h2>Brewing</h2><p>{text}See <a href=more>more</a>.<pre>if a:\n    <b>b</b>(c)</pre></article><footer>Imprint</footer>"
    );
    let parsed = saved(&page);
    let (article, whole) = (json!(parsed.article), parsed.markdown.unwrap());
    assert_eq!(
        ["title", "author", "date", "language"].map(|key| article[key].clone()),
        ["On tea", "Ann Lee", "2024-03-05", "en"]
    );
    let (text, markdown) = (article["text"].as_str().unwrap(), article["markdown"].as_str().unwrap());
    assert!(text.contains("if a:\n    b(c)") && !text.contains("Home") && !markdown.contains("Imprint"), "{text}");
    assert!(markdown.contains("## Brewing") && markdown.contains("[more](http://shop.example/dir/more)"), "{markdown}");
    assert!(whole.starts_with("[Home](http://shop.example/)\n\n# On tea") && whole.ends_with("Imprint"), "{whole}");
}

#[test]
fn structured_data_has_three_sources() {
    let page = r#"<meta property=og:image content=a><meta property=og:image content=b><meta name=viewport content=no>
        <script type=application/ld+json>[{"@type": "Shop"}]</script><p itemprop=stray>no
        <div itemscope itemtype=https://schema.org/Product><h1 itemprop="name title"> Tea </h1><img itemprop=image src=i.png>
        <p itemprop=offers itemscope><meta itemprop=price content=4.50></div>"#;
    let product = json!({ "@type": "https://schema.org/Product", "name": "Tea", "title": "Tea", "image": "http://shop.example/dir/i.png", "offers": { "price": "4.50" } });
    let expected =
        json!({ "jsonld": [{ "@type": "Shop" }], "microdata": [product], "opengraph": { "og:image": ["a", "b"] } });
    assert_eq!(saved(page).structured, Some(expected));
}

fn runs_of_four_words(text: &str) -> HashMap<String, usize> {
    let words: Vec<_> =
        text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()).collect();
    let mut runs = HashMap::new();
    words.windows(4).for_each(|run| *runs.entry(run.join(" ")).or_default() += 1);
    runs
}

/// `bench/articles.py` sets the figure beside trafilatura's.
#[test]
#[ignore = "needs ../shared/data"]
fn articles_are_close_to_what_readability_expects() {
    let names = shared_data::names("articles");
    let names: Vec<_> = names.iter().filter_map(|name| name.strip_suffix(".expected.html")).collect();
    let (mut precision, mut recall) = (0.0, 0.0);
    for name in &names {
        let expected = String::from_utf8(shared_data::read(&format!("articles/{name}.expected.html"))).unwrap();
        let page = shared_data::read(&format!("articles/{name}.html"));
        let (expected, found) =
            (runs_of_four_words(&text::visible(&expected)), runs_of_four_words(&saved(&page).article.unwrap().text));
        let shared: usize = found.iter().map(|(run, count)| *count.min(expected.get(run).unwrap_or(&0))).sum();
        precision += shared as f64 / found.values().sum::<usize>() as f64 / names.len() as f64;
        recall += shared as f64 / expected.values().sum::<usize>() as f64 / names.len() as f64;
    }
    assert!(names.len() == 20 && 2.0 * precision * recall / (precision + recall) > 0.95, "{precision} {recall}");
}
