//! Leveret's worker: one task, from delivery to verdict. A module imports only from its own layer and those below.
//!
//! - The process: `process` runs a worker from joining the fleet to its exit, `trial` is `leveret try`, and
//!   `replay` reads stored pages again. `plan` checks what they were asked to do, and `checkup` is this machine's part of `leveret doctor`.
//! - The task: `task` is one task's whole life, and the only place that acks, defers or nacks it.
//! - The steps: `visit` gets the page, with `robots`; `render` runs its scripts; `scrape` reads it; `links` and
//!   `output` make the results safe.
//!   `job` is the task as they see it, `stop` is how they end it early, and `policy` says what is tried again.
//! - The tools, which know nothing of queues: the crates `fetch` and `extract`, `gate`, `handler` and `found`.
//! - The base: `spec`, `options`, `stats`, `run_stats`, `cpu`, `memory`, `control` and `warnings`.

mod checkup;
mod control;
mod cpu;
mod found;
mod gate;
mod handler;
mod job;
mod links;
mod memory;
mod options;
mod output;
mod run_stats;

mod plan;
mod policy;
mod process;
mod render;
mod replay;
mod robots;
mod scrape;
#[cfg(test)]
mod shared_data;
mod spec;
mod stats;
mod stop;
mod task;
mod trial;
mod visit;
mod warnings;

pub use checkup::checkup;
pub use control::ExitReason;
pub use handler::{Handler, HandlerError, Link, Page, Scraped, describe_spider};
pub use options::{PageOptions, WorkerOptions};
pub use plan::Plan;
pub use process::{Exit, run};
pub use replay::{Replay, ReplayOptions, Replayed};
pub use spec::{Order, Spec};
pub use trial::{Probe, Trial, Trier};
