//! Which sites' certificates are trusted.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use leveret_common::tls::{Identity, certificates, install_crypto, read_certificates};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// rustls counts eight for each server. So a further connection to any of the last 512 resumes, and checks no certificate.
const SESSIONS: usize = 4096;

/// For sites: the system's authorities, and the certificates of `--ca-file`.
pub(crate) struct Trust(Arc<Verifier>);

impl Trust {
    pub(crate) fn new(ca_file: Option<&Path>) -> Result<Self> {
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
    pub(crate) fn config(&self, identity: Option<&Identity>) -> Result<ClientConfig> {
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
