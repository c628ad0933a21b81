//! Warns of trouble that every page may meet, without flooding the log.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use leveret_common::Locked;

const EVERY: Duration = Duration::from_secs(10);

pub(crate) fn now_and_then(message: &str) {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last = LAST.locked();
    if last.is_none_or(|at| at.elapsed() > EVERY) {
        *last = Some(Instant::now());
        tracing::warn!("{message}");
    }
}
