//! Examines this machine for `doctor`.

use std::io::Write;
use std::time::Duration;

use anyhow::anyhow;
use leveret_common::checkup::{Finding, Level};
use leveret_common::text::thousands;
use leveret_fetch::no_temporary_folder;

use crate::plan::Plan;
use crate::process::raise_file_limit;

const OUTPUT_TIME: Duration = Duration::from_secs(10);
/// For the services, the output and the parser's processes.
const OTHER_FILES: u64 = 100;

/// Looks at what a worker with this plan would use.
pub async fn checkup(plan: Plan) -> Vec<Finding> {
    let probed = tokio::time::timeout(OUTPUT_TIME, plan.places.probe()).await;
    let probed = probed.unwrap_or_else(|_| Err(anyhow!("it does not answer; check AWS_ENDPOINT_URL and the network")));
    let temporary = tempfile::tempfile().and_then(|mut file| file.write_all(&vec![0; 1 << 20]));
    let temporary = temporary.map(|()| format!("{} takes large bodies", std::env::temp_dir().display()));
    plan.scraper.close(false).await;
    let mut findings = vec![
        Finding::of("the output", probed.map(|()| format!("{} can be used", plan.options.output))),
        Finding::of("the temporary folder", temporary.map_err(|error| no_temporary_folder(&error))),
        open_files(raise_file_limit(), plan.options.concurrency.into()),
    ];
    if plan.renderer.is_set() || plan.limits.limits.render.is_some() {
        findings.push(match &plan.renderer.browser {
            Some(browser) => {
                Finding::of("the browser", browser.version().await.map(|version| format!("{version} starts")))
            }
            None => {
                Finding::new("the browser", Level::Warning, "this worker has none, and leaves such pages to others")
            }
        });
        plan.renderer.close().await;
    }
    findings
}

/// A request needs a socket, and perhaps a temporary file.
fn open_files(limit: u64, concurrency: u64) -> Finding {
    let needed = 2 * concurrency + OTHER_FILES;
    let level = match limit {
        ..OTHER_FILES => Level::Error,
        _ if limit < needed => Level::Warning,
        _ => return Finding::new("open files", Level::Ok, format!("a worker may have {}", thousands(limit))),
    };
    let detail =
        format!("a worker may have {limit}, and can need {needed}; raise `ulimit -Hn`, or lower --concurrency");
    Finding::new("open files", level, detail)
}
