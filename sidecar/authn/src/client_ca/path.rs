//! Has webpki build and validate the paths from a client certificate to the client CAs.

use std::{
    cell::{Cell, RefCell},
    cmp::Reverse,
    collections::BTreeSet,
    iter::once,
    time::{Duration, SystemTime},
};

use rustls::{
    crypto::aws_lc_rs::default_provider,
    pki_types::{SignatureVerificationAlgorithm, UnixTime},
};
use spokegate_pki::bundle::{Bundle, Certificate};
use time::OffsetDateTime;
use webpki::{EndEntityCert, ExtendedKeyUsageValidator, KeyPurposeIdIter, VerifiedPath, anchor_from_trusted_cert};
use x509_parser::{
    prelude::{ParsedExtension, X509Certificate},
    public_key::PublicKey,
};

use super::{
    error::ClientCertError,
    normalize::{Normalized, OverOriginals, Position},
};

/// Anyone can present a chain, and webpki's own budget of 200,000 steps would take most of a second.
const MAX_STEPS: u32 = 50;

/// The result of `accept` for the first path that it accepts. It gets each signed path, from the leaf to an anchor.
///
/// `accept` must check the dates. An expired leaf gets its paths too, so that a refusal can say who signed it.
pub fn find<T>(
    leaf: &Certificate,
    presented: &[Certificate],
    anchors: &Bundle,
    now: SystemTime,
    accept: impl Fn(&[&Certificate]) -> Result<T, ClientCertError>,
) -> Result<T, ClientCertError> {
    let leaf_copy = Normalized::new(leaf, Position::Leaf)?;
    // As in Go, a certificate that is itself an anchor needs no issuer.
    let outcome = RefCell::new(anchors.contains(leaf).then(|| accept(&[leaf])));
    if let Some(accepted) = outcome.borrow_mut().take_if(|outcome| outcome.is_ok()) {
        return accepted;
    }
    let candidates = candidate_anchors(leaf, presented, anchors);
    let mut hint = presented.iter().chain(candidates.clone()).any(has_weak_key).then_some(ClientCertError::WeakCaKey);
    let mut normalize = |issuer| Normalized::new(issuer, Position::Issuer).map_err(|error| hint = Some(error)).ok();
    let presented: Vec<_> = presented.iter().filter_map(&mut normalize).collect();
    let anchors: Vec<_> = candidates.into_iter().filter_map(&mut normalize).collect();
    let trust_anchors: Vec<_> = anchors.iter().map(|it| anchor_from_trusted_cert(&it.der)).collect::<Result<_, _>>()?;
    // An anchor under a revoked root may be cross-signed by another root, so it is an intermediate too.
    let issuers = || presented.iter().chain(anchors.iter().filter(|anchor| !is_self_issued(anchor.original)));
    let intermediates: Vec<_> = issuers().map(|issuer| issuer.der.clone()).collect();
    let copies: Vec<_> = once(&leaf_copy).chain(issuers()).collect();

    let originals = |path: &VerifiedPath<'_>| {
        let anchor = trust_anchors.iter().position(|anchor| std::ptr::eq(anchor, path.anchor()))?;
        let between = path.intermediate_certificates().map(|found| issuers().find(|it| it.der == found.der()));
        let path = once(Some(&leaf_copy)).chain(between).chain([anchors.get(anchor)]);
        path.map(|copy| Some(copy?.original)).collect::<Option<Vec<_>>>()
    };
    let verify_path = |path: &VerifiedPath<'_>| {
        let result = accept(&originals(path).ok_or(webpki::Error::UnknownIssuer)?);
        let is_accepted = result.is_ok();
        if is_accepted || outcome.borrow().is_none() {
            outcome.replace(Some(result));
        }
        if is_accepted { Ok(()) } else { Err(webpki::Error::UnknownIssuer) }
    };
    let supported = default_provider().signature_verification_algorithms.all;
    let algorithms: Vec<_> = supported.iter().map(|&algorithm| OverOriginals { algorithm, copies: &copies }).collect();
    let algorithms: Vec<_> = algorithms.iter().map(|it| it as &dyn SignatureVerificationAlgorithm).collect();
    let at = OffsetDateTime::from(now).min(leaf.not_after()).max(leaf.not_before()).unix_timestamp();
    let at = UnixTime::since_unix_epoch(Duration::from_secs(at.try_into().unwrap_or_default()));
    let error = EndEntityCert::try_from(&leaf_copy.der)?
        .verify_for_usage(&algorithms, &trust_anchors, &intermediates, at, Steps::default(), None, Some(&verify_path))
        .err()
        .map(ClientCertError::from);
    let error = error.filter(|error| *error != ClientCertError::Untrusted).or(hint);
    outcome.into_inner().unwrap_or(Err(error.unwrap_or(ClientCertError::Untrusted)))
}

