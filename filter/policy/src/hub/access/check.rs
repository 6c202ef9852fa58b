//! `GET /_fleet/access/check`: explains the decision on one user and one cluster.

use spokegate_types::{
    access_check::{AccessCheck, CheckedLock, CheckedPolicy},
    names::ClusterName,
};

use super::{
    admission::{case, request_command},
    rules::{Case, Cause, Outcome},
};
use crate::{
    hub::fleet::Fleet,
    identity::{Subject, UserInfo},
    impersonation::with_implied_groups,
    lookup::{Lookups, ResourceAttributes, Stop},
    query,
    status::Denial,
};

pub(crate) fn answer(fleet: &Fleet, caller: &Subject, query: &str, lookups: &mut impl Lookups) -> Result<String, Stop> {
    let cluster = query::first(query, "cluster").ok_or_else(|| Denial::new(400, "name a cluster: ?cluster=<name>"))?;
    let cluster = cluster.parse::<ClusterName>().map_err(|error| Denial::new(400, error.to_string()))?;
    let user = query::first(query, "user").filter(|user| !user.is_empty());
    let username = user.map_or_else(|| caller.username.clone(), Into::into);
    let groups: Vec<String> = query::values(query, "group").map(Into::into).collect();

    let is_oneself = username == caller.username && groups.iter().all(|group| caller.groups.contains(group));
    let who = match is_oneself {
        true => UserInfo::clone(caller),
        false => other_user(caller, UserInfo { username, groups, ..UserInfo::default() }, lookups)?,
    };
    let case = case(fleet, &who, &cluster, lookups.now());
    let locks = case.locks().map(|(name, lock)| CheckedLock { name: name.into(), message: lock.message.clone() });
    let locks: Vec<_> = locks.collect();
    let outcomes = fleet.access.policies.by_name.iter().map(|(name, policy)| (name, case.outcome(name, policy)));
    let visible =
        outcomes.filter(|(_, outcome)| !(is_oneself && matches!(outcome, Outcome::Withheld(Cause::NoSubject))));
    let policies = visible.map(|(name, outcome)| explain(name, outcome, &case, locks.first())).collect();
    let check = AccessCheck { user: who.username.clone(), cluster: cluster.to_string(), locks, policies };
    serde_json::to_string(&check).map_err(|error| Denial::new(500, error.to_string()).into())
}

fn other_user(caller: &Subject, user: UserInfo, lookups: &mut impl Lookups) -> Result<UserInfo, Stop> {
    let list =
        ResourceAttributes { verb: "list", group: "spokegate.io", resource: "accesspolicies", ..Default::default() };
    if !lookups.allows(caller, &list)? {
        let cause = "checking another user, or groups that you do not have, needs the verb \"list\" on";
        return Err(Denial::new(403, format!("{cause} accesspolicies.spokegate.io. Ask a hub admin for it")).into());
    }
    user.check()?;
    user.check_own_groups()?;
    Ok(with_implied_groups(user))
}

fn explain(policy: &str, outcome: Outcome, case: &Case, lock: Option<&CheckedLock>) -> CheckedPolicy {
    let (granted, request, reason) = match (outcome, lock) {
        (Outcome::Withheld(cause), _) => (false, None, why_not(cause, policy, case)),
        (_, Some(lock)) => (false, None, format!("it would hold, but the Lock {:?} beats it", lock.name)),
        (Outcome::Standing, None) => (true, None, "it is a standing policy".into()),
        (Outcome::Requested { name, .. }, None) => (true, Some(name.into()), format!("the request {name} is approved")),
    };
    CheckedPolicy { name: policy.into(), granted, request, reason }
}

fn why_not(cause: Cause, policy: &str, case: &Case) -> String {
    match cause {
        Cause::NoSubject => "neither the user nor any of these groups is among its subjects".into(),
        Cause::OtherClusters => "it selects no cluster of this name".into(),
        Cause::OldAgent => "the cluster's agent has not joined, or is too old for AccessPolicies".into(),
        Cause::NotBound => "the cluster's agent has not bound its role; the policy's status says why".into(),
        Cause::FormerBinding => "the cluster's agent has yet to remove the binding of its former role".into(),
        Cause::NoRequest => format!("it needs an approved request: {}", request_command(policy, case)),
    }
}
