//! Re-encodes a certificate in the Web PKI's profile, which is all that webpki reads.
//!
//! The API server also accepts X.509 v1, a leaf that is marked as a CA, critical policy extensions, and more kinds of
//! name constraints. So webpki gets a v3 copy without those, and verifies each signature over the original's bytes.

use rustls::pki_types::{AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm};
use spokegate_pki::bundle::Certificate;
use webpki::EndEntityCert;
use x509_cert::der::{Any, Decode, Encode, Tag, TagNumber, Tagged};
use x509_parser::{
    oid_registry::{
        OID_X509_EXT_BASIC_CONSTRAINTS, OID_X509_EXT_CERTIFICATE_POLICIES, OID_X509_EXT_INHIBIT_ANY_POLICY,
        OID_X509_EXT_NAME_CONSTRAINTS, OID_X509_EXT_POLICY_CONSTRAINTS, OID_X509_EXT_POLICY_MAPPINGS,
    },
    prelude::{X509Certificate, X509Extension},
};

use super::{constraints, error::ClientCertError};

#[derive(Clone, Copy, PartialEq)]
pub enum Position {
    Leaf,
    Issuer,
}

#[derive(Debug)]
pub struct Normalized<'a> {
    pub original: &'a Certificate,
    pub der: CertificateDer<'static>,
    /// The `tbsCertificate` of `der`.
    tbs: Vec<u8>,
}

impl<'a> Normalized<'a> {
    pub fn new(original: &'a Certificate, position: Position) -> Result<Self, ClientCertError> {
        let x509 = original.x509();
        check_parses_in_go(&x509)?;
        let mut extensions = Vec::new();
        for extension in x509.extensions() {
            extensions.extend(normalize_extension(extension, position)?);
        }
        let parts = Vec::<Any>::from_der(original.der())?;
        let [tbs, algorithm, signature]: [Any; 3] = parts.try_into().map_err(|_| ClientCertError::Malformed)?;
        let explicit = |number, inner| Any::new(TagNumber(number).context_specific(true), inner);
        // With the fingerprint as its serial number, no two originals have the same copy. Otherwise a forgery could
        // pass on the signature of the certificate that it imitates.
        let mut fields = vec![explicit(0, 2u8.to_der()?)?, Any::new(Tag::Integer, original.fingerprint().as_bytes())?];
        // The signature algorithm, issuer, validity, subject and public key.
        fields.extend(tbs.decode_as::<Vec<Any>>()?.into_iter().filter(|field| field.tag() == Tag::Sequence));
        fields.push(explicit(3, extensions.to_der()?)?);
        let der = CertificateDer::from(vec![Any::encode_from(&fields)?, algorithm, signature].to_der()?);
        // webpki would not look for unknown critical extensions in a trust anchor.
        EndEntityCert::try_from(&der)?;
        Ok(Self { original, der, tbs: fields.to_der()? })
    }
}

/// webpki accepts a negative serial number, and parses an extension only when it needs it.
fn check_parses_in_go(x509: &X509Certificate) -> Result<(), ClientCertError> {
    x509.extensions_map()?;
    x509.basic_constraints()?;
    x509.key_usage()?;
    x509.subject_alternative_name()?;
    if x509.raw_serial().first().is_none_or(|byte| byte & 0x80 != 0) { Err(ClientCertError::Malformed) } else { Ok(()) }
}

/// `None` for an extension that is left out. `constraints` checks what is left out of a path's constraints.
fn normalize_extension(extension: &X509Extension, position: Position) -> Result<Option<Vec<Any>>, ClientCertError> {
    let policies = [
        OID_X509_EXT_CERTIFICATE_POLICIES,
        OID_X509_EXT_POLICY_CONSTRAINTS,
        OID_X509_EXT_POLICY_MAPPINGS,
        OID_X509_EXT_INHIBIT_ANY_POLICY,
    ];
    let oid = &extension.oid;
    if policies.contains(oid) || (position == Position::Leaf && *oid == OID_X509_EXT_BASIC_CONSTRAINTS) {
        return Ok(None);
    }
    let value = match *oid == OID_X509_EXT_NAME_CONSTRAINTS {
        true => constraints::dns_and_ip_subtrees(extension)?.to_der()?,
        false => extension.value.to_vec(),
    };
    let mut fields = vec![Any::new(Tag::ObjectIdentifier, oid.as_bytes())?];
    if extension.critical {
        fields.push(Any::encode_from(&true)?);
    }
    fields.push(Any::new(Tag::OctetString, value)?);
    Ok(Some(fields))
}

/// Given the bytes of a copy, verifies the signature over those of its original.
#[derive(Debug)]
pub struct OverOriginals<'a> {
    pub algorithm: &'static dyn SignatureVerificationAlgorithm,
    pub copies: &'a [&'a Normalized<'a>],
}

impl SignatureVerificationAlgorithm for OverOriginals<'_> {
    fn verify_signature(&self, public_key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let original = self.copies.iter().find(|copy| copy.tbs == message).ok_or(InvalidSignature)?.original.x509();
        self.algorithm.verify_signature(public_key, original.tbs_certificate.as_ref(), signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}
