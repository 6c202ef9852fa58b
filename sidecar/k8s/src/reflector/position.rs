//! How far a cache has followed the API server, so that a list never replaces an object with an older version.

use std::collections::HashMap;

#[derive(Default)]
pub struct Position {
    /// The resource version from which a watch resumes.
    pub version: Option<String>,
    /// During a list, the version at which the watch has changed each key. Earlier versions are never compared with
    /// the list's, since a restore of etcd sets them back.
    changed: Option<HashMap<String, u64>>,
}

impl Position {
    pub fn begin_list(&mut self) {
        self.changed = Some(HashMap::new());
    }

    pub fn advance(&mut self, key: &str, version: String) {
        if let (Some(changed), Ok(number)) = (&mut self.changed, version.parse()) {
            changed.insert(key.into(), number);
        }
        self.version = Some(version);
    }

    /// Returns the keys for which the cache is newer than the list.
    pub fn end_list(&mut self, version: String) -> Vec<String> {
        let (mut newer, listed_at) = (self.changed.take().unwrap_or_default(), version.parse().unwrap_or(u64::MAX));
        newer.retain(|_, changed_at| *changed_at > listed_at);
        self.version = Some(newer.values().max().map_or(version, u64::to_string));
        newer.into_keys().collect()
    }
}
