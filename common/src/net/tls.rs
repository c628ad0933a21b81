//! Whom to trust over TLS, and the certificate to show to those that ask for one.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, CipherSuite, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

/// rustls counts eight for each server. So a further connection to any of the last 512 resumes, and checks no certificate.
const SESSIONS: usize = 4096;

/// Chooses the cryptography that every TLS client in the process uses. Calling it again does nothing.
pub fn install_crypto() {
    let mut provider = rustls::crypto::aws_lc_rs::default_provider();
    // As in browsers. Its handshake hashes with SHA-256, which most processors have instructions for.
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    let _already_installed = provider.install_default();
}

fn read_certificates(path: &Path) -> Result<String> {
    let pem = std::fs::read_to_string(path).with_context(|| format!("cannot read the PEM file {}", path.display()))?;
    let pem = pem.trim_start_matches('\u{feff}');
    let found = CertificateDer::from_pem_slice(pem.as_bytes()).is_ok();
    ensure!(found, "{} holds no certificate; give a PEM file with BEGIN CERTIFICATE", path.display());
    Ok(pem.to_owned())
}

fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect()
}

/// A client's certificates and its key, in PEM.
#[derive(Clone)]
pub struct Identity {
    pub(crate) chain: String,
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

    fn private_key(&self) -> Result<PrivateKeyDer<'static>> {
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

/// For sites: the system's authorities, and the certificates of `--ca-file`.
pub struct Trust(Arc<Verifier>);

impl Trust {
    pub fn new(ca_file: Option<&Path>) -> Result<Self> {
        install_crypto();
        let given = certificates(&ca_file.map(read_certificates).transpose()?.unwrap_or_default());
        let mut roots = RootCertStore::empty();
        roots
            .add_parsable_certificates(rustls_native_certs::load_native_certs().certs.into_iter().chain(given.clone()));
        // With no authority at all, plain HTTP must still work.
        Ok(Self(Arc::new(Verifier {
            usual: WebPkiServerVerifier::builder_with_provider(
                roots.into(),
                rustls::crypto::aws_lc_rs::default_provider().into(),
            )
            .build()
            .ok(),
            given,
        })))
    }

    /// With HTTP/2 where the server has it.
    pub fn config(&self, identity: Option<&Identity>) -> Result<ClientConfig> {
        let provider = rustls::crypto::CryptoProvider::get_default().context("TLS has no cryptography")?;
        let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
        let builder = builder.dangerous().with_custom_certificate_verifier(self.0.clone());
        let mut config = match identity {
            Some(identity) => builder.with_client_auth_cert(certificates(&identity.chain), identity.private_key()?)?,
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        config.resumption = Resumption::in_memory_sessions(SESSIONS);
        Ok(config)
    }
}

/// The usual checks, and as in curl also a server's very own certificate if the user gave it. `openssl req -x509` marks
/// that as an authority's and may put the name only in its subject, and the usual checks refuse both.
#[derive(Debug)]
struct Verifier {
    usual: Option<Arc<WebPkiServerVerifier>>,
    given: Vec<CertificateDer<'static>>,
}

impl Verifier {
    fn usual(&self) -> Result<&WebPkiServerVerifier, Error> {
        self.usual.as_deref().ok_or(CertificateError::UnknownIssuer.into())
    }
}

fn has_common_name(certificate: &[u8], name: &str) -> bool {
    const COMMON_NAME: [u8; 5] = [0x06, 0x03, 0x55, 0x04, 0x03];
    // After the identifier come the kind of string, its length, and its text.
    certificate.windows(COMMON_NAME.len() + 2 + name.len()).any(|bytes| {
        bytes.starts_with(&COMMON_NAME)
            && usize::from(bytes[6]) == name.len()
            && bytes[7..].eq_ignore_ascii_case(name.as_bytes())
    })
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        others: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::{NotValidForNameContext, Other, UnknownIssuer};
        match self.usual()?.verify_server_cert(own, others, name, ocsp, now) {
            // Its dates are checked before any of these.
            Err(Error::InvalidCertificate(Other(_) | UnknownIssuer | NotValidForNameContext { .. }))
                if self.given.contains(own) =>
            {
                let named = verify_server_name(&ParsedCertificate::try_from(own)?, name);
                named.or_else(|error| if has_common_name(own, &name.to_str()) { Ok(()) } else { Err(error) })?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual()?.verify_tls12_signature(message, own, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual()?.verify_tls13_signature(message, own, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        rustls::crypto::aws_lc_rs::default_provider().signature_verification_algorithms.supported_schemes()
    }
}
