//! Digests of a public key, or of an issuer and a serial number. They are stored, so their definition must not change.
//!
//! A certificate is revoked by its key. Its fingerprint would not do, since its holder can turn an
//! ECDSA signature into a second valid one; nor would its serial, which manually operated CAs reuse.

use sha2::{Digest, Sha256};
use spokegate_pki::bundle::Certificate;
use x509_parser::{num_bigint::BigUint, x509::X509Name};

/// The digests by which this certificate can be revoked.
pub fn digests_of(certificate: &Certificate) -> [String; 2] {
    let x509 = certificate.x509();
    [key_digest(certificate), serial_digest(x509.issuer(), &x509.serial)]
}

pub fn key_digest(certificate: &Certificate) -> String {
    digest(&[b"key", certificate.key_id().as_bytes()])
}

pub fn serial_digest(issuer: &X509Name<'_>, serial: &BigUint) -> String {
    digest(&[b"serial", issuer.as_raw(), &serial.to_bytes_be()])
}

/// 128 bits, so that a long CRL still fits in a Secret.
fn digest(parts: &[&[u8]]) -> String {
    hex::encode(&Sha256::digest(parts.concat())[..16])
}
