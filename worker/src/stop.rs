//! The one error of every step: why a task's attempt ends before its page is stored.

use std::time::Duration;

use leveret_common::Error;
use leveret_common::record::{Failure, Reason};
use leveret_fetch::FetchError;

pub(crate) enum Stop {
    /// It waits in the broker, and uses no attempt.
    Wait(Duration),
    /// This machine or its proxies cannot do it just now, for this cause. It waits, and uses no attempt.
    Local(String),
    /// Nothing was done, and another worker or a later moment should have it.
    HandBack,
    /// It goes to a worker that has one, and uses no attempt.
    NeedsBrowser,
    /// Another copy of the task has ended it.
    Duplicate,
    /// This very copy has failed before.
    FailedBefore,
    Skipped(Failure),
    Failed(Failure, Retry),
    /// The worker cannot go on.
    Fatal(Error),
}

/// Whether a failure is worth another try, and the least time to wait before that.
#[derive(Clone, Copy)]
pub(crate) enum Retry {
    Never,
    /// If its reason is one that can pass.
    ByReason(Duration),
    Always(Duration),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error {
            Error::TooLarge(cause) => Self::for_good(Failure::new(Reason::TooLarge, cause)),
            other => Self::Fatal(other),
        }
    }
}

impl Stop {
    /// `pause` is what the host asked for.
    pub(crate) fn of_fetch(error: FetchError, pause: Duration) -> Self {
        match error {
            FetchError::Failed(failure) => Self::Failed(failure, Retry::ByReason(pause)),
            FetchError::Local(cause) => Self::Local(cause),
            FetchError::LoggingIn => Self::Wait(Duration::from_secs(1)),
            FetchError::NoBrowser => Self::NeedsBrowser,
            FetchError::Fatal(cause) => Self::Fatal(Error::Fatal(cause)),
        }
    }

    pub(crate) fn for_good(failure: Failure) -> Self {
        Self::Failed(failure, Retry::Never)
    }
}

impl From<FetchError> for Stop {
    fn from(error: FetchError) -> Self {
        Self::of_fetch(error, Duration::ZERO)
    }
}
