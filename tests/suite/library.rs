//! The Rust interface, as a program that depends on the crate uses it.

use std::process::ExitCode;

use leveret::{Handler, HandlerError, Link, Page, Scraped};
use serde_json::json;

use crate::support::*;

/// Follows the `X-Next` header.
struct Pager;

impl Handler for Pager {
    fn handle(&self, page: &Page) -> Result<Scraped, HandlerError> {
        let mut scraped = Scraped::default();
        scraped.items.push(json!({ "label": page.label, "meta": page.meta }));
        if let Some(next) = page.header("X-Next") {
            scraped.follow_link(Link::to(next).label("next").meta("from", page.depth));
        }
        Ok(scraped)
    }
}

#[test]
fn a_handler_can_be_tested_with_no_services() {
    let mut page = Page::new("https://shop.example/", "<h1>Tea</h1>").with_header("x-next", "2");
    page.depth = 4;
    let expected = Link::to("2").label("next").meta("from", 4);
    assert_eq!(Pager.handle(&page).unwrap().follow, [serde_json::Value::from(expected)]);
}

#[test]
fn an_async_program_crawls_on_a_single_thread_and_survives_wrong_usage() {
    let rig = Rig::shared();
    let site = Site::new(1, |hit| if hit.path == "/" { Reply::page().header("X-Next", "2") } else { Reply::page() });
    let (amqp, redis, results) = (&rig.endpoints.amqp_url, &rig.endpoints.redis_url, rig.path("results"));
    let line = format!(
        "crawl {} {FAST} --amqp-url {amqp} --redis-url {redis} --name {} --output {} --log-level error",
        site.url(0, "/"),
        rig.name,
        results.display()
    );
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    assert_eq!(runtime.block_on(leveret::run_async(["no-such-command"], Pager)), ExitCode::from(2));
    assert_eq!(runtime.block_on(leveret::run_async(line.split(' '), Pager)), ExitCode::SUCCESS);
    assert_eq!(rig.records()[1]["items"], json!([{ "label": "next", "meta": { "from": 0 } }]));
}
