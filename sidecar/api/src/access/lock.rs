//! The Lock resource: names that the gateway refuses.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spokegate_types::access::{LockRule, Selector, Subjects};

use super::selection::{ClusterSelector, MAX_NAME_CHARS, MAX_NAMES, SelectorError};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "spokegate.io",
    version = "v1alpha1",
    kind = "Lock",
    doc = "Refuses the requests of its users and groups, and ends their open streams.",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Users","type":"string","jsonPath":".spec.users"}"#,
    printcolumn = r#"{"name":"Groups","type":"string","jsonPath":".spec.groups"}"#,
    printcolumn = r#"{"name":"Until","type":"string","jsonPath":".spec.until"}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".spec.message"}"#,
    printcolumn = r#"{"name":"Clusters","type":"string","priority":1,"jsonPath":".spec.clusterSelector"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LockSpec {
    /// Exact names, as the hub authenticates them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_NAMES), inner(length(min = 1, max = MAX_NAME_CHARS)))]
    pub users: Vec<String>,
    /// Every member of each is locked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_NAMES), inner(length(min = 1, max = MAX_NAME_CHARS)))]
    pub groups: Vec<String>,
    /// What a locked caller is told.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 1024))]
    pub message: String,
    /// Without it, the lock holds on every cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_selector: Option<ClusterSelector>,
    /// Without it, the lock holds until it is deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
}

impl Lock {
    pub fn rule(&self) -> Result<LockRule, SelectorError> {
        let LockSpec { users, groups, message, cluster_selector, until } = &self.spec;
        Ok(LockRule {
            subjects: Subjects { users: users.iter().cloned().collect(), groups: groups.iter().cloned().collect() },
            clusters: cluster_selector.as_ref().map_or(Ok(Selector::default()), ClusterSelector::compile)?,
            until: until.as_ref().map(|until| until.0.as_second().try_into().unwrap_or_default()),
            message: message.clone(),
        })
    }
}
