//! Private keys, and their signing requests.

use std::{fmt, sync::Arc};

use rcgen::{CertificateParams, DnType, KeyPair, PublicKeyData};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};

use super::{
    certificate::{DESCRIPTION, IssuedCertificate},
    error::IssueError,
    leaf::LeafSpec,
    public_key::PublicKey,
};
use crate::bundle::{sections, to_pem};

#[derive(Clone)]
pub struct PrivateKey(pub(super) Arc<KeyPair>);

impl PrivateKey {
    /// ECDSA P-256, the only curve that Envoy accepts for every use.
    pub fn generate() -> Result<Self, IssueError> {
        Ok(Self(Arc::new(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)))
    }

    /// Reads PKCS #8, PKCS #1 or SEC 1.
    pub fn from_pem(text: impl AsRef<[u8]>) -> Result<Self, IssueError> {
        let mut blocks = sections(text.as_ref()).ok_or(IssueError::Key)?.into_iter();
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

    /// A PEM CSR with no requested attributes: the issuer sets everything but the key.
    pub fn signing_request(&self) -> Result<String, IssueError> {
        Ok(CertificateParams::default().serialize_request(&*self.0)?.pem()?)
    }

    /// A self-signed certificate, to present this key to a peer that has pinned it.
    pub fn self_signed(&self, leaf: &LeafSpec) -> Result<IssuedCertificate, IssueError> {
        IssuedCertificate::from_der(leaf.params()?.self_signed(&*self.0)?.der())
    }

    /// The same with a `description` in its subject, which [`IssuedCertificate::description`] reads.
    pub fn self_signed_with_description(&self, leaf: &LeafSpec, text: &str) -> Result<IssuedCertificate, IssueError> {
        let mut params = leaf.params()?;
        params.distinguished_name.push(DnType::CustomDnType(DESCRIPTION.into()), text);
        IssuedCertificate::from_der(params.self_signed(&*self.0)?.der())
    }
}

impl PartialEq for PrivateKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.der_bytes() == other.0.der_bytes()
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PrivateKey(of {:?})", self.public())
    }
}
