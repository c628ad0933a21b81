//! Names what went wrong with a request, by the types of its causes.

use std::error::Error;
use std::io;

use crate::guard::Refused;
use crate::resolver::Unresolved;
use leveret_common::record::{Failure, Reason};
use leveret_common::tls::find_cause;
use leveret_common::tls::wants_certificate;
use rustix::io::Errno;
use rustls::CertificateError;

#[derive(Debug)]
pub enum FetchError {
    /// The URL or its host is at fault, and it costs an attempt.
    Failed(Failure),
    /// This machine or its proxies are at fault, and the task only waits.
    Local(String),
    /// The same, and it will not pass until a person acts.
    Fatal(String),
    /// Another task is logging in, and this one only waits.
    LoggingIn,
    /// The login needs a browser, and this process has none.
    NoBrowser,
}

/// Why a request that has failed may be worth sending again at once.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Hitch {
    /// The connection ended before any answer.
    Closed,
    /// An HTTP/2 server has said that it did nothing.
    Refused,
    /// An HTTP/2 server has done nothing, and asks for HTTP/1.1.
    WantsHttp1,
    /// Its answer breaks the rules of HTTP/2, which are stricter than those of HTTP/1.1.
    BadHttp2,
}

impl Hitch {
    pub(crate) fn of(error: &reqwest::Error) -> Option<Self> {
        use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
        let h2 = find_cause::<h2::Error>(error);
        let is_end =
            |io: &io::Error| matches!(io.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof);
        let is_closed = find_cause::<hyper::Error>(error)
            .is_some_and(|error| error.is_incomplete_message() || error.is_canceled())
            || find_cause::<io::Error>(error).or_else(|| h2?.get_io()).is_some_and(is_end);
        match h2.and_then(|h2| Some((h2.reason()?, h2))) {
            Some((h2::Reason::REFUSED_STREAM, h2)) if h2.is_remote() => Some(Self::Refused),
            Some((h2::Reason::NO_ERROR, h2)) if h2.is_remote() && h2.is_go_away() => Some(Self::Refused),
            Some((h2::Reason::HTTP_1_1_REQUIRED, _)) => Some(Self::WantsHttp1),
            Some((h2::Reason::PROTOCOL_ERROR, _)) => Some(Self::BadHttp2),
            _ => (is_closed && !error.is_connect()).then_some(Self::Closed),
        }
    }
}

/// What went wrong in TLS, and what can be done about it.
fn explain_tls(error: &rustls::Error) -> String {
    use rustls::AlertDescription as Alert;
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage, PeerIncompatible};
    let remedy = match error {
        InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::Other(_)) => {
            "its authority is unknown, or the server leaves out an intermediate certificate; give that with --ca-file"
        }
        InvalidCertificate(_) => {
            "the site's owner must renew or correct the certificate; check this machine's clock too"
        }
        _ if wants_certificate(error) => "the server wants a client certificate that it trusts; see --client-cert",
        AlertReceived(Alert::HandshakeFailure | Alert::ProtocolVersion | Alert::InsufficientSecurity)
        | PeerIncompatible(_) => {
            "the server may have only old ciphers (CBC, RSA key exchange) or TLS before 1.2, which Leveret lacks, so \
             reach it through a proxy that ends TLS; or it wants --client-cert"
        }
        InvalidMessage(_) => "the server does not speak TLS on this port; try http://",
        _ => return error.to_string(),
    };
    format!("{error}: {remedy}")
}

impl From<leveret_common::Error> for FetchError {
    fn from(error: leveret_common::Error) -> Self {
        match error {
            leveret_common::Error::Fatal(cause) => Self::Fatal(cause),
            other => Self::Local(other.to_string()),
        }
    }
}

pub fn no_temporary_folder(error: &io::Error) -> String {
    format!("cannot keep a large body in {}: {error}; make room, or set TMPDIR", std::env::temp_dir().display())
}

impl FetchError {
    /// Rewords the failure, if it is one.
    pub fn map(self, reword: fn(Failure) -> Failure) -> Self {
        if let Self::Failed(failure) = self { Self::Failed(reword(failure)) } else { self }
    }

    pub fn spool(error: io::Error) -> Self {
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
        classify(&error)
    }
}

fn classify(failed: &reqwest::Error) -> FetchError {
    let (error, is_connecting): (&(dyn Error + 'static), _) = (failed, failed.is_connect());
    let causes = || std::iter::successors(Some(error), |error| (*error).source());
    let io_errors = || causes().filter_map(|cause| cause.downcast_ref::<io::Error>());
    if let Some(errno @ (Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM)) =
        io_errors().find_map(Errno::from_io_error)
    {
        return FetchError::Local(format!(
            "this machine is out of sockets ({errno}); lower --concurrency or raise ulimit -n"
        ));
    }
    let root = causes().last().map(ToString::to_string).unwrap_or_default();
    FetchError::Failed(if let Some(refused) = find_cause::<Refused>(error) {
        Failure::new(Reason::PrivateAddress, refused.to_string())
    } else if let Some(unresolved) = find_cause::<Unresolved>(error) {
        Failure::new(Reason::Dns, unresolved.to_string())
    } else if let Some(tls) =
        find_cause(error).filter(|tls| is_connecting || matches!(tls, rustls::Error::AlertReceived(_)))
    {
        Failure::new(Reason::Tls, explain_tls(tls))
    } else if failed.is_builder() {
        Failure::new(Reason::InvalidTask, root)
    } else if failed.is_timeout() {
        Failure::new(
            Reason::Timeout,
            if is_connecting { "no connection in time; see --timeout".to_owned() } else { root },
        )
    } else {
        Failure::new(if is_connecting { Reason::Connect } else { Reason::Protocol }, root)
    })
}
