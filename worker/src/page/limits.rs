//! What one page may cost, and give.

use std::time::Duration;

use crate::options::PageOptions;

const MIB: usize = 1 << 20;
/// The default of `--memory-budget`. A larger one raises the bounds that rest on it, and a smaller one lowers none.
const USUAL_MEMORY: usize = 256 * MIB;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub links: usize,
    pub ignores_nofollow: bool,
    pub ignores_traps: bool,
    /// A link such as `#/cart` is to another page.
    pub keeps_routes: bool,
    /// Of the processor.
    pub time: Duration,
    memory: usize,
}

impl Limits {
    pub(crate) fn keeping_routes(self, keeps_routes: bool) -> Self {
        Self { keeps_routes, ..self }
    }

    pub(crate) fn new(options: &PageOptions) -> Self {
        Self {
            links: options.max_links,
            ignores_nofollow: options.ignore_nofollow,
            keeps_routes: false,
            ignores_traps: options.ignore_traps,
            time: options.page_timeout,
            memory: USUAL_MEMORY.max(options.memory_budget as usize),
        }
    }

    pub(crate) fn tree_bytes(&self) -> usize {
        self.memory
    }

    /// The rest of the budget is for the items that are taken from it.
    pub(crate) fn json_bytes(&self) -> u64 {
        self.memory as u64 / 4 * 3
    }

    /// Nested matches and spanning cells repeat text, so a small page could otherwise fill the memory.
    pub(super) fn extracted_bytes(&self) -> usize {
        self.memory / 2
    }

    /// Short relative links can resolve to far more text than the page has, and so can a PDF.
    pub(crate) fn listed_bytes(&self) -> usize {
        self.memory / 16
    }
}

#[cfg(test)]
impl Default for Limits {
    fn default() -> Self {
        let time = Duration::from_secs(600);
        Self {
            links: 10_000,
            ignores_nofollow: false,
            ignores_traps: false,
            keeps_routes: false,
            time,
            memory: USUAL_MEMORY,
        }
    }
}
