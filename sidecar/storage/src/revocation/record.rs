//! Revocations by name. Copies merge in any order to the same result, so every replica and the CLI may write one.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::{digests::key_digest, file::RevocationFile};

/// A stream can outlive its expired certificate, and a revocation must still end it.
const RETENTION_AFTER_EXPIRY: Duration = Duration::from_hours(30 * 24);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Revocations(BTreeMap<String, Revocation>);

/// What is revoked under one name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Revocation {
    /// How often the name was undone. A copy with a lower count is out of date.
    generation: u64,
    /// By key digest.
    certificates: BTreeMap<String, RevokedCertificate>,
    /// Digests with no known expiry, as those of a CRL.
    undated: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct RevokedCertificate {
    /// In Unix seconds.
    expires: i64,
    subject: String,
}

impl From<&RevocationFile> for Revocation {
    fn from(file: &RevocationFile) -> Self {
        let mut revocation = Self::undated(file.serials.clone());
        for certificate in &file.certificates {
            let (expires, subject) = (certificate.not_after().unix_timestamp(), certificate.subject());
            revocation.insert(key_digest(certificate), RevokedCertificate { expires, subject });
        }
        revocation
    }
}

impl Revocation {
    pub(super) fn undated(digests: BTreeSet<String>) -> Self {
        Self { undated: digests, ..Self::default() }
    }

    pub fn digests(&self) -> impl Iterator<Item = &String> {
        self.certificates.keys().chain(&self.undated)
    }

    pub fn is_empty(&self) -> bool {
        self.digests().next().is_none()
    }

    pub fn contains(&self, digest: &str) -> bool {
        self.certificates.contains_key(digest) || self.undated.contains(digest)
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.digests().all(|digest| self.contains(digest))
    }

    /// The subject of each certificate, and when it expires.
    pub fn certificates(&self) -> impl Iterator<Item = (&str, OffsetDateTime)> {
        let to_time = |seconds| OffsetDateTime::from_unix_timestamp(seconds).unwrap_or(OffsetDateTime::UNIX_EPOCH);
        self.certificates.values().map(move |it| (it.subject.as_str(), to_time(it.expires)))
    }

    pub fn serial_count(&self) -> usize {
        self.undated.len()
    }

    pub fn drop_expired(&mut self, now: SystemTime) {
        let limit = (OffsetDateTime::from(now) - RETENTION_AFTER_EXPIRY).unix_timestamp();
        self.certificates.retain(|_, certificate| certificate.expires >= limit);
    }

    /// Of two certificates for one key, the later expiry counts.
    fn insert(&mut self, digest: String, certificate: RevokedCertificate) {
        if self.certificates.get(&digest).is_none_or(|stored| *stored < certificate) {
            self.certificates.insert(digest, certificate);
        }
    }

    fn extend(&mut self, other: &Self) {
        other.certificates.iter().for_each(|(digest, certificate)| self.insert(digest.clone(), certificate.clone()));
        self.undated.extend(other.undated.iter().cloned());
        self.undated.retain(|digest| !self.certificates.contains_key(digest));
    }
}

impl Revocations {
    /// The active revocations.
    pub fn iter(&self) -> impl Iterator<Item = (&String, &Revocation)> {
        self.0.iter().filter(|(_, revocation)| !revocation.is_empty())
    }

    pub fn get(&self, name: &str) -> Option<&Revocation> {
        self.0.get(name).filter(|revocation| !revocation.is_empty())
    }

    pub fn digests(&self) -> impl Iterator<Item = &String> {
        self.0.values().flat_map(Revocation::digests)
    }

    /// Whether all of `revocation` is active under this name.
    pub fn covers(&self, name: &str, revocation: &Revocation) -> bool {
        revocation.is_empty() || self.get(name).is_some_and(|stored| stored.covers(revocation))
    }

    pub fn add(&mut self, name: &str, revocation: &Revocation) {
        if !revocation.is_empty() {
            self.0.entry(name.into()).or_default().extend(revocation);
        }
    }

    /// Leaves a tombstone, so that merging an older copy cannot restore the digests.
    pub fn undo(&mut self, name: &str) {
        let revocation = self.0.entry(name.into()).or_default();
        *revocation = Revocation { generation: revocation.generation.saturating_add(1), ..Revocation::default() };
    }

    pub fn was_undone(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|revocation| revocation.generation > 0)
    }

    /// Imports the digests that the merged Secret lists for keys of the ConfigMap, except under names that were undone.
    pub fn import(&mut self, digests_by_name: &BTreeMap<String, BTreeSet<String>>) {
        for (name, digests) in digests_by_name {
            if !self.was_undone(name) {
                self.add(name, &Revocation::undated(digests.clone()));
            }
        }
    }

    /// Merges another copy of the same state.
    pub fn merge(&mut self, other: &Self) {
        for (name, theirs) in &other.0 {
            let ours = self.0.entry(name.clone()).or_default();
            match theirs.generation.cmp(&ours.generation) {
                Ordering::Greater => ours.clone_from(theirs),
                Ordering::Equal => ours.extend(theirs),
                Ordering::Less => {}
            }
        }
    }

    pub fn drop_expired(&mut self, now: SystemTime) {
        self.0.values_mut().for_each(|revocation| revocation.drop_expired(now));
        self.0.retain(|_, revocation| *revocation != Revocation::default());
    }
}
