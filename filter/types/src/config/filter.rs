//! The configuration of each role's filter.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{issuer::TrustedIssuer, mapping::Mapping, pass_through::PassThrough, service::ResolvedService};
use crate::recording::RecordingConfig;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FilterConfig {
    Hub(HubConfig),
    Agent(AgentConfig),
}

/// Settings only. Spokes and the allowlist come from the [feed](crate::feed).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct HubConfig {
    /// Also serve each cluster as `<cluster>.<domain>`.
    pub domain: Option<String>,
    pub token_audiences: Vec<String>,
    pub issuers: Vec<TrustedIssuer>,
    /// A digest of the client CAs and revocations, if there is a client CA. It is part of the cache key of each
    /// certificate, so a change also reauthenticates callers on open connections.
    pub client_trust: Option<String>,
    /// Callers need the verb `connect` on the Spoke, by the hub's RBAC.
    pub gate: bool,
    pub impersonation: bool,
    pub service_proxy: bool,
    pub audit: bool,
    /// The audit record of an exec has its command.
    pub audit_commands: bool,
    /// A write also has an audit record when it starts.
    pub audit_write_starts: bool,
    /// Envoy traces requests, and takes the cluster of a span from a header.
    pub tracing: bool,
    pub recording: RecordingConfig,
    pub cache_seconds: u64,
    /// How long a stream outlives its expired credential, from when its user last authenticated.
    pub expired_stream_grace_seconds: u64,
    pub limits: Limits,
    /// As `resource` or `resource.group`.
    pub extra_compressed_resources: BTreeSet<String>,
    /// Absent if the fleet API is off.
    pub fleet_api: Option<FleetApiConfig>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct FleetApiConfig {
    /// The JSON of `/_fleet/login`.
    pub login: String,
    /// Open requests under `/_fleet/` of one caller, per Envoy worker.
    pub requests_per_caller: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct AgentConfig {
    pub cluster: String,
    pub impersonation: bool,
    pub mapping: Mapping,
    pub pass_through: PassThrough,
    pub services: Vec<ResolvedService>,
    pub cache_seconds: u64,
    pub limits: Limits,
}

/// Each limit is per Envoy worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Limits {
    pub streams_per_cluster: u32,
    pub streams_per_caller: u32,
    /// Concurrent lookups (TokenReview, SubjectAccessReview, ...) that have no positive cache entry.
    pub pending_reviews: u32,
    /// The rate limit for such lookups.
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
