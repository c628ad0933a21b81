//! Decides what is tried again, when, and what a failure says about its host.

use std::time::Duration;

use leveret_common::record::{Reason, is_transient};
use leveret_common::store::{SlotReport, Subject};
use leveret_common::task::host_of;
use leveret_fetch::{Purpose, Request};

use crate::job::Job;
use crate::options::WorkerOptions;
use crate::stop::Retry;

const LONGEST_DELAY: Duration = Duration::from_secs(3600);

fn may_pass(reason: Reason, also: &[u16]) -> bool {
    reason.is_transient() || matches!(reason, Reason::Http(status) if also.contains(&status))
}

/// `None` when the task is not to be tried again. The delay doubles, with up to half as much again as jitter.
pub(crate) fn retry_delay(options: &WorkerOptions, reason: Reason, retry: Retry, job: &Job) -> Option<Duration> {
    let (attempts, retries) = (job.attempts(), job.task.options.retries.unwrap_or(options.retries));
    let at_least = match retry {
        Retry::Always(at_least) => at_least,
        Retry::ByReason(at_least) if may_pass(reason, &options.retry_status) => at_least,
        _ => return None,
    };
    (attempts <= retries).then(|| grown(options.retry_delay, attempts, fastrand::f64()).max(at_least))
}

fn grown(first: Duration, attempts: u32, jitter: f64) -> Duration {
    let doubled = first.saturating_mul(1 << attempts.saturating_sub(1).min(24));
    doubled.min(LONGEST_DELAY.max(first)).mul_f64(1.0 + jitter / 2.0)
}

/// What the gate should learn from a status. A 500 is one page's fault: the host has answered.
pub(crate) fn report_status(status: u16, also: &[u16], held: Duration, pause: Duration, is_robots: bool) -> SlotReport {
    match status {
        429 | 503 => SlotReport::SlowDown(held, Reason::Http(status), pause),
        _ if also.contains(&status) && !is_robots => SlotReport::SlowDown(held, Reason::Http(status), pause),
        502 | 504 => SlotReport::Unreachable(held, Reason::Http(status)),
        _ if is_robots && is_transient(status) => SlotReport::Unreachable(held, Reason::Http(status)),
        _ => SlotReport::Answered(held),
    }
}

pub(crate) fn report_failure(reason: Reason, held: Duration, is_robots: bool) -> SlotReport {
    match reason {
        Reason::Timeout | Reason::Dns | Reason::Connect => SlotReport::Unreachable(held, reason),
        Reason::Protocol if is_robots => SlotReport::Unreachable(held, reason),
        _ => SlotReport::Answered(held),
    }
}

/// Whether a failure would be that of one page, or one that every page of the host must meet.
pub(crate) fn subject(request: &Request, gate: &str, report: SlotReport) -> Subject {
    match (request.purpose, report) {
        (Purpose::Check, _) => Subject::Check,
        // One name of a group may be dead while the others are well.
        _ if gate != host_of(&request.target.url) => Subject::Page,
        (Purpose::Robots, _) if request.target.hop.count == 0 => Subject::Host,
        (_, SlotReport::Unreachable(_, Reason::Dns | Reason::Connect)) => Subject::Host,
        _ => Subject::Page,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked(headers: &[(&'static str, &str)]) -> u64 {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let response = leveret_fetch::Response::new(429, headers, Vec::new().into());
        response.retry_after(Duration::from_secs(600)).as_secs()
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_and_is_capped() {
        assert_eq!(asked(&[("retry-after", " 7")]), 7);
        assert_eq!(
            asked(&[("retry-after", "Sun, 06 Nov 1994 08:50:07 GMT"), ("date", "Sun, 06 Nov 1994 08:49:37 GMT")]),
            30
        );
        assert_eq!(asked(&[("retry-after", "99999999999999999999999")]), 600);
        for nothing in ["-5", "soon", "NaN", "Sun, 06 Nov 1994 08:49:37 GMT"] {
            assert_eq!(asked(&[("retry-after", nothing)]), 0, "{nothing}");
        }
    }

    #[test]
    fn delays_double_up_to_an_hour() {
        let seconds = |attempts, jitter| grown(Duration::from_secs(2), attempts, jitter).as_secs();
        assert_eq!([1, 2, 3, 4, u32::MAX].map(|attempts| seconds(attempts, 0.0)), [2, 4, 8, 16, 3600]);
        assert_eq!(seconds(3, 1.0), 12);
    }

    #[test]
    fn only_passing_faults_are_retried() {
        let retried = |status| may_pass(Reason::Http(status), &[403]);
        assert_eq!(
            [408, 429, 500, 503, 403, 404, 401, 301].map(retried),
            [true, true, true, true, true, false, false, false]
        );
        assert!(may_pass(Reason::Dns, &[]) && !may_pass(Reason::Tls, &[]) && !may_pass(Reason::TooLarge, &[]));
    }
}
