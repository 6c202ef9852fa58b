//! Reads every key of the ConfigMap into entries and problems.

use encoding_rs::UTF_8;
use k8s_openapi::api::core::v1::ConfigMap;
use spokegate_types::config::ExposedService;

use super::{entry, error::InvalidEntry, list};

/// Each port of an exposed Service costs every agent's Envoy up to six clusters.
pub(super) const MAX_ENTRIES: usize = 1_000;
/// Of the entries as JSON. They must fit into an agent's configuration, or it gets none of them.
pub(super) const MAX_BYTES: usize = 740 << 10;

#[derive(Debug, Default, PartialEq)]
pub struct Allowlist {
    pub entries: Vec<ExposedService>,
    pub problems: Vec<EntryError>,
}

/// An entry that is skipped, and why.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("key {key:?}, entry {entry} (line {line}) is left out: {reason}")]
pub struct EntryError {
    pub(super) key: String,
    /// Both counted from 1.
    pub(super) entry: usize,
    line: usize,
    reason: InvalidEntry,
}

/// A valid entry, and its place in its key.
struct Listed {
    entry: ExposedService,
    number: usize,
    line: usize,
    bytes: usize,
}

/// The result depends on the ConfigMap alone, so it is the same on every replica and after a restart.
pub fn read(config_map: &ConfigMap) -> Allowlist {
    let text = config_map.data.iter().flatten().map(|(key, text)| (key, text.as_bytes()));
    // kubectl stores a file that is not UTF-8, as PowerShell writes them, under `binaryData`.
    let binary = config_map.binary_data.iter().flatten().map(|(key, bytes)| (key, &bytes.0[..]));
    let keys: Vec<_> = text.chain(binary).map(|(key, bytes)| (key, UTF_8.decode(bytes).0)).collect();

    let mut allowlist = Allowlist::default();
    let counts = share(MAX_ENTRIES, keys.iter().map(|(_, text)| list::items(text).len()));
    let valid: Vec<_> = keys
        .iter()
        .zip(counts)
        .map(|((key, text), count)| read_key(key, text, count, &mut allowlist.problems))
        .collect();
    let sizes = share(MAX_BYTES, valid.iter().map(|entries| entries.iter().map(|listed| listed.bytes).sum()));
    for (((key, _), entries), mut room) in keys.iter().zip(valid).zip(sizes) {
        for Listed { entry, number, line, bytes } in entries {
            if bytes > room {
                let reason = InvalidEntry::TooLarge(MAX_BYTES >> 10);
                allowlist.problems.push(EntryError { key: (*key).clone(), entry: number, line, reason });
                break;
            }
            room -= bytes;
            if !allowlist.entries.contains(&entry) {
                allowlist.entries.push(entry);
            }
        }
    }
    // Only the first problems become Events, and a limit leaves out the most.
    let is_limit = |reason: &_| matches!(reason, InvalidEntry::TooMany(_) | InvalidEntry::TooLarge(_));
    allowlist.problems.sort_by_key(|problem| !is_limit(&problem.reason));
    allowlist
}

/// The valid entries among the key's first `count`.
fn read_key(key: &str, text: &str, count: usize, problems: &mut Vec<EntryError>) -> Vec<Listed> {
    let mut valid = Vec::new();
    for (number, list::Item { line, value }) in (1..).zip(list::items(text)) {
        let problem = |reason| EntryError { key: key.into(), entry: number, line, reason };
        if number > count {
            problems.push(problem(InvalidEntry::TooMany(MAX_ENTRIES)));
            break;
        }
        match value.and_then(entry::read) {
            Ok(entry) => {
                let bytes = serde_json::json!(entry).to_string().len() + ",".len();
                valid.push(Listed { entry, number, line, bytes });
            }
            Err(reason) => problems.push(problem(reason)),
        }
    }
    valid
}

/// How much of `limit` each key gets. The smallest are served first, so no key takes anything from a smaller one.
fn share(limit: usize, demands: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut shares: Vec<_> = demands.collect();
    let mut ascending: Vec<_> = shares.iter_mut().collect();
    ascending.sort();
    ascending.into_iter().fold(limit, |left, share| {
        *share = left.min(*share);
        left - *share
    });
    shares
}
