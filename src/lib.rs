//! Leveret is a distributed crawler that accounts for every URL. This crate is its command line, which a Rust
//! program can run with a parser of its own:
//!
//! ```no_run
//! use leveret::{Handler, HandlerError, Page, Scraped};
//!
//! struct Titles;
//!
//! impl Handler for Titles {
//!     fn handle(&self, page: &Page) -> Result<Scraped, HandlerError> {
//!         let mut scraped = Scraped::default();
//!         scraped.items.push(serde_json::json!({ "title": page.title }));
//!         Ok(scraped)
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     leveret::run_with(Titles)
//! }
//! ```
//!
//! What this crate exports is the stable interface. The workspace's other crates are its internals.

mod cli;
mod commands;
mod connect;
mod crawl;
mod logging;
mod signals;

use std::num::NonZeroU8;
use std::process::ExitCode;
use std::sync::Arc;

pub use leveret_worker::{Handler, HandlerError, Page, Scraped};

/// Runs the `leveret` command on this process's arguments.
pub fn run() -> ExitCode {
    start(None)
}

/// Like [`run`], with `handler` as the parser of every page that `crawl`, `worker` and `try` fetch.
pub fn run_with(handler: impl Handler) -> ExitCode {
    start(Some(Arc::new(handler)))
}

fn start(handler: Option<Arc<dyn Handler>>) -> ExitCode {
    let (cli, file) = match cli::parse() {
        Ok(parsed) => parsed,
        Err(error) => {
            eprintln!("error: {error:#}");
            return ExitCode::from(2);
        }
    };
    logging::start(&cli.log);
    leveret_common::seed_random();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    // The broker sets a producer's pace, and each further thread would only cost it memory.
    let usual = matches!(cli.command, cli::Command::Enqueue { .. }).then_some(NonZeroU8::MIN);
    if let Some(threads) = cli.threads.or(usual) {
        runtime.worker_threads(threads.get().into());
    }
    let runtime = runtime.enable_all().on_thread_start(leveret_common::seed_random).build();
    let result = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(commands::run(cli, file, handler));
        // Threads that wait for stdin or for a name server are not waited for.
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::from(if error.is::<commands::Usage>() { 2 } else { 1 })
        }
    }
}
