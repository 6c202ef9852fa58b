//! The filter's configuration: the sidecar writes it, and the `.wasm` reads it.

mod issuer;
mod mapping;
mod service;

use std::collections::BTreeMap;

pub use issuer::*;
pub use mapping::*;
use serde::{Deserialize, Serialize};
pub use service::*;

use crate::names::ClusterName;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FilterConfig {
    Hub(HubConfig),
    Agent(AgentConfig),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct HubConfig {
    pub spokes: BTreeMap<ClusterName, SpokeRoute>,
    /// Also serve each cluster as `<cluster>.<domain>`.
    pub domain: Option<String>,
    pub token_audiences: Vec<String>,
    pub issuers: Vec<TrustedIssuer>,
    /// A digest of the client CAs and revocations, if there is a client CA. It is part of the cache
    /// key of each certificate, so a change judges callers anew on open connections too.
    pub client_trust: Option<String>,
    /// Callers need the verb `connect` on the Spoke, by the hub's RBAC.
    pub gate: bool,
    pub impersonation: bool,
    pub service_proxy: bool,
    pub services: Vec<ExposedService>,
    pub audit: bool,
    pub cache_seconds: u64,
    pub limits: Limits,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct SpokeRoute {
    /// Absent until the cluster has joined.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_name: Option<String>,
    pub pass_through: PassThrough,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub suspended: bool,
    /// The Spoke's cluster set, which resolvers select by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_set: Option<String>,
}

/// Which tokens that the hub does not know may travel to the managed cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PassThrough {
    #[default]
    ServiceAccounts,
    All,
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct AgentConfig {
    pub cluster: String,
    pub impersonation: bool,
    pub mapping: Mapping,
    pub services: Vec<ResolvedService>,
    pub cache_seconds: u64,
    pub limits: Limits,
}

/// Each limit holds for one Envoy worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Limits {
    pub streams_per_cluster: u32,
    pub streams_per_caller: u32,
    /// Reviews under way at once for credentials that were not accepted lately.
    pub pending_reviews: u32,
    /// How many such reviews may start in a second.
    pub reviews_per_second: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            // Argo CD holds a watch for each kind on each cluster, as one caller.
            streams_per_cluster: 10_000,
            streams_per_caller: 50_000,
            // A thousand callers may arrive at once after a restart.
            pending_reviews: 1_000,
            reviews_per_second: 1_000,
        }
    }
}
