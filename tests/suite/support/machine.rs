//! Shares the machine among the tests. `scripts/test` starts them all at once, and each waits here for its seat.

use std::cell::Cell;
use std::sync::{Condvar, Mutex};

use leveret_common::Locked;

/// In the order in which they are let in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    /// It is long and mostly waits, as for services of its own.
    Services,
    Nothing,
    /// It judges rates or deadlines, and is light enough to run beside its like.
    Quiet,
    /// It judges rates or deadlines under a heavy load of its own.
    Everything,
}

const SEATS: [usize; 4] = [5, 4, 4, 1];

struct Room {
    waiting: [usize; 4],
    seated: [usize; 4],
}

static ROOM: Mutex<Room> = Mutex::new(Room { waiting: [0; 4], seated: [0; 4] });
static CHANGED: Condvar = Condvar::new();

thread_local! {
    static IS_SEATED: Cell<bool> = const { Cell::new(false) };
}

/// A test's second rig shares the seat of its first.
pub(super) struct Seat(Option<Need>);

impl Room {
    fn admits(&self, need: Need) -> bool {
        let phase = |kind: usize| kind.max(Need::Nothing as usize);
        let own = need as usize;
        let is_clear = |kind| match phase(kind).cmp(&phase(own)) {
            std::cmp::Ordering::Less => self.seated[kind] + self.waiting[kind] == 0,
            std::cmp::Ordering::Equal => true,
            std::cmp::Ordering::Greater => self.seated[kind] == 0,
        };
        self.seated[own] < SEATS[own] && (0..SEATS.len()).all(is_clear)
    }
}

impl Seat {
    pub(super) fn take(need: Need) -> Self {
        if IS_SEATED.replace(true) {
            return Self(None);
        }
        let mut room = ROOM.locked();
        room.waiting[need as usize] += 1;
        room = CHANGED.wait_while(room, |room| !room.admits(need)).unwrap();
        room.waiting[need as usize] -= 1;
        room.seated[need as usize] += 1;
        Self(Some(need))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if let Some(need) = self.0 {
            IS_SEATED.set(false);
            ROOM.locked().seated[need as usize] -= 1;
            CHANGED.notify_all();
        }
    }
}
