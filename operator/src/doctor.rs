//! `leveret doctor`: the services' part of the examination, and the report.

use anyhow::Result;
use leveret_common::Crawl;
use leveret_common::checkup::{Finding, Level};
use leveret_common::text::{counted, printable};
use serde_json::json;

use crate::show::Format;

/// `holds_results` says that `--output` is a key of the crawl's Redis.
pub async fn examine_services(crawl: &Crawl, holds_results: bool) -> Vec<Finding> {
    let (broker, store) = tokio::join!(crawl.broker.checkup(), crawl.store.checkup(holds_results));
    broker.into_iter().chain(store).collect()
}

/// Returns whether a crawl could run safely.
pub fn report(findings: &[Finding], format: Format) -> Result<bool> {
    let count = |level| findings.iter().filter(|finding| finding.level == level).count() as u64;
    let (errors, warnings) = (count(Level::Error), count(Level::Warning));
    format.show(&json!({ "ok": errors == 0, "findings": findings }), || {
        let line = |Finding { check, level, detail }: &Finding| {
            format!("{:8} {check}: {}\n", ["ok", "warning", "ERROR"][*level as usize], printable(detail))
        };
        let verdict = match (errors, warnings) {
            (0, 0) => "A crawl can run.".to_owned(),
            (0, _) => format!("A crawl can run, with {}.", counted(warnings, "warning")),
            _ => format!("{} to mend: a crawl could not run, or could lose tasks.", counted(errors, "error")),
        };
        format!("{}\n{verdict}", findings.iter().map(line).collect::<String>())
    })?;
    Ok(errors == 0)
}
