//! Whether an open stream may stay. It needs no lookup, so an outage of the API server delays no cut.

use std::{rc::Rc, time::Duration};

use spokegate_types::names::ClusterName;

use super::{
    admission::{case, pass_through_names},
    rules::{Outcome, fleet_lock},
};
use crate::{
    grants::PolicyGrant,
    hub::fleet::Fleet,
    identity::UserInfo,
    validity::{CredentialData, StreamCredential},
};

/// When the answer may change by the clock, or why the stream must end.
type Check = Result<Duration, Rc<str>>;

pub(crate) fn check_stream(fleet: &Fleet, credential: &StreamCredential, now: Duration) -> Check {
    match (&credential.caller, &credential.data) {
        (Some(caller), _) => recheck_caller(fleet, credential, caller.subject(), now),
        (None, CredentialData::PassThrough(token)) => match pass_through_names(fleet, token) {
            Some(who) => check(fleet, &who, credential.cluster.as_ref(), &[], now),
            None => Ok(Duration::MAX),
        },
        (None, _) => Ok(Duration::MAX),
    }
}

/// The same for the names that the stream's credential has now.
pub(crate) fn recheck_caller(fleet: &Fleet, credential: &StreamCredential, who: &UserInfo, now: Duration) -> Check {
    if let (None, Some(caller)) = (&credential.cluster, &credential.caller)
        && has_less_access(fleet, caller.subject(), who)
    {
        return Err("its caller's groups have changed".into());
    }
    let grants = credential.caller.as_ref().and_then(|caller| caller.grants());
    check(fleet, who, credential.cluster.as_ref(), grants.map_or(&[], |grants| &grants.list), now)
}

/// The inner streams of a fleet request keep the names that it began with, so it must end in their place.
fn has_less_access(fleet: &Fleet, before: &UserInfo, now: &UserInfo) -> bool {
    if before.username == now.username && before.groups == now.groups {
        return false;
    }
    let (policies, locks) = (fleet.access.policies.naming(now), fleet.access.locks.naming(before));
    fleet.access.policies.naming(before).keys().any(|name| !policies.contains_key(name))
        || fleet.access.locks.naming(now).keys().any(|name| !locks.contains_key(name))
}

/// The cluster authorized the stream once, with all of `opened_with`, and does not say which of them it needed.
fn check(
    fleet: &Fleet,
    who: &UserInfo,
    cluster: Option<&ClusterName>,
    opened_with: &[PolicyGrant],
    now: Duration,
) -> Check {
    let locked = |(name, _)| Err(format!("its caller is locked out by the Lock {name:?}").into());
    let Some(cluster) = cluster else {
        return fleet_lock(&fleet.access, who, now.as_secs()).map_or(Ok(Duration::MAX), locked);
    };
    let case = case(fleet, who, cluster, now);
    if let Some(lock) = case.locks().next() {
        return locked(lock);
    }
    opened_with.iter().try_fold(Duration::MAX, |until, grant| {
        let policy = fleet.access.policies.by_name.get(&grant.policy);
        let same_policy = policy.filter(|policy| policy.uid == grant.policy_uid && policy.binding == grant.binding);
        match same_policy.map(|policy| case.outcome(&grant.policy, policy)) {
            Some(Outcome::Standing) => Ok(until),
            Some(Outcome::Requested { request, .. }) => Ok(until.min(Duration::from_secs(request.until))),
            Some(Outcome::Withheld(_)) | None => {
                Err(format!("its access by the AccessPolicy {:?} has ended", grant.policy).into())
            }
        }
    })
}
