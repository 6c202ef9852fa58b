//! All the xDS files of one Envoy, with no I/O: which to write next, and what Envoy's statistics say about each.

use super::{
    file::{Verdict, XdsFile},
    version::Version,
};
use crate::resources::{CERTIFICATE, CLUSTERS, TRUST};

/// In write order.
#[derive(Default)]
pub struct FileSet(pub Vec<XdsFile>);

impl FileSet {
    /// `read` gives what is on disk, for a file that is new to this set.
    pub fn set_desired(&mut self, files: Vec<(String, Option<Version>)>, read: impl Fn(&str) -> Option<Version>) {
        let mut known = std::mem::take(&mut self.0);
        for (name, desired) in files {
            let mut file = match known.iter().position(|file| file.name == name) {
                Some(index) => known.swap_remove(index),
                None => XdsFile::new(name.clone(), read(&name)),
            };
            file.set_desired(desired);
            self.0.push(file);
        }
    }

    pub fn get(&self, name: &str) -> Option<&XdsFile> {
        self.0.iter().find(|file| file.name == name)
    }

    /// What to write to `file` now, if anything.
    ///
    /// Envoy builds a listener's TLS context from the certificate and the trust together, and blames a failure on the
    /// one that it read last. So only one of them changes at a time, and the first trust has no anchor.
    pub fn next_write(&self, file: &XdsFile) -> Option<Version> {
        let version = file.unwritten()?;
        let must_wait = match (file.name.as_str(), self.get(CERTIFICATE), self.get(TRUST)) {
            (CERTIFICATE, _, Some(trust)) => trust.verdict == Verdict::Unknown,
            (TRUST, Some(certificate), _) if certificate.on_disk.is_none() && file.on_disk.is_none() => {
                return file.fallback(&[]);
            }
            (TRUST, Some(certificate), _) => certificate.verdict != Verdict::Accepted,
            _ => false,
        };
        (!must_wait).then(|| version.clone())
    }

    /// The versions on disk that Envoy has not accepted yet.
    pub fn unconfirmed(&self) -> Vec<Version> {
        self.0.iter().filter(|file| file.verdict != Verdict::Accepted).filter_map(|file| file.on_disk.clone()).collect()
    }

    /// `stats` has Envoy's `version_text` statistics, requested when `polled` were on disk.
    pub fn observe(&mut self, polled: &[Version], stats: &str) {
        for file in &mut self.0 {
            let Some(version) = file.on_disk.as_ref().filter(|version| polled.contains(version)) else { continue };
            let is_in_use = stats.contains(&*version.id);
            let stat = format!(".{}.version_text", if file.name == CLUSTERS { "cds" } else { &file.name });
            // Envoy does not read a token's file until a cluster refers to it.
            if is_in_use || stats.contains(&stat) {
                file.observe(is_in_use);
            }
        }
    }

    pub fn names(&self, matches: impl Fn(&XdsFile) -> bool) -> Vec<String> {
        self.0.iter().filter(|file| matches(file)).map(|file| file.name.clone()).collect()
    }
}
