//! TLS between sidecars. A peer is identified by the role in its certificate, never by a host name.

use std::{
    fmt,
    sync::{Arc, LazyLock},
    time::SystemTime,
};

use rustls::{
    CertificateError, CipherSuite, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, OtherError,
    RootCertStore, ServerConfig, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms, aws_lc_rs},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        ParsedCertificate,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::{CertifiedKey, SingleCertAndKey},
};
use spokegate_api::timestamp::rfc3339;
use spokegate_types::names::Role;

use crate::issue::{IssuedCertificate, PrivateKey};

pub fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        let mut provider = aws_lc_rs::default_provider();
        // The fastest goes first. The Envoys choose the same for the inner TLS session.
        provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
        Arc::new(provider)
    });
    PROVIDER.clone()
}

fn algorithms() -> WebPkiSupportedAlgorithms {
    provider().signature_verification_algorithms
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum VerifyError {
    #[error("expired at {}", rfc3339(*.0))]
    Expired(SystemTime),
    #[error("is not valid before {}, so one of the two clocks is wrong", rfc3339(*.0))]
    NotYetValid(SystemTime),
    #[error("is not signed by a fleet CA that is trusted here")]
    UnknownIssuer,
}

/// A set of CAs.
#[derive(Clone, Debug)]
pub struct TrustRoots(Arc<RootCertStore>);

impl TrustRoots {
    pub fn new<'a>(certificates: impl IntoIterator<Item = &'a IssuedCertificate>) -> Self {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates.into_iter().map(|certificate| certificate.der().clone()));
        Self(Arc::new(store))
    }

    pub fn store(&self) -> Arc<RootCertStore> {
        self.0.clone()
    }

    /// The leaf, if the chain leads to one of these. Every sidecar certificate has both serverAuth and
    /// clientAuth, so one check serves both directions.
    pub fn verify(&self, chain: &[CertificateDer<'_>], now: SystemTime) -> Result<IssuedCertificate, VerifyError> {
        let (first, intermediates) = chain.split_first().ok_or(VerifyError::UnknownIssuer)?;
        let leaf = IssuedCertificate::from_der(first).map_err(|_| VerifyError::UnknownIssuer)?;
        let parsed = ParsedCertificate::try_from(first).map_err(|_| VerifyError::UnknownIssuer)?;
        let time = UnixTime::since_unix_epoch(now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
        match verify_server_cert_signed_by_trust_anchor(&parsed, &self.0, intermediates, time, algorithms().all) {
            Ok(()) => Ok(leaf),
            Err(_) if now > leaf.not_after => Err(VerifyError::Expired(leaf.not_after)),
            Err(_) if now < leaf.not_before => Err(VerifyError::NotYetValid(leaf.not_before)),
            Err(_) => Err(VerifyError::UnknownIssuer),
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum HubCertificateError {
    #[error("the peer's certificate does not have the role {}", .0.uri())]
    WrongRole(Role),
    #[error("the hub's certificate {}: {advice}", VerifyError::UnknownIssuer)]
    UnknownIssuer { advice: &'static str },
    #[error("the hub's certificate {0}")]
    Invalid(VerifyError),
}

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
type VerifyFn = dyn Fn(&[CertificateDer<'_>]) -> Result<(), BoxError> + Send + Sync;

/// Decides which peer certificates are accepted. The handshake signature is always verified.
#[derive(Clone)]
pub struct PeerVerifier(Arc<VerifyFn>);

impl PeerVerifier {
    pub fn from_fn(verify: impl Fn(&[CertificateDer<'_>]) -> Result<(), BoxError> + Send + Sync + 'static) -> Self {
        Self(Arc::new(verify))
    }

    /// Accepts a hub replica with exactly this role. `advice` is appended to the error for an unknown issuer.
    pub fn hub(role: Role, roots: TrustRoots, advice: &'static str) -> Self {
        Self::from_fn(move |chain| match roots.verify(chain, SystemTime::now()) {
            Ok(leaf) if leaf.role.as_ref() == Some(&role) => Ok(()),
            Ok(_) => Err(HubCertificateError::WrongRole(role.clone()).into()),
            Err(VerifyError::UnknownIssuer) => Err(HubCertificateError::UnknownIssuer { advice }.into()),
            Err(error) => Err(HubCertificateError::Invalid(error).into()),
        })
    }

    fn check(&self, leaf: &CertificateDer<'_>, intermediates: &[CertificateDer<'_>]) -> Result<(), Error> {
        let chain: Vec<_> = std::iter::once(leaf).chain(intermediates).cloned().collect();
        (self.0)(&chain).map_err(|error| Error::Other(OtherError(error.into())))
    }
}

impl fmt::Debug for PeerVerifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PeerVerifier")
    }
}

macro_rules! handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            // Only TLS 1.3 is offered.
            Err(CertificateError::BadSignature.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            leaf: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            rustls::crypto::verify_tls13_signature(message, leaf, signature, &algorithms())
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            algorithms().supported_schemes()
        }
    };
}

impl ServerCertVerifier for PeerVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(leaf, intermediates).map(|()| ServerCertVerified::assertion())
    }

    handshake_signatures!();
}

impl ClientCertVerifier for PeerVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(leaf, intermediates).map(|()| ClientCertVerified::assertion())
    }

    handshake_signatures!();
}

/// The certificate chain and key that this end presents.
#[derive(Clone)]
pub struct TlsIdentity(Arc<CertifiedKey>);

impl TlsIdentity {
    pub fn new<'a>(chain: impl IntoIterator<Item = &'a IssuedCertificate>, key: &PrivateKey) -> Result<Self, Error> {
        let chain = chain.into_iter().map(|certificate| certificate.der().clone()).collect();
        Ok(Self(Arc::new(CertifiedKey::from_der(chain, key.der(), &provider())?)))
    }

    pub fn resolver(&self) -> Arc<SingleCertAndKey> {
        Arc::new(self.0.clone().into())
    }

    /// Resumption is off at both ends, since a resumed session is not verified again.
    pub fn client_config(&self, peer: PeerVerifier) -> Result<ClientConfig, Error> {
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(peer))
            .with_client_cert_resolver(self.resolver());
        config.resumption = Resumption::disabled();
        Ok(config)
    }

    pub fn server_config(&self, peer: PeerVerifier) -> Result<ServerConfig, Error> {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(Arc::new(peer))
            .with_cert_resolver(self.resolver());
        config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(config)
    }
}
