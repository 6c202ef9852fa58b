//! The Lock resource: names that the gateway refuses.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::selection::ClusterSelector;

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "spokegate.io",
    version = "v1alpha1",
    kind = "Lock",
    doc = "Refuses the requests of its users and groups, and ends their open streams.",
    derive = "PartialEq"
)]
#[serde(rename_all = "camelCase")]
pub struct LockSpec {
    /// Exact names, as the hub authenticates them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub users: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    /// What a locked caller is told.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Without it, the lock holds on every cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_selector: Option<ClusterSelector>,
    /// Without it, the lock holds until it is deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
}
