//! Checks a new request against its policy, and gives its spec and first status.

use std::{
    collections::BTreeSet,
    time::{Duration, SystemTime},
};

use spokegate_api::{
    access::{
        AccessRequestSpec, AccessRequestStatus, MAX_NAMED_CLUSTERS, MAX_REQUEST_CLUSTERS, NewRequest, RequestState,
        format_duration, parse_duration,
    },
    timestamp::timestamp,
};
use spokegate_types::{access::AccessCaller, names::ClusterName};

use super::{
    approvers::actor,
    policy::{Policy, Terms},
    refusal::{Refusal, check_length},
};

/// A later approval would give access at a time that the requester did not choose.
pub const PENDING_LIFETIME: Duration = Duration::from_secs(3600);
const DEFAULT_DURATION: Duration = Duration::from_secs(3600);
const MAX_QUOTED_CHARS: usize = 253;

/// `selected` are the policy's clusters. The status still lacks its `object_digest`.
pub fn open(
    asked: &NewRequest,
    caller: &AccessCaller,
    policy: Option<&Policy>,
    selected: &BTreeSet<ClusterName>,
    now: SystemTime,
) -> Result<(AccessRequestSpec, AccessRequestStatus), Refusal> {
    let shortened = |text: &str| text.chars().take(MAX_QUOTED_CHARS).collect();
    let reason = asked.reason.trim();
    check_length("reason", reason)?;
    if reason.is_empty() {
        return Err(Refusal::NoReason);
    }
    let duration = asked.duration.as_deref().map(parse_duration).transpose()?;

    // Others are not told whether the policy exists.
    let has_caller = |policy: &&Policy| {
        policy.rule.as_ref().is_some_and(|rule| rule.subjects.contains(&caller.username, &caller.groups))
    };
    let policy = policy.filter(has_caller).ok_or_else(|| Refusal::NoPolicy(shortened(&asked.policy)))?;
    let terms = terms(policy)?;
    let duration = duration.unwrap_or(DEFAULT_DURATION.min(terms.max_duration));
    check_duration(duration, policy, terms)?;

    let named: BTreeSet<&String> = asked.clusters.iter().collect();
    if let Some(cluster) = named.iter().find(|name| !selected.contains(name.as_str())) {
        return Err(Refusal::NotSelected { policy: policy.name.clone(), cluster: shortened(cluster) });
    }
    let named: Vec<String> = named.into_iter().cloned().collect();
    let clusters = if named.is_empty() { selected.iter().map(ToString::to_string).collect() } else { named.clone() };
    if named.len() > MAX_NAMED_CLUSTERS || clusters.len() > MAX_REQUEST_CLUSTERS {
        return Err(Refusal::TooManyClusters);
    }
    if clusters.is_empty() {
        return Err(Refusal::NoClusters(policy.name.clone()));
    }

    let (state, lifetime) = match terms.approvals {
        0 => (RequestState::Approved, duration),
        _ => (RequestState::Pending, PENDING_LIFETIME),
    };
    let spec = AccessRequestSpec {
        policy: policy.name.clone(),
        clusters: named,
        duration: format_duration(duration),
        reason: reason.into(),
    };
    let status = AccessRequestStatus {
        state,
        requester: actor(caller, &timestamp(now)),
        policy_uid: policy.uid.clone(),
        policy_generation: policy.generation,
        binding: policy.binding.clone(),
        role: policy.role.clone(),
        required_approvals: terms.approvals,
        clusters,
        until: timestamp(now + lifetime),
        ..AccessRequestStatus::default()
    };
    Ok((spec, status))
}

pub fn terms(policy: &Policy) -> Result<&Terms, Refusal> {
    policy.terms.as_ref().ok_or_else(|| match policy.rule.as_ref().is_some_and(|rule| rule.is_standing) {
        true => Refusal::Standing(policy.name.clone()),
        false => Refusal::InvalidPolicy(policy.name.clone()),
    })
}

pub fn check_duration(duration: Duration, policy: &Policy, terms: &Terms) -> Result<(), Refusal> {
    if duration > terms.max_duration {
        return Err(Refusal::ExceedsMaximum { policy: policy.name.clone(), max: format_duration(terms.max_duration) });
    }
    Ok(())
}
