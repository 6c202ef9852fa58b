//! Certificates with their private keys, as PEM for Envoy.

use std::fmt;

use crate::issue::{IssuedCertificate, PrivateKey};

/// A certificate chain, leaf first, and the leaf's private key.
#[derive(Clone, PartialEq, Eq)]
pub struct TlsKeyPair {
    pub chain_pem: String,
    pub key_pem: String,
}

impl fmt::Debug for TlsKeyPair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsKeyPair").field("chain_pem", &self.chain_pem).finish_non_exhaustive()
    }
}

/// The certificate that an Envoy presents to its peer Envoy, and the CAs that verify the peer.
#[derive(Clone, PartialEq, Eq)]
pub struct MtlsCredentials {
    pub chain_pem: String,
    pub key_pem: String,
    pub trust_pem: String,
}

impl MtlsCredentials {
    pub fn new(certificate: &IssuedCertificate, key: &PrivateKey, trust: &[IssuedCertificate]) -> Self {
        let trust_pem = trust.iter().map(IssuedCertificate::pem).collect();
        Self { chain_pem: certificate.pem(), key_pem: key.pem(), trust_pem }
    }
}

impl fmt::Debug for MtlsCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MtlsCredentials").field("chain_pem", &self.chain_pem).finish_non_exhaustive()
    }
}
