//! A certificate that is known to parse.

use std::{fmt, sync::Arc};

use sha2::{Digest, Sha256};
use time::OffsetDateTime;
use x509_parser::prelude::{FromDer, X509Certificate, X509Version};

use super::{pem::to_pem, strict};

/// Cheap to clone. Certificates are equal if their bytes are, and sort by their digest.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Certificate {
    fingerprint: [u8; 32],
    der: Arc<[u8]>,
}

impl Certificate {
    pub fn from_der(der: &[u8]) -> Option<Self> {
        let (rest, parsed) = X509Certificate::from_der(der).ok()?;
        let is_valid = rest.is_empty() && parsed.version().0 <= X509Version::V3.0;
        is_valid.then(|| Self { fingerprint: Sha256::digest(der).into(), der: der.into() })
    }

    /// Whether Envoy will load it. One certificate that it cannot makes it reject a whole bundle.
    pub fn is_well_formed(&self) -> bool {
        strict::is_well_formed(&self.der)
    }

    pub fn der(&self) -> &[u8] {
        &self.der
    }

    pub fn x509(&self) -> X509Certificate<'_> {
        X509Certificate::from_der(&self.der).expect("from_der has parsed it").1
    }

    /// SHA-256 of the whole certificate, in lower-case hex.
    pub fn fingerprint(&self) -> String {
        hex::encode(self.fingerprint)
    }

    /// SHA-256 of the public key, in lower-case hex. It is the same in a renewed or cross-signed copy.
    pub fn key_id(&self) -> String {
        hex::encode(Sha256::digest(&self.x509().public_key().subject_public_key.data))
    }

    pub fn subject(&self) -> String {
        self.x509().subject().to_string()
    }

    pub fn not_before(&self) -> OffsetDateTime {
        self.x509().validity().not_before.to_datetime()
    }

    pub fn not_after(&self) -> OffsetDateTime {
        self.x509().validity().not_after.to_datetime()
    }

    /// Whether it may sign certificates. A version 1 root has no basicConstraints extension.
    pub fn is_ca(&self) -> bool {
        let x509 = self.x509();
        if x509.version() == X509Version::V1 {
            return x509.subject().as_raw() == x509.issuer().as_raw();
        }
        x509.is_ca() && x509.key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()))
    }

    pub fn to_pem(&self) -> String {
        to_pem("CERTIFICATE", &self.der)
    }
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Certificate({:?}, {})", self.subject(), &self.fingerprint()[..16])
    }
}
