//! The fleet's clock. Machines disagree about the time, so whatever workers compare is timed by Redis.

use std::sync::RwLock;
use std::time::Instant;

use chrono::{DateTime, Utc};

/// Redis's time when it was last heard, and when that was here.
static HEARD: RwLock<Option<(DateTime<Utc>, Instant)>> = RwLock::new(None);

/// Redis's time. A process that has not heard from Redis has only its machine's.
pub fn now() -> DateTime<Utc> {
    HEARD.read().ok().and_then(|heard| *heard).map_or_else(Utc::now, |(time, at)| time + at.elapsed())
}

/// In milliseconds since 1970.
pub fn millis() -> u64 {
    now().timestamp_millis() as u64
}

pub(crate) fn set(millis: u64) {
    if let Ok(mut heard) = HEARD.write() {
        *heard = DateTime::from_timestamp_millis(millis as i64).map(|time| (time, Instant::now()));
    }
}
