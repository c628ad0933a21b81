//! The errors that have an exit status of their own.

/// Wrong usage that the argument parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Usage(pub String);

pub(crate) fn usage(error: anyhow::Error) -> anyhow::Error {
    Usage(format!("{error:#}")).into()
}

/// The crawl has finished with no page, or outside `--min-items` or `--max-failed`.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join(", and "))]
pub(crate) struct OutOfBounds(pub Vec<String>);

pub(crate) fn status_of(error: &anyhow::Error) -> u8 {
    match error {
        _ if error.is::<Usage>() => 2,
        _ if error.is::<OutOfBounds>() => 3,
        _ => 1,
    }
}
