//! Revoked certificates, from a ConfigMap in which every key holds certificates or CRLs.
//!
//! A certificate is revoked by its key. Its fingerprint would not do, since its holder can turn an
//! ECDSA signature into a second valid one; nor would its serial, which hand-run CAs repeat.

use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest, Sha256};
use spokegate_pki::bundle::{Block, BundleError, Certificate, Fault, Problem, blocks};
use x509_parser::{num_bigint::BigUint, prelude::*};

use crate::cluster::{Data, Report};

pub const CONFIG_MAP: &str = "spokegate-revoked-certificates";

/// The marks of each key of the ConfigMap.
pub type Revoked = BTreeMap<String, BTreeSet<String>>;

/// The marks by which this certificate can be revoked.
pub fn marks(certificate: &Certificate) -> [String; 2] {
    let x509 = certificate.x509();
    [key_mark(certificate), serial_mark(x509.issuer(), &x509.serial)]
}

fn key_mark(certificate: &Certificate) -> String {
    mark(&[b"key", certificate.key_id().as_bytes()])
}

fn serial_mark(issuer: &X509Name<'_>, serial: &BigUint) -> String {
    mark(&[b"serial", issuer.as_raw(), &serial.to_bytes_be()])
}

/// 128 bits, so that a long CRL still fits in the merged Secret.
fn mark(parts: &[&[u8]]) -> String {
    hex::encode(&Sha256::digest(parts.concat())[..16])
}

/// A bad entry revokes what it did before, and whatever can still be read in it.
pub fn gather(entries: &Data, last_good: &Revoked, reports: &mut Vec<Report>) -> Revoked {
    let mut revoked = Revoked::new();
    for (key, text) in entries {
        let (mut marks, error) = read(text);
        if let Some(error) = error {
            marks.extend(last_good.get(key).into_iter().flatten().cloned());
            let message = format!(
                "ConfigMap {CONFIG_MAP}, key {key}: {error}. The certificate that it should name may not be revoked."
            );
            reports.push(Report::warning("RevocationInvalid", message).about("ConfigMap", CONFIG_MAP));
        }
        revoked.insert(key.clone(), marks);
    }
    revoked
}

fn read(text: &[u8]) -> (BTreeSet<String>, Option<BundleError>) {
    let blocks = match blocks(text) {
        Ok(blocks) => blocks,
        Err(error) => return (BTreeSet::new(), Some(error)),
    };
    // A caller's file often goes on with its chain. Revoking that too would shut out everyone under it.
    let has_leaf = blocks.iter().any(|block| block.certificate().is_ok_and(|certificate| !certificate.is_ca()));
    let (mut marks, mut first_error) = (BTreeSet::new(), None);
    for block in &blocks {
        match marks_in(block, has_leaf) {
            Ok(found) => marks.extend(found),
            Err(problem) => first_error = first_error.or(Some(problem.into())),
        }
    }
    (marks, first_error)
}

fn marks_in(block: &Block, spare_cas: bool) -> Result<Vec<String>, Problem> {
    if block.label == "X509 CRL" {
        // Whoever writes the ConfigMap may revoke anything, so the CRL's signature and dates add nothing.
        let der = block.der()?;
        let (_, list) = CertificateRevocationList::from_der(&der).map_err(|_| block.problem(Fault::Damaged))?;
        return Ok(list.iter_revoked_certificates().map(|entry| serial_mark(list.issuer(), entry.serial())).collect());
    }
    let certificate = block.certificate()?;
    Ok(if spare_cas && certificate.is_ca() { vec![] } else { vec![key_mark(&certificate)] })
}
