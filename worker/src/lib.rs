//! Leveret's worker: one task, from delivery to verdict.
//!
//! - `life`: what happens to one task, and the only place that acks, defers or nacks.
//! - `gate`: leases and host slots, asked of Redis in rounds. `robots`: each origin's robots.txt.
//! - `fetch`: one request. `page`, `rules` and `handler`: reading what came back.
//! - `links` and `output`: where new links and records are made safe.
//! - `fleet`: the process around the tasks, from joining to exit. `options` and `plan`: what it was asked to do.

mod fetch;
mod gate;
mod handler;
mod job;
mod links;
mod options;
mod output;
mod page;
mod plan;
mod policy;
mod process;
mod robots;
mod rules;
mod scrape;
#[cfg(test)]
mod shared_data;
mod stats;
mod task;
mod trial;
mod visit;

pub use handler::{Handler, HandlerError, Page, Scraped};
pub use options::{Order, PageOptions, WorkerOptions};
pub use plan::Plan;
pub use process::{Exit, ExitReason, run};
pub use trial::{Trial, Trier};
