//! What people look at and steer a Leveret crawl with.
//!
//! `status`, `queue`, `history`, `failed`, `runs`, `audit` and `doctor` answer on the terminal, through `show`; `at_rest`
//! answers while private services are down. `steer` and `redo` change things.
//! `export` turns results into a table, `changes` compares two runs, and `dashboard` serves most of this on the web.

mod at_rest;
mod audit;
mod changes;
mod dashboard;
mod doctor;
mod export;
mod failed;
mod history;
mod queue;
mod redo;
mod runs;
mod show;
mod status;
mod steer;

pub use at_rest::AtRest;
pub use audit::audit;
pub use changes::{Changes, ChangesOptions};
pub use dashboard::{DashboardOptions, dashboard};
pub use doctor::{examine_services, report};
pub use export::{ExportOptions, Exported, export};
pub use failed::{FailedCommand, failed};
pub use history::history;
pub use queue::{DropOptions, drop_tasks, queue};
pub use redo::{RedoOptions, redo};
pub use runs::runs;
pub use show::{Format, say};
pub use status::{Bounds, Status, status};
pub use steer::{Steer, forget, reset, steer};
