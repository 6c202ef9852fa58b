//! The roles of the AccessPolicies that select one cluster, as the hub sends them to its agent.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use spokegate_api::{access::Role, json_size};
use spokegate_storage::role_report::RoleReport;
use spokegate_types::access::BindingId;

/// Both limits keep the agent's report within [`MAX_REPORT_BYTES`], and leave room for the allowlist in an update.
pub const MAX_ROLES: usize = 1_000;
const MAX_ROLE_BYTES: usize = 256 * 1024;
/// What a report may add to an agent's status. It is about 50 bytes for each policy that is bound.
pub const MAX_REPORT_BYTES: usize = 704 * 1024;

/// It names no subject: the agent derives the group from the policy's name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyRole {
    pub id: BindingId,
    pub role: Role,
}

/// By the policy's name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Roles(pub BTreeMap<String, PolicyRole>);

impl Roles {
    /// As many of `all` as the limits allow, in their order.
    pub fn bounded<'a>(all: impl IntoIterator<Item = (&'a String, &'a PolicyRole)>) -> Self {
        let mut bytes = 0;
        let fitting = all.into_iter().take(MAX_ROLES).take_while(|entry| {
            bytes += json_size(entry);
            bytes <= MAX_ROLE_BYTES
        });
        Self(fitting.map(|(name, role)| (name.clone(), role.clone())).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, policy: &str, id: &BindingId) -> bool {
        self.0.get(policy).is_some_and(|role| role.id == *id)
    }

    /// An id is a digest of its role already.
    pub fn digest(&self) -> String {
        let mut digest = Sha256::new();
        self.0.iter().for_each(|(name, role)| digest.update(format!("{name} {}\n", role.id.0)));
        hex::encode(&digest.finalize()[..16])
    }

    /// Whether `report` is about exactly these roles.
    pub fn are_reported_in(&self, report: &RoleReport) -> bool {
        let reported = report.policies.iter().map(|(name, status)| (name, &status.id));
        report.leftovers.is_empty() && reported.eq(self.0.iter().map(|(name, role)| (name, &role.id)))
    }
}

/// The roles that an agent holds, and what has become of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldRoles {
    /// Computed by the agent, and not part of the update's digest, which an agent that ignores roles would echo too.
    pub digest: String,
    /// Absent while the agent is still at work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub report: Option<RoleReport>,
}

#[cfg(test)]
mod tests {
    use spokegate_storage::role_report::{RoleProblem, RoleReason, RoleStatus};

    use super::*;

    #[test]
    fn the_report_on_as_many_roles_as_are_sent_is_within_its_limit() {
        for (name_length, is_limited_by_count) in [(4, true), (160, true), (253, false)] {
            let role = Role { cluster_role: "v".into(), namespaces: Vec::new(), cluster_wide: true };
            let role = PolicyRole { id: role.binding_id("uid"), role };
            let all: BTreeMap<_, _> =
                (0..1_200).map(|number| (format!("{number:0name_length$}"), role.clone())).collect();
            let roles = Roles::bounded(&all);
            assert_eq!(roles.0.len() == MAX_ROLES, is_limited_by_count);
            let problem = Some(RoleProblem::new(RoleReason::PartlyBound, &"\"".repeat(500)));
            let status = RoleStatus { id: role.id, problem };
            let policies = all.keys().map(|name| (name.clone(), status.clone())).collect();
            let leftovers = (0..500).map(|number| format!("{number:0253}")).collect();
            let report = RoleReport { policies, leftovers, is_truncated: false };
            assert!(json_size(&report.sanitized(|name, id| roles.contains(name, id))) < MAX_REPORT_BYTES);
        }
    }
}
