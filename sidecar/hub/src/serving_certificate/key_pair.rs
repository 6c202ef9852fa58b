//! A certificate and key, checked for the usual reasons for which Envoy would reject them.

use std::{sync::Arc, time::SystemTime};

use spokegate_api::key_value::{DataMap, data_of};
use spokegate_pki::{
    bundle::{self, BundleError, read_chain},
    credentials::TlsKeyPair,
    issue::{IssueError, IssuedCertificate, PrivateKey},
};
use x509_parser::{asn1_rs::oid, public_key::PublicKey};

#[derive(Clone, Debug, PartialEq)]
pub struct ValidatedKeyPair {
    pub pem: Arc<TlsKeyPair>,
    pub leaf: IssuedCertificate,
}

#[derive(Debug, thiserror::Error)]
pub enum KeyPairError {
    #[error("it has no key {0}")]
    MissingKey(&'static str),
    #[error("tls.crt: {0}")]
    InvalidChain(BundleError),
    #[error("certificate {0} in tls.crt is damaged; paste it again")]
    DamagedCertificate(usize),
    #[error("tls.crt: {0}")]
    InvalidLeaf(IssueError),
    #[error("tls.key: {0}")]
    InvalidKey(IssueError),
    #[error("tls.key is not the key of the first certificate in tls.crt")]
    KeyMismatch,
    #[error("Envoy serves RSA and ECDSA keys only; issue it again with one of those")]
    UnsupportedAlgorithm,
    #[error("its certificate demands OCSP stapling (Must-Staple), which the hub does not do; issue it again without")]
    MustStaple,
    #[error("Envoy has rejected it, and the log of the container envoy has the reason")]
    Rejected,
    #[error("its certificate expired on {0}; renew it")]
    Expired(time::Date),
}

impl ValidatedKeyPair {
    /// Reads the keys of a TLS Secret.
    pub fn from_data(data: &DataMap, now: SystemTime) -> Result<Self, KeyPairError> {
        let value = |key: &'static str| data.get(key).ok_or(KeyPairError::MissingKey(key));
        let chain = read_chain(value("tls.crt")?).map_err(KeyPairError::InvalidChain)?;
        if let Some(index) = chain.iter().position(|certificate| !certificate.is_well_formed()) {
            return Err(KeyPairError::DamagedCertificate(index + 1));
        }
        let key = PrivateKey::from_pem(value("tls.key")?).map_err(KeyPairError::InvalidKey)?;
        let leaf = IssuedCertificate::from_der(chain[0].der()).map_err(KeyPairError::InvalidLeaf)?;
        if leaf.public_key != key.public() {
            return Err(KeyPairError::KeyMismatch);
        }
        if !matches!(chain[0].x509().public_key().parsed(), Ok(PublicKey::RSA(_) | PublicKey::EC(_))) {
            return Err(KeyPairError::UnsupportedAlgorithm);
        }
        // RFC 7633's TLS Feature extension.
        if chain[0].x509().extensions().iter().any(|extension| extension.oid == oid!(1.3.6.1.5.5.7.1.24)) {
            return Err(KeyPairError::MustStaple);
        }
        if leaf.not_after < now {
            return Err(KeyPairError::Expired(chain[0].not_after().date()));
        }
        let chain_pem = chain.iter().map(bundle::Certificate::to_pem).collect();
        Ok(Self { pem: Arc::new(TlsKeyPair { chain_pem, key_pem: key.pem() }), leaf })
    }
}

pub fn tls_data(pem: &TlsKeyPair) -> DataMap {
    data_of([("tls.crt", pem.chain_pem.clone()), ("tls.key", pem.key_pem.clone())])
}
