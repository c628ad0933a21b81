//! What one page may cost, and give.

use std::time::Duration;

const MIB: usize = 1 << 20;
/// The default of `--memory-budget`. A larger one raises the bounds that rest on it, and a smaller one lowers none.
const USUAL_MEMORY: usize = 256 * MIB;

#[derive(Clone, Copy)]
pub struct Limits {
    pub links: usize,
    pub ignores_nofollow: bool,
    pub ignores_traps: bool,
    /// A link such as `#/cart` is to another page.
    pub keeps_routes: bool,
    /// The processor time that the rules may spend on one page.
    pub time: Duration,
    /// `--memory-budget`, in bytes.
    pub memory: usize,
}

impl Limits {
    pub fn keeping_routes(self, keeps_routes: bool) -> Self {
        Self { keeps_routes, ..self }
    }

    pub fn tree_bytes(&self) -> usize {
        self.memory.max(USUAL_MEMORY)
    }

    /// The rest of the budget is for the items that are taken from it.
    pub fn json_bytes(&self) -> u64 {
        self.tree_bytes() as u64 / 4 * 3
    }

    /// Nested matches and spanning cells repeat text, so a small page could otherwise fill the memory.
    pub(super) fn extracted_bytes(&self) -> usize {
        self.tree_bytes() / 2
    }

    /// Short relative links can resolve to far more text than the page has, and so can a PDF.
    pub fn listed_bytes(&self) -> usize {
        self.tree_bytes() / 16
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
