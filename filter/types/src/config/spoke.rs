//! What the hub's filter knows of one Spoke.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::pass_through::PassThrough;
use crate::{access::BindingId, recording::Mode};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct SpokeRoute {
    /// Absent until the cluster has joined.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_name: Option<String>,
    /// Absent unless both the Spoke and its agent allow some token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pass_through: Option<Box<PassThroughRoute>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub suspended: bool,
    #[serde(skip_serializing_if = "Mode::is_off")]
    pub recording: Mode,
    /// Why the cluster gets no traffic, which callers are told in a 503.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<String>,
    /// The Spoke's cluster sets, which resolvers select by.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cluster_sets: Vec<String>,
    /// Only those of its labels that some AccessPolicy or Lock selects by.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub capabilities: BTreeSet<Capability>,
    /// The roles of AccessPolicies that the agent has bound.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub bindings: BTreeSet<BindingId>,
    /// The names of the policies whose group may still have a binding that the agent made, of any UID or role. A
    /// policy of such a name that has no role must not give its group here.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub bound_policies: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outage: Option<Outage>,
    /// Part of the key of Envoy's connection pool, so that a change retires this cluster's connections alone.
    pub pool_epoch: u32,
    /// Whether its agent is asked to compress answers.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub compresses: bool,
}

/// Why this replica cannot connect to a cluster. The text is for callers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outage {
    /// Requests are refused at once.
    Offline(String),
    /// The last dial failed. Requests are still tried, and one that fails gets this cause.
    DialFailed(String),
}

impl Outage {
    pub fn cause(&self) -> &str {
        let (Self::Offline(cause) | Self::DialFailed(cause)) = self;
        cause
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PassThroughRoute {
    /// What the agent reports, narrowed by the Spoke's `spec.passThrough`.
    pub allowed: PassThrough,
    /// A digest of the cluster's ServiceAccount keys. The sidecar holds the keys, and this is part of each token's
    /// cache key, so that removing a key takes effect at once.
    pub keys_digest: String,
}

/// A restriction that an agent reports that it enforces. The hub sends no request that depends on
/// one to an agent that has not reported it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Capability {
    /// It maps the built-in names of Kubernetes distributions, and refuses all of OCM's machine groups.
    BuiltInNames,
    /// Its API server enforces the scopes of OpenShift tokens.
    TokenScopes,
    /// It has `hub.ca`, and so can join a Spoke with `agentIssuer` by a token of its cluster.
    JoinToken,
    /// It reads `access` and `requests` in the identity header, refuses a `spokegate:` group from anywhere else, and
    /// binds the roles of AccessPolicies.
    AccessGroups,
    /// It compresses an answer when the hub offers that.
    Compression,
}
