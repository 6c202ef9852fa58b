//! Whether one AccessPolicy is in force on one cluster.

use kube::ResourceExt;
use spokegate_api::spoke::READY;
use spokegate_storage::role_report::RoleReason;
use spokegate_types::{access::PolicyRule, config::Capability};

use crate::fleet::entry::SpokeEntry;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coverage<'a> {
    NotSelected,
    InForce,
    NotInForce(Cause<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cause<'a> {
    pub reason: &'static str,
    pub message: &'a str,
}

pub fn coverage<'a>(policy: &str, rule: &PolicyRule, entry: &'a SpokeEntry) -> Coverage<'a> {
    let because = |reason, message| Coverage::NotInForce(Cause { reason, message });
    if !rule.clusters.matches(entry.spoke.labels()) {
        return Coverage::NotSelected;
    }
    if entry.spoke.spec.suspended {
        return because("Suspended", "the Spoke is suspended");
    }
    if entry.enrolment().is_none() {
        return because("NotJoined", "the cluster has not joined");
    }
    if !entry.has_capability(Capability::AccessGroups) {
        return because("AgentTooOld", "the agent is of a release without AccessPolicies; upgrade it");
    }
    let report = entry.role_report();
    let status = report.and_then(|report| report.policies.get(policy));
    if rule.binding.is_none() && report.is_some() {
        return match status.is_some() || report.is_some_and(|report| report.leftovers.contains(policy)) {
            true => because("OldBinding", "the agent has not reported that the bindings of an earlier role are gone"),
            false => Coverage::InForce,
        };
    }
    match status.filter(|status| rule.binding.as_ref() == Some(&status.id)).map(|status| &status.problem) {
        Some(None) => Coverage::InForce,
        Some(Some(problem)) => because(reason(problem.reason), problem.message.as_str()),
        None if report.is_some_and(|report| report.is_truncated) => {
            because("TooManyPolicies", "more policies with a role select the cluster than one agent takes")
        }
        None if entry.spoke.condition(READY).is_some_and(|ready| ready.status == "False") => {
            because("NotReady", "the Spoke is not ready, and its agent has not reported this role")
        }
        None => because("Pending", "the agent has not reported this role yet"),
    }
}

fn reason(reason: RoleReason) -> &'static str {
    match reason {
        RoleReason::PartlyBound => "PartlyBound",
        RoleReason::NotAllowed => "NotAllowed",
        RoleReason::NoNamespace => "NoNamespace",
        RoleReason::Conflict => "Conflict",
        RoleReason::Failed => "Failed",
    }
}
