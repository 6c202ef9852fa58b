//! Public keys, read from PEM or from a signing request.

use std::fmt;

use rcgen::{PublicKeyData, SubjectPublicKeyInfo};
use rustls::pki_types::pem::SectionKind;
use sha2::{Digest, Sha256};
use x509_parser::{certification_request::X509CertificationRequest, prelude::FromDer};

use super::error::IssueError;
use crate::bundle::{sections, to_pem};

/// A SubjectPublicKeyInfo.
#[derive(Clone, PartialEq, Eq)]
pub struct PublicKey(pub(super) Vec<u8>);

impl PublicKey {
    pub fn from_pem(text: &str) -> Result<Self, IssueError> {
        if text.contains("PRIVATE KEY-----") {
            return Err(IssueError::PrivateKey);
        }
        match sections(text.as_bytes()).as_deref() {
            Some([(SectionKind::PublicKey, der)]) => Self::from_der(der),
            _ => Err(IssueError::PublicKey),
        }
    }

    /// The key of a PEM CSR whose signature proves possession. Requested attributes are ignored.
    pub fn from_signing_request(text: &str) -> Result<Self, IssueError> {
        let blocks = sections(text.as_bytes());
        let Some([(SectionKind::Csr, der)]) = blocks.as_deref() else { return Err(IssueError::Request) };
        let (_, request) = X509CertificationRequest::from_der(der).map_err(|_| IssueError::Request)?;
        request.verify_signature().map_err(|_| IssueError::Request)?;
        Self::from_der(request.certification_request_info.subject_pki.raw)
    }

    fn from_der(der: &[u8]) -> Result<Self, IssueError> {
        let key = Self(der.to_vec());
        // Envoy would refuse to serve a certificate for an Ed25519 key.
        if key.info()?.algorithm() == &rcgen::PKCS_ED25519 { Err(IssueError::PublicKey) } else { Ok(key) }
    }

    pub(super) fn info(&self) -> Result<SubjectPublicKeyInfo, IssueError> {
        SubjectPublicKeyInfo::from_der(&self.0).map_err(|_| IssueError::PublicKey)
    }

    pub fn pem(&self) -> String {
        to_pem("PUBLIC KEY", &self.0)
    }

    /// The first 128 bits of its SHA-256, in hexadecimal.
    pub fn id(&self) -> String {
        hex::encode(&Sha256::digest(&self.0)[..16])
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PublicKey({})", self.id())
    }
}
