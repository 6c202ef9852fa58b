//! The leader's watch of AccessPolicies. It has the invalid ones too, since they get a status.

use kube::{Api, Client, api::ObjectMeta};
use spokegate_api::access::{AccessPolicy, AccessPolicyStatus, RawObject, Role, ValidPolicy};
use spokegate_k8s::{Reflector, WatchSpec};
use spokegate_types::access::PolicyRule;

#[derive(PartialEq)]
pub struct Policy {
    pub metadata: ObjectMeta,
    /// Or why the policy grants nothing.
    pub rule: Result<PolicyRule, String>,
    pub role: Option<Role>,
    pub status: AccessPolicyStatus,
}

impl Policy {
    pub fn read(object: RawObject<AccessPolicy>) -> Self {
        let (rule, role) = match ValidPolicy::read(&object) {
            Ok(ValidPolicy { policy, rule }) => (Ok(rule), policy.spec.role),
            Err(error) => (Err(error.to_string()), None),
        };
        Self {
            metadata: object.metadata,
            rule,
            role,
            status: serde_json::from_value(object.status).unwrap_or_default(),
        }
    }
}

pub fn watch(client: &Client) -> Reflector<Policy> {
    WatchSpec::all(Api::all(client.clone())).optional().reflect_with(|object| Some(Policy::read(object)))
}
