//! The latest tick of a schedule entry. It is a standing order, so one that is cut short is known even after Redis has
//! lost its data.

use leveret_common::orders::{self, Order};
use leveret_common::task::Run;
use leveret_common::{Crawl, Result};

#[derive(Clone, Copy)]
pub(crate) struct Tick {
    /// In seconds since 1970.
    pub at: i64,
    /// The run that was current when it fired. Any later one is its own.
    pub after: Run,
    pub is_open: bool,
}

impl Tick {
    pub(crate) fn of(order: &Order) -> Option<Self> {
        let (state, at) = order.value.split_once(' ').filter(|_| order.name.starts_with("tick:"))?;
        Some(Self { at: at.parse().ok()?, after: order.run, is_open: state == "open" })
    }

    pub(crate) async fn save(self, crawl: &Crawl, name: String) -> Result<()> {
        let state = if self.is_open { "open" } else { "done" };
        orders::give(crawl, Order::new(name, self.after, format!("{state} {}", self.at))).await
    }
}
