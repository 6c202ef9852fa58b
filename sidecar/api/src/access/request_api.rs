//! The JSON of the gateway's API under `/_fleet/access/`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

use super::{request::RequestState, selection::Subjects};

/// The body of `POST requests`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewRequest {
    pub policy: String,
    #[serde(default)]
    pub clusters: Vec<String>,
    /// By default an hour, or the policy's maximum if that is less.
    pub duration: Option<String>,
    pub reason: String,
}

/// The body of `POST requests/<name>/approve`, `deny` and `revoke`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ActionBody {
    /// Of a denial or a revocation.
    pub message: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PolicyList {
    pub policies: Vec<PolicyView>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyView {
    pub name: String,
    pub role: Option<String>,
    /// Only the first few.
    pub clusters: Vec<String>,
    pub cluster_count: usize,
    /// `None` for a standing policy.
    pub request: Option<TermsView>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TermsView {
    pub max_duration: String,
    pub approvals: u8,
    pub approvers: Subjects,
}

/// The newest first.
#[derive(Debug, Serialize, Deserialize)]
pub struct RequestList {
    pub requests: Vec<RequestView>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestView {
    pub name: String,
    pub state: RequestState,
    pub requester: String,
    /// The issuer or the CA that vouched for the requester.
    pub authority: String,
    pub policy: String,
    pub role: Option<String>,
    /// In a list, only the first few.
    pub clusters: Vec<String>,
    pub cluster_count: usize,
    pub duration: String,
    pub reason: String,
    pub approved_by: Vec<String>,
    pub required_approvals: u8,
    pub created: Time,
    pub until: Time,
    pub ended_by: Option<String>,
    pub message: String,
}
