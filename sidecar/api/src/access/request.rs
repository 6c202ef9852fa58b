//! The AccessRequest resource: one person's request for a policy's access, and what became of it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spokegate_types::access::{ApprovedRequest, BindingId};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "spokegate.io",
    version = "v1alpha1",
    kind = "AccessRequest",
    doc = "A request for temporary access. Only one that the gateway has made can be approved.",
    status = "AccessRequestStatus",
    derive = "PartialEq"
)]
#[serde(rename_all = "camelCase")]
pub struct AccessRequestSpec {
    pub policy: String,
    /// If empty, all of the policy's clusters.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<String>,
    /// Such as 1h. It runs from the approval.
    pub duration: String,
    pub reason: String,
}

/// Only the gateway writes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccessRequestStatus {
    pub state: RequestState,
    pub requester: Actor,
    #[serde(rename = "policyUID")]
    pub policy_uid: String,
    /// A digest of the policy's UID and role.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub binding: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<Actor>,
    /// Fixed at the approval.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<String>,
    /// When a pending request expires, or an approved one ends.
    pub until: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RequestState {
    Pending,
    Approved,
    Denied,
    Revoked,
    Expired,
}

/// A caller whom the gateway has authenticated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Actor {
    pub user: String,
    /// The issuer or the CA that vouched for the name.
    pub authority: String,
    pub time: Time,
}

impl AccessRequest {
    /// `None` unless it is approved. The filter enforces its end.
    pub fn approved(&self) -> Option<ApprovedRequest> {
        let status = self.status.as_ref().filter(|status| status.state == RequestState::Approved)?;
        Some(ApprovedRequest {
            policy: self.spec.policy.clone(),
            policy_uid: status.policy_uid.clone(),
            binding: status.binding.clone().map(BindingId),
            user: status.requester.user.clone(),
            clusters: status.clusters.iter().filter_map(|name| name.parse().ok()).collect(),
            until: status.until.0.as_second().try_into().ok()?,
            reason: self.spec.reason.clone(),
        })
    }
}
