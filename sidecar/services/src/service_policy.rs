//! The exposed Services, and the policy that the hub sends to each agent.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use spokegate_types::config::ExposedService;

/// The set that holds every Spoke.
pub const GLOBAL_SET: &str = "global";

/// Every active entry: those of the allowlist, then those of resolvers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExposedServices {
    pub services: Vec<ExposedService>,
}

impl ExposedServices {
    /// The entries of a Spoke in these cluster sets.
    pub fn for_cluster_sets(&self, sets: &[String]) -> impl Iterator<Item = &ExposedService> {
        self.services.iter().filter(move |entry| {
            entry.cluster_set.as_deref().is_none_or(|set| set == GLOBAL_SET || sets.iter().any(|own| own == set))
        })
    }
}

/// Stands for the entries of each cluster set, so that no Spoke needs a copy of them to detect a change.
#[derive(Debug, Default)]
pub struct PolicyDigests {
    common: PolicyDigest,
    by_cluster_set: BTreeMap<String, PolicyDigest>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PolicyDigest {
    pub hash: u64,
    /// Of the entries as JSON.
    pub bytes: usize,
}

impl PolicyDigests {
    pub fn new(exposed: &ExposedServices) -> Self {
        let mut digests = Self::default();
        for entry in &exposed.services {
            let digest = match entry.cluster_set.as_ref().filter(|set| *set != GLOBAL_SET) {
                Some(set) => digests.by_cluster_set.entry(set.clone()).or_default(),
                None => &mut digests.common,
            };
            let json = format!("{},", serde_json::json!(entry));
            let hash = Sha256::new().chain_update(digest.hash.to_be_bytes()).chain_update(&json).finalize();
            digest.hash = hash.first_chunk().copied().map_or(0, u64::from_be_bytes);
            digest.bytes += json.len();
        }
        digests
    }

    /// `sets` has each name once.
    pub fn get(&self, sets: &[String]) -> PolicyDigest {
        let add = |sum: PolicyDigest, own: &PolicyDigest| PolicyDigest {
            hash: sum.hash ^ own.hash,
            bytes: sum.bytes + own.bytes,
        };
        sets.iter().filter_map(|set| self.by_cluster_set.get(set)).fold(self.common, add)
    }
}

/// Sent on the control channel, and kept by the agent across restarts. Its fields only grant, so an agent may
/// ignore one that it does not know. A restriction goes inside an entry, where it may not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ServicePolicy {
    /// Left as JSON, so that an entry from a newer hub does not invalidate the others.
    pub services: Vec<Value>,
    pub api_server_hosts: Vec<String>,
    pub service_hosts: BTreeMap<String, ServiceName>,
    pub extra_identifiers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ServiceName {
    pub namespace: String,
    pub service: String,
}

impl ServiceName {
    /// The Service in front of every cluster's API server.
    pub fn api_server() -> Self {
        Self { namespace: "default".into(), service: "kubernetes".into() }
    }
}

impl From<&ExposedService> for ServiceName {
    fn from(entry: &ExposedService) -> Self {
        Self { namespace: entry.namespace.clone(), service: entry.service.clone() }
    }
}

impl fmt::Display for ServiceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.service)
    }
}
