//! Verifies an issuer's TLS certificate against its `certificateAuthority`.
//!
//! That is often the issuer's own self-signed certificate. `openssl req -x509` marks those as CAs,
//! which webpki rejects as a server certificate and the API server accepts.

use std::sync::Arc;

use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use spokegate_pki::bundle::{Certificate, read_chain};

pub fn client_config(pem: &str) -> anyhow::Result<ClientConfig> {
    let (pinned, provider) = (read_chain(pem)?, Arc::new(default_provider()));
    let mut roots = RootCertStore::empty();
    pinned.iter().try_for_each(|certificate| roots.add(certificate.der().into()))?;
    let webpki = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(PinnedOrChainVerifier { pinned, webpki }))
        .with_no_client_auth())
}

#[derive(Debug)]
struct PinnedOrChainVerifier {
    pinned: Vec<Certificate>,
    webpki: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for PinnedOrChainVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let current_time = time::OffsetDateTime::now_utc();
        let is_pinned_leaf = |pinned: &Certificate| {
            pinned.der() == &leaf[..] && (pinned.not_before()..=pinned.not_after()).contains(&current_time)
        };
        if self.pinned.iter().any(is_pinned_leaf) {
            return verify_server_name(&leaf.try_into()?, name).map(|()| ServerCertVerified::assertion());
        }
        self.webpki.verify_server_cert(leaf, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.webpki.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.webpki.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.webpki.supported_verify_schemes()
    }
}
