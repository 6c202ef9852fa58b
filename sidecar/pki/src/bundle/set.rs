//! A set of CA certificates, and how one is read.

use std::collections::{BTreeMap, BTreeSet};

use time::OffsetDateTime;

use super::{
    certificate::Certificate,
    error::{BlockError, BlockErrorKind, BundleError},
    pem::blocks,
};

/// Certificates without duplicates, in the order of their digests.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bundle(BTreeSet<Certificate>);

/// The usable CAs of an input (at least one), and the skipped blocks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParsedBundle {
    pub bundle: Bundle,
    pub skipped: Vec<BlockError>,
}

impl Bundle {
    /// Keys, leaves and expired CAs are skipped. A malformed block fails the whole input, because it may
    /// have been a CA that is in use.
    pub fn read(input: impl AsRef<[u8]>, now: OffsetDateTime) -> Result<ParsedBundle, BundleError> {
        Self::read_if(input.as_ref(), now, Certificate::is_ca)
    }

    /// What verifies one server: the CAs, or if there is none, the leaves of which it must present one.
    pub fn read_for_server(input: impl AsRef<[u8]>, now: OffsetDateTime) -> Result<ParsedBundle, BundleError> {
        Self::read(&input, now).or_else(|_| Self::read_if(input.as_ref(), now, |_| true))
    }

    fn read_if(
        input: &[u8],
        now: OffsetDateTime,
        is_wanted: fn(&Certificate) -> bool,
    ) -> Result<ParsedBundle, BundleError> {
        let (mut bundle, mut skipped) = (Self::default(), Vec::new());
        for block in blocks(input)? {
            if !block.is_certificate() {
                skipped.push(block.unexpected());
                continue;
            }
            let certificate = block.certificate()?;
            if !certificate.is_well_formed() {
                return Err(block.error(BlockErrorKind::Malformed).into());
            }
            let (subject, at) = (certificate.subject(), certificate.not_after());
            if !is_wanted(&certificate) {
                skipped.push(block.error(BlockErrorKind::Leaf { subject }));
            } else if at < now {
                skipped.push(block.error(BlockErrorKind::Expired { subject, at }));
            } else {
                bundle.0.insert(certificate);
            }
        }
        if bundle.is_empty() { Err(BundleError::NothingUsable(skipped)) } else { Ok(ParsedBundle { bundle, skipped }) }
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.extend(other.iter().cloned());
    }

    pub fn retain(&mut self, keep: impl FnMut(&Certificate) -> bool) {
        self.0.retain(keep);
    }

    pub fn contains(&self, certificate: &Certificate) -> bool {
        self.0.contains(certificate)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Certificate> {
        self.0.iter()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The earliest `notAfter`.
    pub fn first_expiry(&self) -> Option<OffsetDateTime> {
        self.iter().map(Certificate::not_after).min()
    }

    pub fn to_pem(&self) -> String {
        self.iter().map(Certificate::to_pem).collect()
    }
}

impl FromIterator<Certificate> for Bundle {
    fn from_iter<I: IntoIterator<Item = Certificate>>(certificates: I) -> Self {
        Self(certificates.into_iter().collect())
    }
}

/// The last valid certificates of each source, by its name.
pub type BundlesBySource = BTreeMap<String, Bundle>;

pub fn union(bundles: &BundlesBySource) -> Bundle {
    bundles.values().flat_map(Bundle::iter).cloned().collect()
}
