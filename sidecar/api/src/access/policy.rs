//! The AccessPolicy resource: who gets which role on which clusters.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use spokegate_types::access::{BindingId, PolicyRule, Selector};

use super::selection::{ClusterSelector, DNS_LABEL, SelectorError, Subjects};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "spokegate.io",
    version = "v1alpha1",
    kind = "AccessPolicy",
    plural = "accesspolicies",
    doc = "Gives its subjects the group `spokegate:access:<name>` on its clusters.",
    status = "AccessPolicyStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Role","type":"string","jsonPath":".spec.role.clusterRole"}"#,
    printcolumn = r#"{"name":"Standing","type":"boolean","jsonPath":".spec.standing"}"#,
    printcolumn = r#"{"name":"Approvals","type":"integer","jsonPath":".spec.request.approvals"}"#,
    printcolumn = r#"{"name":"Selected","type":"integer","jsonPath":".status.selected"}"#,
    printcolumn = r#"{"name":"In Force","type":"integer","jsonPath":".status.inForce"}"#,
    printcolumn = r#"{"name":"Users","type":"string","priority":1,"jsonPath":".spec.subjects.users"}"#,
    printcolumn = r#"{"name":"Groups","type":"string","priority":1,"jsonPath":".spec.subjects.groups"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AccessPolicySpec {
    pub subjects: Subjects,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_selector: Option<ClusterSelector>,
    /// In place of clusterSelector.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub all_clusters: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<RequestTerms>,
    /// In place of request: the subjects always have the access.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub standing: bool,
}

/// What each agent binds the group to, if its own values allow that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Role {
    /// The name of a ClusterRole of the managed cluster.
    #[schemars(length(min = 1, max = 253))]
    pub cluster_role: String,
    /// Each gets a RoleBinding.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 63), pattern(DNS_LABEL)))]
    pub namespaces: Vec<String>,
    /// In place of namespaces.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cluster_wide: bool,
}

/// A subject has the access only while a request of theirs is approved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RequestTerms {
    /// The longest time that may be asked for, such as 4h.
    #[schemars(length(max = 28), pattern(r"^([0-9]{1,6}[dhms]){1,4}$"))]
    pub max_duration: String,
    /// How many approvers must agree. With 0, a reason is enough.
    #[schemars(range(max = 10))]
    pub approvals: u8,
    #[serde(default)]
    pub approvers: Subjects,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccessPolicyStatus {
    /// How many Spokes the policy selects.
    #[serde(default)]
    pub selected: u32,
    /// On how many of them it is in force.
    #[serde(default)]
    pub in_force: u32,
    /// The others, by cause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_in_force: Vec<NotInForce>,
    /// `InForce` is true if the policy is valid, selects a cluster, and is in force on each one.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// The selected clusters on which a policy is not in force for one cause.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NotInForce {
    /// The cause in one word, such as `NotAllowed`.
    pub reason: String,
    /// The details, for the first of the clusters.
    pub message: String,
    /// How many clusters.
    pub count: u32,
    /// The first of them by name.
    pub clusters: Vec<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PolicyError {
    #[error("it needs exactly one of {0} and {1}")]
    Choice(&'static str, &'static str),
    #[error(transparent)]
    Selector(#[from] SelectorError),
}

impl AccessPolicy {
    /// Checks again what the CRD does, since an object may be older than the CRD's rules.
    pub fn rule(&self) -> Result<PolicyRule, PolicyError> {
        let AccessPolicySpec { subjects, cluster_selector, all_clusters, role, request, standing } = &self.spec;
        let one_of = |first: bool, second: bool, names: [&'static str; 2]| {
            if first == second { Err(PolicyError::Choice(names[0], names[1])) } else { Ok(()) }
        };
        one_of(cluster_selector.is_some(), *all_clusters, ["clusterSelector", "allClusters"])?;
        one_of(request.is_some(), *standing, ["request", "standing"])?;
        if let Some(role) = role {
            one_of(!role.namespaces.is_empty(), role.cluster_wide, ["role.namespaces", "role.clusterWide"])?;
        }
        let uid = self.metadata.uid.clone().unwrap_or_default();
        Ok(PolicyRule {
            subjects: subjects.into(),
            clusters: cluster_selector.as_ref().map_or(Ok(Selector::default()), ClusterSelector::compile)?,
            binding: role.as_ref().map(|role| role.binding_id(&uid)),
            is_standing: *standing,
            uid,
        })
    }
}

impl Role {
    /// The order of the namespaces does not count.
    pub fn binding_id(&self, policy_uid: &str) -> BindingId {
        let namespaces: std::collections::BTreeSet<_> = self.namespaces.iter().collect();
        let content = serde_json::json!([policy_uid, self.cluster_role, namespaces, self.cluster_wide]);
        BindingId(hex::encode(&Sha256::digest(content.to_string())[..12]))
    }
}
