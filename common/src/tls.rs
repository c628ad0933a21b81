//! What TLS needs for sites and for the services alike: its cryptography, and certificates from PEM files.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{CipherSuite, Error};

/// Chooses the cryptography that every TLS client in the process uses. Calling it again does nothing.
pub fn install_crypto() {
    let mut provider = rustls::crypto::aws_lc_rs::default_provider();
    // As in browsers. Its handshake hashes with SHA-256, which most processors have instructions for.
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    let _already_installed = provider.install_default();
}

pub fn read_certificates(path: &Path) -> Result<String> {
    let pem = std::fs::read_to_string(path).with_context(|| format!("cannot read the PEM file {}", path.display()))?;
    let pem = pem.trim_start_matches('\u{feff}');
    let found = CertificateDer::from_pem_slice(pem.as_bytes()).is_ok();
    ensure!(found, "{} holds no certificate; give a PEM file with BEGIN CERTIFICATE", path.display());
    Ok(pem.to_owned())
}

pub fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect()
}

/// A client's certificates and its key, in PEM.
#[derive(Clone)]
pub struct Identity {
    pub chain: String,
    pub(crate) key: String,
}

impl Identity {
    /// With no file of its own, the key is in the certificate's.
    pub fn read(certificate: &Path, key: Option<&Path>) -> Result<Self> {
        let (chain, path) = (read_certificates(certificate)?, key.unwrap_or(certificate));
        let key = std::fs::read_to_string(path).with_context(|| format!("cannot read the key {}", path.display()))?;
        let identity = Self { chain, key: key.trim_start_matches('\u{feff}').to_owned() };
        let key = identity.private_key().with_context(|| {
            format!(
                "{} holds no private key without a passphrase; name the key's file, or remove that with `openssl pkey`",
                path.display()
            )
        })?;
        rustls::sign::CertifiedKey::from_der(
            certificates(&identity.chain),
            key,
            &rustls::crypto::aws_lc_rs::default_provider(),
        )
        .with_context(|| {
            format!("the key in {} does not fit the certificate in {}", path.display(), certificate.display())
        })?;
        Ok(identity)
    }

    pub fn private_key(&self) -> Result<PrivateKeyDer<'static>> {
        Ok(PrivateKeyDer::from_pem_slice(self.key.as_bytes())?)
    }
}

/// For RabbitMQ and Redis.
#[derive(Clone, Default)]
pub struct ServiceTls {
    /// In PEM.
    pub(crate) ca: Option<String>,
    pub(crate) identity: Option<Identity>,
}

impl ServiceTls {
    pub(crate) fn read(ca: Option<&Path>, certificate: Option<&Path>, key: Option<&Path>) -> Result<Self> {
        let identity = certificate.map(|certificate| Identity::read(certificate, key));
        Ok(Self { ca: ca.map(read_certificates).transpose()?, identity: identity.transpose()? })
    }
}

pub(crate) const WANTS_CERTIFICATE: &str = "wants a client certificate that it trusts; give one with --services-cert";

pub fn wants_certificate(error: &Error) -> bool {
    use rustls::AlertDescription::{
        BadCertificate, CertificateExpired, CertificateRequired, CertificateUnknown, UnknownCA,
    };
    matches!(
        error,
        Error::AlertReceived(
            BadCertificate | CertificateExpired | CertificateRequired | CertificateUnknown | UnknownCA
        )
    )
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
