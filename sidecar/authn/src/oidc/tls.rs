//! Verifies an issuer by its `certificateAuthority`.
//!
//! That is often the issuer's own self-signed certificate. `openssl req -x509` marks those as CAs,
//! which webpki refuses from a server and the API server takes.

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

pub fn trusting(pem: &str) -> anyhow::Result<ClientConfig> {
    let (given, provider) = (read_chain(pem)?, Arc::new(default_provider()));
    let mut roots = RootCertStore::empty();
    given.iter().try_for_each(|certificate| roots.add(certificate.der().into()))?;
    let by_chain = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { given, by_chain }))
        .with_no_client_auth())
}

#[derive(Debug)]
struct Verifier {
    given: Vec<Certificate>,
    by_chain: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let today = time::OffsetDateTime::now_utc();
        let is_it = |own: &Certificate| own.der() == &leaf[..] && (own.not_before()..=own.not_after()).contains(&today);
        if self.given.iter().any(is_it) {
            return verify_server_name(&leaf.try_into()?, name).map(|()| ServerCertVerified::assertion());
        }
        self.by_chain.verify_server_cert(leaf, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_chain.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_chain.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_chain.supported_verify_schemes()
    }
}
