//! Names what went wrong with a request, by the types of its causes.

use std::error::Error;
use std::io;

use leveret_common::net::{Refused, Unresolved, find_cause, is_tls_error};
use leveret_common::record::{Failure, Reason};
use rustix::io::Errno;

#[derive(Debug)]
pub(crate) enum FetchError {
    /// The URL or its host is at fault, and it costs an attempt.
    Failed(Failure),
    /// This machine or its proxies are at fault, and the task only waits.
    Local(String),
    /// The same, and it will not pass until a person acts.
    Fatal(String),
}

pub(crate) fn no_temporary_folder(error: &io::Error) -> String {
    format!("cannot keep a large body in {}: {error}; make room, or set TMPDIR", std::env::temp_dir().display())
}

impl FetchError {
    /// Rewords the failure, if it is one.
    pub(crate) fn map(self, reword: fn(Failure) -> Failure) -> Self {
        if let Self::Failed(failure) = self { Self::Failed(reword(failure)) } else { self }
    }

    pub(crate) fn spool(error: io::Error) -> Self {
        let may_pass = matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE));
        (if may_pass { Self::Local } else { Self::Fatal })(no_temporary_folder(&error))
    }
}

impl From<Failure> for FetchError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<reqwest::Error> for FetchError {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let causes = || std::iter::successors(Some(&error as &(dyn Error + 'static)), |error| (*error).source());
        let errno = causes().find_map(|cause| Errno::from_io_error(cause.downcast_ref()?));
        if let Some(errno @ (Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM)) = errno {
            return Self::Local(format!(
                "this machine is out of sockets ({errno}); lower --concurrency or raise ulimit -n"
            ));
        }
        let root = causes().last().map(ToString::to_string).unwrap_or_default();
        Self::Failed(if let Some(refused) = find_cause::<Refused>(&error) {
            Failure::new(Reason::PrivateAddress, refused.to_string())
        } else if let Some(unresolved) = find_cause::<Unresolved>(&error) {
            Failure::new(Reason::Dns, unresolved.to_string())
        } else if error.is_connect() && is_tls_error(&error) {
            Failure::new(Reason::Tls, root)
        } else if error.is_timeout() {
            Failure::new(Reason::Timeout, root)
        } else if error.is_connect() {
            Failure::new(Reason::Connect, root)
        } else if error.is_builder() {
            Failure::new(Reason::InvalidTask, root)
        } else {
            Failure::new(Reason::Protocol, root)
        })
    }
}
