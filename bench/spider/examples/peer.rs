//! The `spider` crate on the link crawl: `peer START_URL OUTPUT_FILE`. It keeps its frontier in memory.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use spider::tokio;
use spider::website::Website;

#[tokio::main(crate = "spider::tokio")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let mut output = BufWriter::new(File::create(&arguments[2])?);
    let mut site = Website::new(&arguments[1]);
    site.with_respect_robots_txt(true).with_delay(0).with_concurrency_limit(Some(8));
    let mut pages = site.subscribe(16_384);
    let writer = tokio::spawn(async move {
        while let Ok(page) = pages.recv().await {
            let html = page.get_html_bytes_u8();
            let head = String::from_utf8_lossy(&html[..html.len().min(512)]);
            let title = head.split_once("<title>").and_then(|(_, rest)| rest.split('<').next()).unwrap_or_default();
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
            writeln!(output, "{{\"url\":{:?},\"title\":{title:?},\"at\":{now}}}", page.get_url())?;
        }
        output.flush()
    });
    site.crawl().await;
    site.unsubscribe();
    Ok(writer.await??)
}
