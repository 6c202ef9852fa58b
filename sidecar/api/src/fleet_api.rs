//! The JSON of `/_fleet/login` and `/_fleet/clusters`, and the list of Spokes that the sidecar gives the fleet API.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use spokegate_types::names::ClusterName;

/// `GET /_fleet/login`. Anyone may read it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LoginOptions {
    pub issuers: Vec<LoginIssuer>,
    /// Each cluster is also served as `<cluster>.<domain>`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    /// The CAs of the gateway's serving certificate, as PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate_authority: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LoginIssuer {
    pub issuer: String,
    #[serde(rename = "clientID")]
    pub client_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub public_client_secret: Option<String>,
    pub scopes: Vec<String>,
    /// The CAs of the issuer's certificate, as PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate_authority: Option<String>,
}

/// `GET /_fleet/clusters`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterList {
    /// The hub's name of the caller.
    pub user: String,
    pub clusters: Vec<ClusterSummary>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSummary {
    pub name: ClusterName,
    pub ready: bool,
    /// Absent if the caller may not see them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes_version: Option<String>,
    /// Why it is not ready. Absent if the caller may not see that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// What the filter has decided of a caller. It writes this as the query of the request for the Spokes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SpokeView {
    /// If false, the gate must be asked about each cluster.
    pub reaches_all: bool,
    /// The caller may see labels, cluster sets and the causes of outages.
    pub details: bool,
    /// The fleet API needs the labels and the cluster sets.
    pub labels: bool,
}

/// Every Spoke, sorted by name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpokeList {
    pub view: SpokeView,
    pub spokes: Vec<ListedSpoke>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListedSpoke {
    pub summary: ClusterSummary,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sets: Vec<String>,
    /// In a word or two, why this replica would refuse a request to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<String>,
}

/// What stands for every cause of an outage, to a caller who may not see them.
pub const OFFLINE: &str = "offline";
