//! Which roles of AccessPolicies an agent has bound. The hub stores its report in the enrolment.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use spokegate_types::{access::BindingId, names::is_subdomain};

/// With a message for each policy, a report must still fit in a Secret.
const MAX_MESSAGE_CHARS: usize = 160;
/// A cluster must not fill the hub's etcd with names.
const MAX_LEFTOVERS: usize = 128;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RoleReport {
    /// By the policy's name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub policies: BTreeMap<String, RoleStatus>,
    /// The policies that may still have a binding of an earlier role or UID.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub leftovers: BTreeSet<String>,
    /// More policies select the cluster than the hub sends to one agent.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_truncated: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RoleStatus {
    pub id: BindingId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<RoleProblem>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RoleProblem {
    pub reason: RoleReason,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RoleReason {
    /// Bound in some of its namespaces.
    PartlyBound,
    NotAllowed,
    NoNamespace,
    /// The binding's name is taken.
    Conflict,
    /// Also stands for a reason that only a later release knows.
    #[serde(other)]
    Failed,
}

impl RoleProblem {
    /// The message ends up in a status, and so on terminals.
    pub fn new(reason: RoleReason, message: &str) -> Self {
        let printable = message.chars().map(|it| if it.is_ascii_graphic() { it } else { ' ' });
        Self { reason, message: printable.take(MAX_MESSAGE_CHARS).collect() }
    }
}

impl RoleStatus {
    pub fn is_bound(&self) -> bool {
        self.problem.as_ref().is_none_or(|problem| problem.reason == RoleReason::PartlyBound)
    }
}

impl RoleReport {
    pub fn bindings(&self) -> BTreeSet<BindingId> {
        self.policies.values().filter(|status| status.is_bound()).map(|status| status.id.clone()).collect()
    }

    /// The policies whose group may have a binding of any role.
    pub fn bound_policies(&self) -> BTreeSet<String> {
        self.policies.keys().chain(&self.leftovers).cloned().collect()
    }

    /// Forgets each role that is no longer wanted. The agent may replace its bindings unobserved, so if a policy gets
    /// that role back, it needs a new report.
    pub fn retire(&mut self, is_wanted: impl Fn(&str, &BindingId) -> bool) {
        let retired = self.policies.extract_if(.., |name, status| !is_wanted(name, &status.id));
        self.leftovers.extend(retired.map(|(name, _)| name));
    }

    /// Drops what was not asked for, and bounds the rest. The hub applies it again to what it receives.
    pub fn sanitized(mut self, is_wanted: impl Fn(&str, &BindingId) -> bool) -> Self {
        self.policies.retain(|name, status| is_wanted(name, &status.id));
        for problem in self.policies.values_mut().filter_map(|status| status.problem.as_mut()) {
            *problem = RoleProblem::new(problem.reason, &problem.message);
        }
        let leftovers = self.leftovers.into_iter().filter(|name| is_subdomain(name)).take(MAX_LEFTOVERS).collect();
        Self { policies: self.policies, leftovers, is_truncated: false }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::btree_set, prelude::*};
    use serde_json::json;
    use spokegate_api::fixtures::seeded;

    use super::*;

    #[test]
    fn only_a_wanted_role_with_no_problem_or_a_partial_one_counts_as_bound() {
        let with = |id, reason| json!({"id": id, "problem": {"reason": reason, "message": ""}});
        let policies = json!({"a": {"id": "1"}, "b": with("2", "PartlyBound"), "c": with("3", "OfALaterRelease")});
        let mut report: RoleReport = serde_json::from_value(json!({"policies": policies})).unwrap();
        assert_eq!(json!(report.bindings()), json!(["1", "2"]));
        report.retire(|name, _| name != "a");
        assert_eq!(json!((report.bindings(), report.bound_policies())), json!([["2"], ["a", "b", "c"]]));
    }

    proptest! {
        #![proptest_config(seeded(50))]

        #[test]
        fn a_report_is_bounded_and_printable(message in ".{0,300}", leftovers in btree_set("[a-z\n]{1,4}", 0..300)) {
            let problem = Some(RoleProblem { reason: RoleReason::Failed, message });
            let policies = ["asked", "other"].map(|name| (name.into(), RoleStatus { id: BindingId("1".into()), problem: problem.clone() }));
            let valid = leftovers.iter().filter(|name| !name.contains('\n')).count();
            let report = RoleReport { policies: policies.into(), leftovers, is_truncated: true }.sanitized(|name, _| name == "asked");
            let message = &report.policies["asked"].problem.as_ref().unwrap().message;
            prop_assert!(message.len() <= MAX_MESSAGE_CHARS && !message.contains(char::is_control));
            prop_assert_eq!((report.policies.len(), report.leftovers.len()), (1, valid.min(MAX_LEFTOVERS)));
        }
    }
}