/// The anchors that a path could reach by name. webpki checks at most 100 signatures, and a fleet may have more CAs
/// named `kubernetes`, so those with a wanted key identifier come first. Then come those that last longest.
fn candidate_anchors<'a>(leaf: &Certificate, presented: &[Certificate], anchors: &'a Bundle) -> Vec<&'a Certificate> {
    let mut children: Vec<_> = once(leaf).chain(presented).map(Certificate::x509).collect();
    let mut others: Vec<_> = anchors.iter().map(|anchor| (anchor, anchor.x509())).collect();
    let mut found = Vec::new();
    while !children.is_empty() {
        let names: BTreeSet<_> = children.iter().map(|child| child.issuer().as_raw()).collect();
        let key_ids: BTreeSet<_> = children.iter().filter_map(authority_key_id).collect();
        let mut parents: Vec<_> = others.extract_if(.., |(_, x509)| names.contains(x509.subject().as_raw())).collect();
        parents.sort_by_cached_key(|(_, x509)| {
            Reverse((
                subject_key_id(x509).is_some_and(|id| key_ids.contains(id)),
                x509.validity().not_after.timestamp(),
            ))
        });
        found.extend(parents.iter().map(|(anchor, _)| *anchor));
        children = parents.into_iter().map(|(_, x509)| x509).collect();
    }
    found
}

fn authority_key_id<'a>(x509: &X509Certificate<'a>) -> Option<&'a [u8]> {
    x509.extensions().iter().find_map(|extension| match extension.parsed_extension() {
        ParsedExtension::AuthorityKeyIdentifier(authority) => Some(authority.key_identifier.as_ref()?.0),
        _ => None,
    })
}

fn subject_key_id<'a>(x509: &X509Certificate<'a>) -> Option<&'a [u8]> {
    x509.extensions().iter().find_map(|extension| match extension.parsed_extension() {
        ParsedExtension::SubjectKeyIdentifier(id) => Some(id.0),
        _ => None,
    })
}

fn is_self_issued(certificate: &Certificate) -> bool {
    let x509 = certificate.x509();
    x509.subject().as_raw() == x509.issuer().as_raw()
}

/// For the message only: webpki reports a signature of such a key as a wrong one.
fn has_weak_key(certificate: &Certificate) -> bool {
    match certificate.x509().public_key().parsed() {
        Ok(PublicKey::RSA(key)) => key.key_size() < 2048,
        Ok(PublicKey::EC(point)) => point.key_size() < 256,
        _ => false,
    }
}

/// Counts the steps of the search, since webpki calls this at each. It accepts any extended key usage: the verifier
/// checks those, because the anchor's counts too.
#[derive(Default)]
struct Steps(Cell<u32>);

impl ExtendedKeyUsageValidator for Steps {
    fn validate(&self, _: KeyPurposeIdIter<'_, '_>) -> Result<(), webpki::Error> {
        self.0.update(|steps| steps + 1);
        if self.0.get() > MAX_STEPS { Err(webpki::Error::MaximumPathBuildCallsExceeded) } else { Ok(()) }
    }
}
