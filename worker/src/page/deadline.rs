//! Bounds the processor time of one page's rules. A machine that is merely busy fails no page.

use std::cell::Cell;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// Steps of a few nanoseconds each look at the clock this seldom.
const STEPS: u32 = 1024;

/// It runs from the first time that it is asked, on the thread that asks.
#[derive(Debug)]
pub(super) struct Deadline {
    limit: Duration,
    /// The thread's time at the start, and the first moment at which the limit could be reached.
    running: Cell<Option<(Duration, Instant)>>,
    steps: Cell<u32>,
    has_passed: Cell<bool>,
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl Deadline {
    pub(super) fn new(limit: Duration) -> Self {
        Self { limit, running: Cell::default(), steps: Cell::default(), has_passed: Cell::default() }
    }

    /// What the last look at the clock found.
    pub(super) fn has_passed(&self) -> bool {
        self.has_passed.get()
    }

    /// Whether there is time for a step that may be long.
    pub(super) fn allows(&self) -> bool {
        let now = Instant::now();
        if !self.has_passed() && self.running.get().is_none_or(|(_, earliest)| now >= earliest) {
            let time = thread_time();
            let start = self.running.get().map_or(time, |(start, _)| start);
            let left = self.limit.saturating_sub(time.saturating_sub(start));
            self.has_passed.set(left.is_zero());
            self.running.set(Some((start, now + left.min(Duration::from_secs(3600)))));
        }
        !self.has_passed()
    }

    /// The same for a step that is short.
    pub(super) fn allows_step(&self) -> bool {
        let steps = self.steps.replace(self.steps.get().wrapping_add(1));
        if steps.is_multiple_of(STEPS) { self.allows() } else { !self.has_passed() }
    }
}
