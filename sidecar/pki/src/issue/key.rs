//! Private keys, public keys and signing requests.

use std::{fmt, sync::Arc};

use rcgen::{CertificateParams, KeyPair, PublicKeyData, SubjectPublicKeyInfo};
use rustls::pki_types::{
    PrivateKeyDer,
    pem::{PemObject, SectionKind},
};
use sha2::{Digest, Sha256};
use x509_parser::{certification_request::X509CertificationRequest, prelude::FromDer};

use super::{Certificate, IssueError, Leaf, blocks, to_pem};

#[derive(Clone)]
pub struct Key(pub(super) Arc<KeyPair>);

impl Key {
    /// ECDSA P-256, the one curve that Envoy takes for every use.
    pub fn generate() -> Result<Self, IssueError> {
        Ok(Self(Arc::new(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)))
    }

    /// Reads PKCS #8, PKCS #1 or SEC 1.
    pub fn from_pem(text: &str) -> Result<Self, IssueError> {
        let mut blocks = blocks(text).ok_or(IssueError::Key)?.into_iter();
        let der = blocks.find_map(|(kind, der)| PrivateKeyDer::from_pem(kind, der)).ok_or(IssueError::Key)?;
        Ok(Self(Arc::new(KeyPair::try_from(&der).map_err(|_| IssueError::Key)?)))
    }

    pub fn der(&self) -> PrivateKeyDer<'static> {
        let der = self.0.serialize_der();
        PrivateKeyDer::try_from(der.clone()).unwrap_or_else(|_| PrivateKeyDer::Pkcs8(der.into()))
    }

    pub fn pem(&self) -> String {
        let der = self.der();
        let label = match der {
            PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
            PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
            _ => "PRIVATE KEY",
        };
        to_pem(label, der.secret_der())
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.subject_public_key_info())
    }

    /// A PEM request that asks for nothing: the issuer decides all but the key.
    pub fn signing_request(&self) -> Result<String, IssueError> {
        Ok(CertificateParams::default().serialize_request(&*self.0)?.pem()?)
    }

    /// A certificate that nobody vouches for, to show this key to a peer that knows it already.
    pub fn self_signed(&self, leaf: &Leaf) -> Result<Certificate, IssueError> {
        Certificate::from_der(leaf.params()?.self_signed(&*self.0)?.der())
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.0.der_bytes() == other.0.der_bytes()
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key(of {:?})", self.public())
    }
}

/// A SubjectPublicKeyInfo.
#[derive(Clone, PartialEq, Eq)]
pub struct PublicKey(pub(super) Vec<u8>);

impl PublicKey {
    pub fn from_pem(text: &str) -> Result<Self, IssueError> {
        if text.contains("PRIVATE KEY-----") {
            return Err(IssueError::PrivateKey);
        }
        match blocks(text).as_deref() {
            Some([(SectionKind::PublicKey, der)]) => Self::from_der(der),
            _ => Err(IssueError::PublicKey),
        }
    }

    /// The key of a PEM signing request that proves to hold it. Whatever else it asks for is ignored.
    pub fn from_signing_request(text: &str) -> Result<Self, IssueError> {
        let blocks = blocks(text);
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
