//! Resumes a run with the options that it began with.

use anyhow::{Result, bail};
use leveret_common::task::Run;
use tracing::info;

use crate::cli::{self, Cli, Command, CrawlOptions, Invocation};
use crate::connect::{Need, is_fresh_folder, with_crawl};
use crate::exit::{Usage, usage};
use crate::remembered::Remembered;

/// For a `crawl` with no seeds, adds the options that the current run was crawled with to those that were typed.
/// Also returns whether there were any.
pub(super) async fn resume(plain: Invocation) -> Result<(Invocation, bool)> {
    let Command::Crawl { seeds, options: CrawlOptions { worker, .. } } = &plain.cli.command else {
        return Ok((plain, false));
    };
    let is_bare = seeds.is_empty() && !is_fresh_folder(&plain.cli.global);
    let earlier = is_bare.then(|| Remembered::load(plain.cli.global.name.as_deref())).transpose().map_err(usage)?;
    let Some(earlier) = earlier.flatten() else { return Ok((plain, false)) };
    let (options, global, file) = cli::crawl_options(&plain.typed, earlier.options.clone()).map_err(usage)?;
    let run = with_crawl(&global, Need::RedisToRead, async |crawl| Ok(crawl.store.survey().await?.run)).await?;
    // A Redis that has lost its data knows of no run, while the broker still has that run's tasks.
    if run != earlier.run && run != Run::default() {
        return Ok((plain, false));
    }
    if let Some(key) = earlier.withheld.iter().find(|key| !plain.given.has(key) && !worker.change_rules) {
        bail!(Usage(format!(
            "the run of {} had --{key}, which is not kept because it may hold a secret; give it again, or pass \
             --change-rules to go on without it",
            earlier.run
        )));
    }
    let shown = earlier.shown(&plain.given);
    if !shown.is_empty() {
        info!("resuming the run of {} with the options that it began with: {shown}", earlier.run);
    }
    let cli = Cli { command: Command::Crawl { seeds: Vec::new(), options }, global, ..plain.cli };
    Ok((Invocation { cli, file, given: plain.given.over(&earlier), ..plain }, true))
}
