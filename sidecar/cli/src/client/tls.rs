//! The TLS settings of a kubeconfig's cluster, and its user's client certificate.

use std::{sync::Arc, time::SystemTime};

use kube::config::Cluster;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{
        CertificateDer, PrivateKeyDer, ServerName, UnixTime,
        pem::{PemObject, SectionKind},
    },
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};
use spokegate_pki::{bundle::Certificate, mtls::provider};

use crate::client_config::{ContextError, read_data_or_file};

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error(transparent)]
    File(#[from] ContextError),
    #[error("its certificate-authority has no certificate in PEM")]
    NoCa,
    #[error("its tls-server-name is neither a DNS name nor an IP address")]
    ServerName,
    #[error(transparent)]
    Config(#[from] Error),
}

#[derive(Debug, thiserror::Error)]
pub enum KeyPairError {
    #[error("its client certificate is not a certificate in PEM")]
    NoCertificate,
    #[error("its client key is not an unencrypted private key in PEM")]
    NoKey,
    #[error(
        "its client key is damaged, or of a type that rustls cannot use; use RSA of 2048 to 8192 bits, ECDSA P-256, \
         P-384 or P-521, or Ed25519"
    )]
    KeyType,
    #[error("its client key does not match its client certificate")]
    Mismatch,
}

pub struct TlsSettings {
    verifier: Arc<Verifier>,
    /// In place of the URL's host.
    pub server_name: Option<ServerName<'static>>,
}

impl TlsSettings {
    pub fn new(cluster: &Cluster) -> Result<Self, TlsError> {
        let (data, file) = (cluster.certificate_authority_data.as_deref(), cluster.certificate_authority.as_deref());
        let is_insecure = cluster.insecure_skip_tls_verify == Some(true);
        let (mut roots, mut pinned) = (RootCertStore::empty(), Vec::new());
        if let Some(pem) = read_data_or_file("certificate-authority", data, file)? {
            pinned.extend(certificates(&pem).iter().flat_map(|der| Certificate::from_der(der)));
            if roots.add_parsable_certificates(pinned.iter().map(|root| root.der().into())).0 == 0 {
                return Err(TlsError::NoCa);
            }
        } else if !is_insecure {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        let server_name = cluster.tls_server_name.clone().map(ServerName::try_from).transpose();
        let algorithms = provider().signature_verification_algorithms;
        Ok(Self {
            verifier: Arc::new(Verifier { roots, pinned, is_insecure, algorithms }),
            server_name: server_name.map_err(|_| TlsError::ServerName)?,
        })
    }

    pub fn is_insecure(&self) -> bool {
        self.verifier.is_insecure
    }

    pub fn client_config(&self, identity: Option<&Arc<CertifiedKey>>) -> Result<Arc<ClientConfig>, TlsError> {
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = builder.dangerous().with_custom_certificate_verifier(self.verifier.clone());
        Ok(Arc::new(match identity {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.clone()))),
            None => builder.with_no_client_auth(),
        }))
    }
}

/// rustls compares the two by parsing the certificate with webpki, which refuses X.509 v1.
pub fn key_pair(certificate_pem: &[u8], key_pem: &[u8]) -> Result<Arc<CertifiedKey>, KeyPairError> {
    let chain = certificates(certificate_pem);
    let leaf = chain.first().and_then(|der| Certificate::from_der(der)).ok_or(KeyPairError::NoCertificate)?;
    let is_key = |kind: &SectionKind| {
        matches!(kind, SectionKind::PrivateKey | SectionKind::RsaPrivateKey | SectionKind::EcPrivateKey)
    };
    let (_, der) = blocks(key_pem).into_iter().find(|(kind, _)| is_key(kind)).ok_or(KeyPairError::NoKey)?;
    // Go takes the encoding from the bytes, whatever the label says.
    let der = PrivateKeyDer::try_from(der).map_err(|_| KeyPairError::NoKey)?;
    let key = provider().key_provider.load_private_key(der).map_err(|_| KeyPairError::KeyType)?;
    if key.public_key().is_some_and(|public| public.as_ref() != leaf.x509().public_key().raw) {
        return Err(KeyPairError::Mismatch);
    }
    Ok(Arc::new(CertifiedKey::new(chain, key)))
}

fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    blocks(pem).into_iter().filter_map(|(kind, der)| CertificateDer::from_pem(kind, der)).collect()
}

/// As Go reads PEM: a block begins at the start of a line, and a damaged one is skipped.
fn blocks(pem: &[u8]) -> Vec<(SectionKind, Vec<u8>)> {
    let text = format!("\n{}", String::from_utf8_lossy(pem));
    let decode = |rest: &str| PemObject::from_pem_slice(format!("-----BEGIN {rest}").as_bytes()).ok();
    text.split("\n-----BEGIN ").skip(1).filter_map(decode).collect()
}

/// What is wrong with a server's certificate, to follow "its certificate".
pub fn certificate_problem(error: &CertificateError) -> &'static str {
    use CertificateError::*;
    match error {
        UnknownIssuer | BadSignature => "is not signed by a trusted CA",
        NotValidForName | NotValidForNameContext { .. } => "has no SAN for that name",
        Expired | ExpiredContext { .. } => "has expired",
        NotValidYet | NotValidYetContext { .. } => "is not valid yet",
        InvalidPurpose | InvalidPurposeContext { .. } => "is not meant for a server",
        _ => "is malformed, or one that rustls refuses, such as a CA certificate that is not itself trusted",
    }
}

#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    /// The certificates of `certificate-authority`. Go needs no chain for one of them, while webpki refuses a CA
    /// certificate from a server, and `openssl req -x509` makes those.
    pinned: Vec<Certificate>,
    is_insecure: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

fn check_pinned(certificate: &Certificate, now: SystemTime) -> Result<(), CertificateError> {
    let x509 = certificate.x509();
    if certificate.not_before() > now {
        Err(CertificateError::NotValidYet)
    } else if certificate.not_after() < now {
        Err(CertificateError::Expired)
    } else if !x509.extended_key_usage().is_ok_and(|it| it.is_none_or(|it| it.value.server_auth || it.value.any)) {
        Err(CertificateError::InvalidPurpose)
    } else {
        Ok(())
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.is_insecure {
            let parsed = ParsedCertificate::try_from(leaf)?;
            match self.pinned.iter().find(|pinned| pinned.der() == leaf.as_ref()) {
                Some(pinned) => check_pinned(pinned, SystemTime::now())?,
                None => {
                    let algorithms = self.algorithms.all;
                    verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, algorithms)?;
                }
            }
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.unless_insecure(verify_tls12_signature(message, leaf, signature, &self.algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.unless_insecure(verify_tls13_signature(message, leaf, signature, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Verifier {
    /// A signature by an unverified certificate proves nothing, and webpki cannot read the key of every certificate.
    fn unless_insecure(
        &self,
        result: Result<HandshakeSignatureValid, Error>,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.is_insecure { Ok(HandshakeSignatureValid::assertion()) } else { result }
    }
}
