//! Reads every key of the ConfigMap into entries and problems.

use std::fmt;

use encoding_rs::UTF_8;
use k8s_openapi::api::core::v1::ConfigMap;
use spokegate_types::config::ExposedService;

use super::{entry, list};

/// Each exposed Service costs every agent two watches.
pub(super) const MOST_ENTRIES: usize = 1_000;

#[derive(Debug, Default, PartialEq)]
pub struct Allowlist {
    pub entries: Vec<ExposedService>,
    pub problems: Vec<EntryError>,
}

/// Something that is left out, and why.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryError {
    key: String,
    /// Both counted from 1.
    pub(super) entry: usize,
    line: usize,
    pub(super) reason: String,
}

impl fmt::Display for EntryError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "key {:?}, entry {} (line {}) is left out: {}", self.key, self.entry, self.line, self.reason)
    }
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
            if count > MOST_ENTRIES {
                allowlist.problems.push(problem(format!("so are all after it, as {MOST_ENTRIES} is the most")));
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
