//! Leveret's worker: one task, from delivery to verdict.
//!
//! - `life`: what happens to one task, and the only place that acks, defers or nacks.
//! - `gate`: leases and host slots, asked of Redis in rounds. `robots`: each origin's robots.txt.
//! - `fetch`: one request. `page`, `rules` and `handler`: reading what came back.
//! - `links` and `output`: where new links and records are made safe.
//! - `fleet`: the process around the tasks, from joining to exit. `options` and `plan`: what it was asked to do.

mod fetch;
mod fleet;
mod gate;
mod handler;
mod life;
mod links;
mod options;
mod output;
mod page;
mod plan;
mod robots;
mod rules;
#[cfg(test)]
mod shared_data;
mod stats;
mod trial;

pub use fleet::{Exit, ExitReason, run};
pub use handler::{Handler, HandlerError, Page, Scraped};
pub use options::{Order, PageOptions, WorkerOptions};
pub use plan::Plan;
pub use trial::{Trial, Trier};
