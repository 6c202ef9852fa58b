//! Reads a file of certificates and CRLs, in PEM or DER.

use std::collections::BTreeSet;

use spokegate_pki::bundle::{BlockErrorKind, BundleError, Certificate, PemBlock, blocks, complete_blocks};
use x509_parser::{
    asn1_rs::{Any, oid},
    prelude::{CertificateRevocationList, FromDer},
};

use super::digests::serial_digest;

/// The parts that parsed, and the errors for the rest.
#[derive(Debug, Default)]
pub struct RevocationFile {
    pub certificates: Vec<Certificate>,
    /// CAs that came with a leaf. They are not revoked, since that would reject every certificate that they issued.
    pub chain: Vec<Certificate>,
    /// The issuer-and-serial digests of its CRL entries.
    pub serials: BTreeSet<String>,
    pub errors: Vec<RevocationFileError>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RevocationFileError {
    #[error(transparent)]
    Pem(#[from] BundleError),
    #[error("it is neither PEM nor DER; give a certificate or a CRL")]
    UnknownFormat,
    #[error("its DER is cut off, or is neither a certificate nor a CRL; convert PKCS #7 or #12 to PEM with openssl")]
    Der,
    #[error("it has an indirect CRL, which lists certificates of other issuers; give those certificates themselves")]
    IndirectCrl,
}

impl RevocationFileError {
    /// Whether it is about a key or its parameters, so that nothing which should be revoked is missed.
    pub fn is_key_material(&self) -> bool {
        let Self::Pem(BundleError::Block(error)) = self else { return false };
        error.kind == BlockErrorKind::PrivateKey
            || error.kind == BlockErrorKind::UnexpectedLabel("EC PARAMETERS".into())
    }
}

impl RevocationFile {
    pub fn read(bytes: &[u8]) -> Self {
        let mut file = Self::default();
        let unread = file.read_der(bytes);
        if unread.len() == bytes.len() {
            file.read_pem(bytes);
        } else if !unread.trim_ascii().is_empty() {
            file.errors.push(RevocationFileError::Der);
        }
        // A part that cannot be read may have been the leaf.
        let may_have_leaf = file.errors.iter().any(|error| !error.is_key_material());
        if may_have_leaf || file.certificates.iter().any(|certificate| !certificate.is_ca()) {
            (file.chain, file.certificates) = file.certificates.into_iter().partition(Certificate::is_ca);
        }
        file
    }

    /// Returns what follows the last certificate or CRL.
    fn read_der<'a>(&mut self, mut bytes: &'a [u8]) -> &'a [u8] {
        while let Ok((rest, _)) = Any::from_der(bytes) {
            let der = &bytes[..bytes.len() - rest.len()];
            if let Some(certificate) = Certificate::from_der(der) {
                self.certificates.push(certificate);
            } else if let Ok((_, list)) = CertificateRevocationList::from_der(der) {
                self.add_crl(&list);
            } else {
                break;
            }
            bytes = rest;
        }
        bytes
    }

    fn read_pem(&mut self, bytes: &[u8]) {
        let blocks = blocks(bytes).unwrap_or_else(|error| {
            self.errors.push(match error {
                BundleError::Der => RevocationFileError::Der,
                BundleError::NotPem => RevocationFileError::UnknownFormat,
                error => error.into(),
            });
            complete_blocks(bytes)
        });
        for block in &blocks {
            if let Err(error) = self.add_block(block) {
                self.errors.push(error.into());
            }
        }
    }

    fn add_block(&mut self, block: &PemBlock) -> Result<(), BundleError> {
        if block.label == "X509 CRL" {
            match CertificateRevocationList::from_der(&block.der()?) {
                Ok(([], list)) => self.add_crl(&list),
                _ => return Err(block.error(BlockErrorKind::Malformed).into()),
            }
        } else {
            self.certificates.push(block.certificate()?);
        }
        Ok(())
    }

    /// Whoever may write a revocation may revoke anything, so the CRL's signature and dates add nothing.
    fn add_crl(&mut self, list: &CertificateRevocationList<'_>) {
        self.serials.extend(list.iter_revoked_certificates().map(|entry| serial_digest(list.issuer(), entry.serial())));
        let certificate_issuer = oid!(2.5.29.29);
        let mut extensions = list.iter_revoked_certificates().flat_map(|entry| entry.extensions());
        if extensions.any(|extension| extension.oid == certificate_issuer) {
            self.errors.push(RevocationFileError::IndirectCrl);
        }
    }
}
