//! Applies Locks and policies to a request.

use std::{rc::Rc, time::Duration};

use spokegate_types::{access::LockRule, names::ClusterName};

use super::{
    cache::Verdict,
    rules::{Case, Cause, Outcome, fleet_lock, locks_anywhere},
};
use crate::{
    credential::Token,
    grants::{GrantingRequest, Grants, PolicyGrant},
    hub::fleet::Fleet,
    identity::{Caller, SERVICE_ACCOUNT_PREFIX, UserInfo},
    impersonation::with_implied_groups,
    jwt::UnverifiedJwt,
    status::Denial,
};

/// Besides the one in the command.
const MAX_OTHERS_HINTED: usize = 3;

pub(super) fn case<'a>(fleet: &'a Fleet, who: &'a UserInfo, cluster: &'a ClusterName, now: Duration) -> Case<'a> {
    Case::new(&fleet.access, who, cluster, fleet.spokes.get(cluster), now.as_secs())
}

/// The caller with their grants on this cluster, or `None` if they have none. A Lock beats them all.
pub(crate) fn admit(
    fleet: &Fleet,
    caller: &Caller,
    cluster: &ClusterName,
    now: Duration,
) -> Result<Option<Rc<Caller>>, Denial> {
    if fleet.access.is_empty() {
        return Ok(None);
    }
    let decide = || decide(&case(fleet, caller.subject(), cluster, now), caller);
    let grants = fleet.verdicts.get_or_decide(caller.subject().digest(), cluster, now.as_secs(), decide)?;
    grants.map(|grants| caller.with_grants(grants).map(Rc::new)).transpose()
}

fn decide(case: &Case, caller: &Caller) -> (Verdict, u64) {
    if let Some((name, lock)) = case.locks().next() {
        return (Err(locked((name, lock))), lock.until.unwrap_or(u64::MAX));
    }
    let (mut grants, mut until) = (Vec::new(), u64::MAX);
    for (name, policy, outcome) in case.own_policies() {
        let request = match outcome {
            Outcome::Withheld(_) => continue,
            Outcome::Standing => None,
            Outcome::Requested { name, request } => {
                until = until.min(request.until);
                Some(GrantingRequest { name: name.into(), reason: request.reason.clone() })
            }
        };
        grants.push(PolicyGrant {
            policy: name.into(),
            policy_uid: policy.uid.clone(),
            binding: policy.binding.clone(),
            request,
        });
    }
    (Ok((!grants.is_empty()).then(|| Rc::new(Grants::new(grants, caller.header_without_grants())))), until)
}

fn locked((name, lock): (&str, &LockRule)) -> Denial {
    Denial::new(403, lock.refusal(name))
}

/// The names of a token that passes through. The hub verifies each one that claims a ServiceAccount, and no other.
pub(super) fn pass_through_names(fleet: &Fleet, token: &Token) -> Option<UserInfo> {
    if fleet.access.locks.by_name.is_empty() {
        return None;
    }
    let jwt = UnverifiedJwt::parse(token)?;
    let (namespace, name) = jwt.service_account()?;
    let username = format!("{SERVICE_ACCOUNT_PREFIX}{namespace}:{name}");
    Some(with_implied_groups(UserInfo { username, ..UserInfo::default() }))
}

/// No policy applies to such a token.
pub(crate) fn check_pass_through(
    fleet: &Fleet,
    token: &Token,
    cluster: &ClusterName,
    now: Duration,
) -> Result<(), Denial> {
    let Some(who) = pass_through_names(fleet, token) else { return Ok(()) };
    case(fleet, &who, cluster, now).locks().next().map(locked).map_or(Ok(()), Err)
}

/// Refuses a caller who is locked out of the whole fleet.
pub(crate) fn check_fleet_lock(fleet: &Fleet, who: &UserInfo, now: Duration) -> Result<(), Denial> {
    fleet_lock(&fleet.access, who, now.as_secs()).map(locked).map_or(Ok(()), Err)
}

/// Refuses a caller who is locked out of any cluster.
pub(crate) fn check_any_lock(fleet: &Fleet, who: &UserInfo, now: Duration) -> Result<(), Denial> {
    locks_anywhere(&fleet.access, who, now.as_secs()).next().map(locked).map_or(Ok(()), Err)
}

/// For a 403, if an approved request would give the caller another group on this cluster.
pub(crate) fn hint(fleet: &Fleet, who: &UserInfo, cluster: &ClusterName, now: Duration) -> Option<String> {
    let case = case(fleet, who, cluster, now);
    let lacks_request = |(name, _, outcome)| matches!(outcome, Outcome::Withheld(Cause::NoRequest)).then_some(name);
    let mut policies = case.own_policies().filter_map(lacks_request);
    let command = request_command(policies.next()?, &case);
    let others: Vec<&str> = policies.take(MAX_OTHERS_HINTED).collect();
    let others = if others.is_empty() { String::new() } else { format!(" (other policies: {})", others.join(", ")) };
    Some(format!("You may ask for temporary access: {command}{others}"))
}

pub(super) fn request_command(policy: &str, case: &Case) -> String {
    format!("spokegate access request {policy} --cluster {} --reason <why>", case.cluster())
}
