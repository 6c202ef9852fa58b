//! How a request's status changes: by a caller's action, by the clock, and with its policy.

use std::{collections::BTreeSet, time::SystemTime};

use spokegate_api::{
    access::{AccessRequestSpec, AccessRequestStatus, Actor, RequestState, parse_duration},
    timestamp::timestamp,
};
use spokegate_types::{access::AccessCaller, names::ClusterName};

use super::{
    approvers::{actor, approver, approvers, check_approver, is_party, is_same_person},
    open::{check_duration, terms},
    policy::Policy,
    refusal::{Refusal, check_length},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Approve,
    Deny,
    Revoke,
}

/// One caller's action, and all that it is judged by.
pub struct Attempt<'a> {
    pub action: Action,
    pub message: &'a str,
    pub caller: &'a AccessCaller,
    /// The hub's RBAC lets the caller delete this request.
    pub may_delete: bool,
    /// The present policy of the request's name.
    pub policy: Option<&'a Policy>,
    /// That policy's clusters.
    pub selected: &'a BTreeSet<ClusterName>,
    pub is_locked: &'a dyn Fn(&str, &[String]) -> bool,
    pub now: SystemTime,
}

/// The caller's right is checked first, so that a refusal tells others nothing of the request.
pub fn act(
    spec: &AccessRequestSpec,
    status: &AccessRequestStatus,
    attempt: &Attempt,
) -> Result<AccessRequestStatus, Refusal> {
    let &Attempt { action, message, caller, may_delete, policy, now, .. } = attempt;
    check_length("message", message)?;
    let ended_by_caller = |state| end(status, state, Some(actor(caller, &timestamp(now))), message.trim(), now);
    if action == Action::Revoke {
        if !may_delete && !is_party(status, policy, caller) {
            return Err(Refusal::NotParty("delete"));
        }
        check_open(&expire(status, now).unwrap_or_else(|| status.clone()))?;
        return Ok(ended_by_caller(RequestState::Revoked));
    }

    let listed = approvers(status, policy).cloned().unwrap_or_default();
    let approver = approver(caller, &listed, &timestamp(now));
    check_approver(&approver, &status.requester, &listed)?;
    let settled = settle(status, policy, now).unwrap_or_else(|| status.clone());
    check_open(&settled)?;
    match (settled.state, action, policy) {
        (RequestState::Pending, Action::Approve, Some(policy)) => approve(spec, settled, approver, policy, attempt),
        (RequestState::Pending, Action::Deny, _) => Ok(ended_by_caller(RequestState::Denied)),
        _ => Err(Refusal::NotPending),
    }
}

fn approve(
    spec: &AccessRequestSpec,
    mut status: AccessRequestStatus,
    approver: Actor,
    policy: &Policy,
    attempt: &Attempt,
) -> Result<AccessRequestStatus, Refusal> {
    let (terms, duration) = (terms(policy)?, parse_duration(&spec.duration)?);
    check_duration(duration, policy, terms)?;
    // An earlier approver may have been locked since, or dropped from the policy.
    status.approvals.retain(|earlier| {
        let is_approver = check_approver(earlier, &status.requester, &terms.approvers).is_ok();
        is_approver && !(attempt.is_locked)(&earlier.user, &earlier.groups)
    });
    if status.approvals.iter().any(|earlier| is_same_person(earlier, &approver)) {
        return Err(Refusal::ApprovedTwice);
    }
    status.approvals.push(approver);
    status.required_approvals = status.required_approvals.max(terms.approvals);
    if status.approvals.len() >= usize::from(status.required_approvals) {
        status.clusters.retain(|name| attempt.selected.contains(name.as_str()));
        if status.clusters.is_empty() {
            return Err(Refusal::NoClusters(policy.name.clone()));
        }
        (status.state, status.until) = (RequestState::Approved, timestamp(attempt.now + duration));
    }
    Ok(status)
}

fn check_open(status: &AccessRequestStatus) -> Result<(), Refusal> {
    if status.state.has_ended() {
        return Err(Refusal::Ended { state: status.state, message: status.message.clone() });
    }
    Ok(())
}

/// The new status, if the request's time has run out.
pub fn expire(status: &AccessRequestStatus, now: SystemTime) -> Option<AccessRequestStatus> {
    let message = match status.state {
        RequestState::Pending => "it was not approved in time",
        RequestState::Approved => "its time is over",
        _ => return None,
    };
    let until = SystemTime::from(status.until.0);
    (now >= until).then(|| end(status, RequestState::Expired, None, message, until))
}

/// The new status, if the clock or the policy calls for one.
pub fn settle(status: &AccessRequestStatus, policy: Option<&Policy>, now: SystemTime) -> Option<AccessRequestStatus> {
    if status.state.has_ended() {
        return None;
    }
    if let Some(expired) = expire(status, now) {
        return Some(expired);
    }
    let message = match policy.filter(|policy| policy.uid == status.policy_uid) {
        None => "its policy was deleted",
        Some(policy) if policy.binding != status.binding => "the role of its policy has changed",
        Some(policy) if policy.binding_since - 1 > status.policy_generation => {
            "its policy has had, or may have had, another role meanwhile"
        }
        Some(policy) => {
            let advanced = || AccessRequestStatus { policy_generation: policy.generation, ..status.clone() };
            return (policy.generation > status.policy_generation).then(advanced);
        }
    };
    Some(end(status, RequestState::Revoked, None, message, now))
}

fn end(
    status: &AccessRequestStatus,
    state: RequestState,
    ended_by: Option<Actor>,
    message: &str,
    time: SystemTime,
) -> AccessRequestStatus {
    AccessRequestStatus { state, ended_by, message: message.into(), until: timestamp(time), ..status.clone() }
}
