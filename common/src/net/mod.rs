//! Reaching other machines: the private-address guard, the resolver that applies it, TLS, and S3.

mod bucket;
mod guard;
mod resolver;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

pub use bucket::Bucket;
pub use guard::{Guard, Refused};
pub use resolver::{Resolver, Unresolved};
pub use rustls::ClientConfig as TlsConfig;

/// Chooses the cryptography that every TLS client in the process uses. Calling it again does nothing.
pub fn install_crypto() {
    let _already_installed = rustls::crypto::aws_lc_rs::default_provider().install_default();
}

/// TLS for fetching: the system's authorities and those in `ca_file`, with HTTP/2 where the server has it.
pub fn tls_config(ca_file: Option<&Path>) -> Result<rustls::ClientConfig> {
    install_crypto();
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if let Some(path) = ca_file {
        let pem = read_ca(path)?;
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
    }
    let provider = rustls::crypto::CryptoProvider::get_default().context("TLS has no cryptography")?;
    let builder =
        rustls::ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

pub(crate) fn read_ca(path: &Path) -> Result<String> {
    let pem = std::fs::read_to_string(path).with_context(|| format!("cannot read the CA file {}", path.display()))?;
    let found = CertificateDer::from_pem_slice(pem.as_bytes()).is_ok();
    ensure!(found, "{} holds no certificate; give a PEM file with BEGIN CERTIFICATE", path.display());
    Ok(pem)
}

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

pub fn is_tls_error(error: &(dyn std::error::Error + 'static)) -> bool {
    find_cause::<rustls::Error>(error).is_some()
}
