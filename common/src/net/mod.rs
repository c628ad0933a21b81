//! Reaching other machines: the private-address guard, the resolver that applies it, TLS, and S3.

mod bucket;
mod guard;
mod resolver;
mod tls;

pub use bucket::Bucket;
pub use guard::{Guard, Refused};
pub use resolver::{Resolver, Unresolved};
pub use rustls::ClientConfig as TlsConfig;
pub(crate) use tls::WANTS_CERTIFICATE;
pub use tls::{Identity, ServiceTls, Trust, install_crypto, wants_certificate};

/// The first error of type `T` among `error` and its causes, also where an `io::Error` or an `Arc` wraps it.
pub fn find_cause<'a, T: std::error::Error + 'static>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a T> {
    if let Some(found) = error.downcast_ref() {
        return Some(found);
    }
    if let Some(shared) = error.downcast_ref::<std::sync::Arc<dyn std::error::Error + Send + Sync>>() {
        return find_cause(&**shared);
    }
    match error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref) {
        Some(inner) => find_cause(inner),
        None => find_cause(error.source()?),
    }
}
