//! Reads every key of the ConfigMap into entries and problems.

use encoding_rs::UTF_8;
use k8s_openapi::api::core::v1::ConfigMap;
use spokegate_types::config::ExposedService;

use super::{entry, error::InvalidEntry, list};

/// Each exposed Service costs every agent two watches.
pub(super) const MAX_ENTRIES: usize = 1_000;

#[derive(Debug, Default, PartialEq)]
pub struct Allowlist {
    pub entries: Vec<ExposedService>,
    pub problems: Vec<EntryError>,
}

/// An entry that is skipped, and why.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("key {key:?}, entry {entry} (line {line}) is left out: {reason}")]
pub struct EntryError {
    key: String,
    /// Both counted from 1.
    pub(super) entry: usize,
    line: usize,
    reason: InvalidEntry,
}

pub fn read(config_map: &ConfigMap) -> Allowlist {
    let text = config_map.data.iter().flatten().map(|(key, text)| (key, text.as_bytes()));
    // kubectl stores a file that is not UTF-8, as PowerShell writes them, under `binaryData`.
    let binary = config_map.binary_data.iter().flatten().map(|(key, bytes)| (key, &bytes.0[..]));
    let mut allowlist = Allowlist::default();
    let mut count = 0;
    for (key, bytes) in text.chain(binary) {
        for (index, item) in list::items(&UTF_8.decode(bytes).0).enumerate() {
            let problem = |reason| EntryError { key: key.clone(), entry: index + 1, line: item.line, reason };
            count += 1;
            if count > MAX_ENTRIES {
                allowlist.problems.push(problem(InvalidEntry::OverLimit(MAX_ENTRIES)));
                return allowlist;
            }
            match item.value.clone().and_then(entry::read) {
                Ok(entry) if allowlist.entries.contains(&entry) => {}
                Ok(entry) => allowlist.entries.push(entry),
                Err(reason) => allowlist.problems.push(problem(reason)),
            }
        }
    }
    allowlist
}
