//! Bounds the work of one page's queries, by steps and by processor time. A machine that is merely busy fails no page.

use std::cell::Cell;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// A step is a look at one node, which takes a few nanoseconds. So a query that visits the whole page for each of its
/// nodes is stopped long before the time is up, and at the same point on every machine.
const STEPS_A_SECOND: f64 = 20e6;
const STEPS_A_LOOK: u64 = 16 * 1024;

/// Its time runs from the first step, on the thread that takes it.
#[derive(Debug)]
pub struct Effort {
    time: Duration,
    most_steps: u64,
    start: Cell<Option<Duration>>,
    steps: Cell<u64>,
    next_look: Cell<u64>,
    is_spent: Cell<bool>,
}

impl Effort {
    pub fn new(time: Duration) -> Self {
        Self { time, ..Self::with_steps((time.as_secs_f64() * STEPS_A_SECOND) as u64) }
    }

    /// With all the time that they take.
    pub fn with_steps(most_steps: u64) -> Self {
        let (start, steps, next_look, is_spent) = Default::default();
        Self { time: Duration::MAX, most_steps, start, steps, next_look, is_spent }
    }

    /// If it is, every search has ended early, and what they gave is worthless.
    pub fn is_spent(&self) -> bool {
        self.is_spent.get()
    }

    /// Whether the work may go on.
    #[inline]
    pub fn spend(&self, steps: usize) -> bool {
        let steps = self.steps.get() + steps as u64;
        self.steps.set(steps);
        steps < self.next_look.get() || self.look()
    }

    /// The same, for a pass over so much text.
    pub fn spend_bytes(&self, bytes: usize) -> bool {
        self.spend(1 + bytes / 4)
    }

    pub(crate) fn steps(&self) -> u64 {
        self.steps.get()
    }

    #[cold]
    fn look(&self) -> bool {
        if !self.is_spent() {
            let now: Duration = clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default();
            let start = self.start.get().unwrap_or(now);
            self.start.set(Some(start));
            if self.steps() < self.most_steps && now.saturating_sub(start) < self.time {
                self.next_look.set(self.steps() + STEPS_A_LOOK);
            } else {
                self.is_spent.set(true);
            }
        }
        !self.is_spent()
    }
}
