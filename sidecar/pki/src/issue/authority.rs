//! A CA with its key, and the leaves that it signs.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyIdMethod, KeyUsagePurpose,
};
use serde::Serialize;

use super::{
    certificate::{BACKDATE, IssuedCertificate},
    error::IssueError,
    key::PrivateKey,
    leaf::{LeafSpec, params_with_common_name},
    public_key::PublicKey,
};
use crate::credentials::TlsKeyPair;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CertificateAuthority {
    certificate: IssuedCertificate,
    key: PrivateKey,
}

impl CertificateAuthority {
    /// A new root. Its subject is `name` and a part of its key's id, so that it is unique.
    pub fn generate(name: &str, now: SystemTime, lifetime: Duration) -> Result<Self, IssueError> {
        let key = PrivateKey::generate()?;
        let mut params = params_with_common_name(&format!("{name} {}", &key.public().id()[..8]));
        as_ca(&mut params);
        set_validity_and_serial(&mut params, now, now + lifetime);
        Ok(Self { certificate: IssuedCertificate::from_der(params.self_signed(&*key.0)?.der())?, key })
    }

    /// The first certificate of `certificate_pem` is the CA, root or not.
    pub fn from_pem(certificate_pem: impl AsRef<[u8]>, key_pem: impl AsRef<[u8]>) -> Result<Self, IssueError> {
        let (certificate, key) = (IssuedCertificate::from_pem(certificate_pem)?, PrivateKey::from_pem(key_pem)?);
        if !certificate.is_ca {
            return Err(IssueError::NotCa);
        }
        if certificate.public_key != key.public() {
            return Err(IssueError::Mismatch);
        }
        let authority = Self { certificate, key };
        // rcgen keeps one value for each attribute of a name, and would write an issuer that matches no CA.
        let (leaf, when) = (LeafSpec::server(Vec::new(), Duration::ZERO), authority.certificate.not_before);
        let test_leaf = authority.issue(&leaf, &authority.certificate.public_key, when)?;
        if test_leaf.is_signed_by(&authority.certificate) { Ok(authority) } else { Err(IssueError::Subject) }
    }

    pub fn certificate(&self) -> &IssuedCertificate {
        &self.certificate
    }

    pub fn key(&self) -> &PrivateKey {
        &self.key
    }

    pub fn issue(&self, leaf: &LeafSpec, key: &PublicKey, now: SystemTime) -> Result<IssuedCertificate, IssueError> {
        self.sign(leaf.params()?, key, now, now + leaf.lifetime)
    }

    /// A leaf for a new key. The chain is the leaf alone.
    pub fn issue_with_new_key(&self, leaf: &LeafSpec, now: SystemTime) -> Result<TlsKeyPair, IssueError> {
        let key = PrivateKey::generate()?;
        Ok(TlsKeyPair { chain_pem: self.issue(leaf, &key.public(), now)?.pem(), key_pem: key.pem() })
    }

    /// Cross-signs another CA, so that peers that trust only this one accept the other's leaves.
    pub fn cross_sign(&self, other: &IssuedCertificate, now: SystemTime) -> Result<IssuedCertificate, IssueError> {
        let (_, parsed) = x509_parser::parse_x509_certificate(other.der()).map_err(|_| IssueError::Certificate)?;
        let mut params = CertificateParams::default();
        params.distinguished_name = subject(&parsed)?;
        for extension in parsed.extensions() {
            if let x509_parser::extensions::ParsedExtension::SubjectKeyIdentifier(id) = extension.parsed_extension() {
                params.key_identifier_method = KeyIdMethod::PreSpecified(id.0.to_vec());
            }
        }
        params.use_authority_key_identifier_extension = true;
        as_ca(&mut params);
        self.sign(params, &other.public_key, now, other.not_after)
    }

    fn sign(
        &self,
        mut params: CertificateParams,
        key: &PublicKey,
        now: SystemTime,
        until: SystemTime,
    ) -> Result<IssuedCertificate, IssueError> {
        if now >= self.certificate.not_after {
            return Err(IssueError::Expired);
        }
        set_validity_and_serial(&mut params, now, until.min(self.certificate.not_after));
        let issuer = Issuer::from_ca_cert_der(self.certificate.der(), &*self.key.0)?;
        IssuedCertificate::from_der(params.signed_by(&key.info()?, &issuer)?.der())
    }
}

/// The subject with its original ASN.1 string types, since chains are built by comparing bytes.
fn subject(certificate: &x509_parser::certificate::X509Certificate<'_>) -> Result<DistinguishedName, IssueError> {
    use rcgen::DnValue;
    use x509_parser::asn1_rs::Tag;
    let mut name = DistinguishedName::new();
    for attribute in certificate.subject().iter_attributes() {
        let oid: Vec<u64> = attribute.attr_type().iter().ok_or(IssueError::Certificate)?.collect();
        let text = attribute.as_str().map_err(|_| IssueError::Certificate)?;
        let value = match attribute.attr_value().tag() {
            Tag::PrintableString => DnValue::PrintableString(text.try_into()?),
            Tag::Ia5String => DnValue::Ia5String(text.try_into()?),
            _ => DnValue::Utf8String(text.into()),
        };
        name.push(DnType::from_oid(&oid), value);
    }
    Ok(name)
}

fn as_ca(params: &mut CertificateParams) {
    // No path length limit: a cross-signed successor is an intermediate between a CA and its leaves.
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
}

fn set_validity_and_serial(params: &mut CertificateParams, now: SystemTime, until: SystemTime) {
    params.not_before = (now - BACKDATE).into();
    params.not_after = until.into();
    // rcgen would derive it from the key, which an agent keeps from one renewal to the next.
    params.serial_number = Some(rand::random::<[u8; 16]>().to_vec().into());
}
