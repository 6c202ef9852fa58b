//! The AccessRequest resource: one person's request for a policy's access, and what became of it.

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp,
};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use spokegate_types::access::{ApprovedRequest, BindingId};

/// Of a reason, and of the message of a denial or a revocation. The reason is in each audit record.
pub const MAX_TEXT_CHARS: usize = 500;
/// In `spec.clusters`.
pub const MAX_NAMED_CLUSTERS: usize = 100;
/// In `status.clusters`, which etcd must be able to store.
pub const MAX_REQUEST_CLUSTERS: usize = 10_000;

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "spokegate.io",
    version = "v1alpha1",
    kind = "AccessRequest",
    doc = "A request for temporary access. Only one that the gateway has made can be approved.",
    status = "AccessRequestStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.state"}"#,
    printcolumn = r#"{"name":"Requester","type":"string","jsonPath":".status.requester.user"}"#,
    printcolumn = r#"{"name":"Policy","type":"string","jsonPath":".spec.policy"}"#,
    printcolumn = r#"{"name":"Duration","type":"string","jsonPath":".spec.duration"}"#,
    printcolumn = r#"{"name":"Until","type":"string","jsonPath":".status.until"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct AccessRequestSpec {
    /// The name of an AccessPolicy.
    #[schemars(length(min = 1, max = 253), pattern(r"^[a-z0-9.-]+$"))]
    pub policy: String,
    /// If empty, all that the policy selects when the request is made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_NAMED_CLUSTERS), inner(length(max = 63)))]
    pub clusters: Vec<String>,
    /// Such as 1h. It runs from the approval.
    #[schemars(length(max = 32), pattern(r"^([0-9]+[dhms])+$"))]
    pub duration: String,
    /// Why the requester needs the access.
    #[schemars(length(min = 1, max = MAX_TEXT_CHARS))]
    pub reason: String,
}

/// Only the gateway writes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccessRequestStatus {
    /// Denied, Revoked and Expired are final.
    pub state: RequestState,
    /// Of the UID, generation and spec that this status was written for. On any other object it means nothing.
    pub object_digest: String,
    pub requester: Actor,
    /// The request ends if its policy has another.
    #[serde(rename = "policyUID")]
    pub policy_uid: String,
    /// The policy's role is known to have stayed the same up to this generation.
    pub policy_generation: i64,
    /// A digest of the policy's UID and role.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub binding: Option<String>,
    /// That role, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    /// The most that the policy has asked for since the request was made.
    #[serde(default)]
    pub required_approvals: u8,
    /// At most one for each approver.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<Actor>,
    /// Those that were asked for. The approval drops any that the policy no longer selects, and none is ever added.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_REQUEST_CLUSTERS), inner(length(max = 63)))]
    pub clusters: Vec<String>,
    /// When a pending request expires, an approved one ends, or any other has ended.
    pub until: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_by: Option<Actor>,
    /// Why it has ended.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = MAX_TEXT_CHARS))]
    pub message: String,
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
    /// The name on the hub.
    pub user: String,
    /// Empty if the credential has none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub uid: String,
    /// The issuer or the CA that vouched for the name.
    pub authority: String,
    /// Of an approver, the groups that the policy lists as approvers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    /// When the gateway recorded the act.
    pub time: Time,
}

impl Default for Actor {
    fn default() -> Self {
        let time = Time(Timestamp::UNIX_EPOCH);
        Self { user: String::new(), uid: String::new(), authority: String::new(), groups: Vec::new(), time }
    }
}

impl Default for AccessRequestStatus {
    fn default() -> Self {
        Self {
            state: RequestState::Pending,
            object_digest: String::new(),
            requester: Actor::default(),
            policy_uid: String::new(),
            policy_generation: 0,
            binding: None,
            role: None,
            required_approvals: 0,
            approvals: Vec::new(),
            clusters: Vec::new(),
            until: Time(Timestamp::UNIX_EPOCH),
            ended_by: None,
            message: String::new(),
        }
    }
}

impl RequestState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Approved)
    }
}

impl AccessRequest {
    /// For `status.objectDigest`. It is no signature: RBAC on the status subresource keeps others from writing it.
    pub fn digest(&self) -> String {
        let AccessRequestSpec { policy, clusters, duration, reason } = &self.spec;
        let content = json!([1, self.metadata.uid, self.metadata.generation, policy, clusters, duration, reason]);
        hex::encode(&Sha256::digest(content.to_string())[..16])
    }

    /// `None` for an object that the gateway did not make, that was changed since, or that is being deleted.
    pub fn own_status(&self) -> Option<&AccessRequestStatus> {
        let is_own = |status: &&AccessRequestStatus| status.object_digest == self.digest();
        self.status.as_ref().filter(is_own).filter(|_| self.metadata.deletion_timestamp.is_none())
    }

    /// `None` unless it is approved. The filter enforces its end.
    pub fn approved(&self) -> Option<ApprovedRequest> {
        let status = self.own_status().filter(|status| status.state == RequestState::Approved)?;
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

/// The definition that the hub chart installs.
pub fn request_definition() -> serde_json::Result<CustomResourceDefinition> {
    let mut definition = serde_json::to_value(AccessRequest::crd())?;
    let fields = &mut definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
    fields["spec"]["x-kubernetes-validations"] =
        json!([{"rule": "self == oldSelf", "message": "the spec cannot change; make a new request"}]);
    fields["status"]["x-kubernetes-validations"] = json!([{
        "rule": "self.state == oldSelf.state || oldSelf.state == 'Pending' || \
                 oldSelf.state == 'Approved' && self.state != 'Pending'",
        "message": "a request cannot return to an earlier state",
    }]);
    serde_json::from_value(definition)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("request-v1.json");

    #[test]
    fn chart_crd_matches_the_generated_one() {
        crate::chart_crd::assert_matches("accessrequests", "access/request.rs", request_definition());
    }

    #[test]
    fn a_status_counts_only_on_the_object_that_it_was_written_for() {
        let sample: AccessRequest = serde_json::from_str(SAMPLE).unwrap();
        assert_eq!(sample.approved().unwrap().user, "alice");
        let changes: [fn(&mut AccessRequest); 7] = [
            |it| it.metadata.uid = Some("another".into()),
            |it| it.metadata.generation = Some(3),
            |it| it.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH)),
            |it| it.spec.policy.push('x'),
            |it| it.spec.clusters.clear(),
            |it| it.spec.duration = "2h".into(),
            |it| it.spec.reason.push('x'),
        ];
        for (number, change) in changes.iter().enumerate() {
            let mut changed = sample.clone();
            change(&mut changed);
            assert_eq!(changed.approved(), None, "change {number}");
        }
    }
}
