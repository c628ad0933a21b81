//! Tests of `parse` as a whole: a page and a settings file go in.

mod extracting;
mod following;
mod nesting;
mod paging;
mod reading;
mod saving;
mod sites;

use leveret_common::settings::SettingsFile;
use serde_json::Value;

use super::*;

static URL: std::sync::LazyLock<Url> = std::sync::LazyLock::new(|| Url::parse("http://shop.example/dir/").unwrap());

fn html(body: &(impl AsRef<[u8]> + ?Sized)) -> Page<'_> {
    let (body, content_type) = (body.as_ref(), Some("text/html"));
    Page {
        url: &URL,
        content_type,
        robots_tag: None,
        link_header: None,
        body,
        sent: "",
        meta: None,
        label: "",
        scope: "shop.example",
        follow: true,
        limits: Limits::default(),
    }
}

fn rules(settings: &str) -> Rules {
    Rules::load(&SettingsFile::from_text("leveret.toml", settings), true).unwrap()
}

fn read(page: Page, settings: &str) -> Parsed {
    let (parsed, failure) = parse(
        &page,
        &rules(settings),
        Wants { body: true, text: true, links: true, explained: true, examined: true, ..Wants::default() },
    );
    assert_eq!(failure, None);
    parsed
}

/// The one item of a rule with these fields.
fn item(page: Page, fields: &str) -> Value {
    read(page, &format!("[[extract]]\n[extract.fields]\n{fields}")).items.remove(0).into()
}

/// Each link as `URL priority label`, without the seed's origin.
fn followed(page: Page, settings: &str) -> Vec<String> {
    let line =
        |link: &Link| format!("{} {} {}", link.url, link.priority, link.label).replace("http://shop.example/", "/");
    read(page, settings).follow.iter().map(|link| line(link).trim_end().trim_end_matches(" 0").to_owned()).collect()
}
