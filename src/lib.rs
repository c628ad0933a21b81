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
//! [`Page::new`] makes a page for a unit test of the handler, and [`run_async`] suits a program that is async already.
//! What this crate exports is the stable interface. The workspace's other crates are its internals.

mod cli;
mod commands;
mod connect;
mod crawl;
mod exit;
mod logging;
mod on_finish;
mod remembered;
mod replay;
/// For the tests, which start and kill the services themselves.
#[doc(hidden)]
pub mod services;
mod signals;
mod spider;
mod trial;

use std::ffi::OsString;
use std::num::NonZeroU8;
use std::process::ExitCode;
use std::sync::Arc;
use std::thread::JoinHandle;

pub use leveret_worker::{Handler, HandlerError, Link, Page, Scraped};
use tokio_util::sync::CancellationToken;

/// Runs the `leveret` command on this process's arguments.
pub fn run() -> ExitCode {
    run_here(None)
}

/// Like [`run`], with `handler` as the parser of every page that `crawl`, `worker` and `try` fetch.
pub fn run_with(handler: impl Handler) -> ExitCode {
    run_here(Some(Arc::new(handler)))
}

/// Like [`run_with`], for an async program. `arguments` are those after the program's name, such as
/// `["crawl", "seeds.txt"]` or `std::env::args_os().skip(1)`.
///
/// The command runs on threads of its own, so this works under any runtime and blocks none. Dropping the future
/// stops the command as a first Ctrl-C would.
pub async fn run_async(arguments: impl IntoIterator<Item: Into<OsString>>, handler: impl Handler) -> ExitCode {
    let arguments = [OsString::from("leveret")].into_iter().chain(arguments.into_iter().map(Into::into)).collect();
    let (stop, (ended, code)) = (CancellationToken::new(), tokio::sync::oneshot::channel());
    let _stop_if_dropped = stop.clone().drop_guard();
    on_own_thread(move || _ = ended.send(start(arguments, Some(Arc::new(handler)), stop)));
    code.await.unwrap_or(ExitCode::FAILURE)
}

fn run_here(handler: Option<Arc<dyn Handler>>) -> ExitCode {
    let start = || start(std::env::args_os().collect(), handler, CancellationToken::new());
    match tokio::runtime::Handle::try_current() {
        // One runtime cannot be driven from inside another.
        Ok(_) => on_own_thread(start).and_then(|thread| thread.join().ok()).unwrap_or(ExitCode::FAILURE),
        Err(_) => start(),
    }
}

/// With as much stack as a main thread has.
fn on_own_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<JoinHandle<T>> {
    let thread = std::thread::Builder::new().name("leveret".to_owned()).stack_size(8 << 20).spawn(work);
    thread.inspect_err(|error| eprintln!("error: cannot start a thread: {error}")).ok()
}

/// Answered before anything is parsed, so that a faulty settings file cannot stand in its way.
const LIST_SETTINGS: &str = "--list-settings";

fn start(arguments: Vec<OsString>, handler: Option<Arc<dyn Handler>>, stop: CancellationToken) -> ExitCode {
    if arguments.len() == 2 && arguments[1] == LIST_SETTINGS {
        let _ = leveret_operator::say(&cli::setting_keys().join("\n"));
        return ExitCode::SUCCESS;
    }
    let invocation = match cli::parse(&arguments).map_err(anyhow::Error::downcast::<clap::Error>) {
        Ok(parsed) => parsed,
        Err(Ok(usage_or_help)) => {
            let _ = usage_or_help.print();
            return ExitCode::from(usage_or_help.exit_code() as u8);
        }
        Err(Err(error)) => {
            eprintln!("error: {error:#}");
            return ExitCode::from(2);
        }
    };
    let cli = &invocation.cli;
    logging::start(&cli.log);
    if let Some(flaw) = &invocation.flaw {
        tracing::warn!("{flaw:#}; this command needs only the crawl's name and services from the file");
    }
    invocation.file.ignored_keys().iter().for_each(|warning| tracing::warn!("{warning}"));
    leveret_common::seed_random();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    // The broker sets a producer's pace, and each further thread would only cost it memory.
    let usual =
        matches!(cli.command, cli::Command::Enqueue { .. } | cli::Command::Recrawl { .. }).then_some(NonZeroU8::MIN);
    if let Some(threads) = cli.threads.or(usual) {
        runtime.worker_threads(threads.get().into());
    }
    let runtime = runtime.enable_all().on_thread_start(leveret_common::seed_random).build();
    let result = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(commands::run(invocation, handler, stop));
        // Threads that wait for stdin or for a name server are not waited for.
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::from(exit::status_of(&error))
        }
    }
}
