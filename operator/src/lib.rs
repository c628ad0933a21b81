//! What people look at and steer a Leveret crawl with.
//!
//! `status`, `queue`, `history`, `failed`, `audit` and `doctor` answer on the terminal, through `show`. `steer` changes things.
//! `export` turns `results` into a table, and `dashboard` serves most of this on the web.

mod audit;
mod dashboard;
mod doctor;
mod export;
mod failed;
mod history;
mod queue;
mod results;
mod show;
mod status;
mod steer;

pub use audit::audit;
pub use dashboard::{DashboardOptions, dashboard};
pub use doctor::{examine_services, report};
pub use export::{ExportOptions, Exported, export};
pub use failed::{FailedCommand, failed};
pub use history::history;
pub use queue::queue;
pub use show::{Format, say};
pub use status::{Status, status};
pub use steer::{Steer, forget, reset, steer};
