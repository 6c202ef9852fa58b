//! Which Locks hold for some names on one cluster, and what each policy gives them there.

use std::collections::BTreeMap;

use spokegate_types::{
    access::{ApprovedRequest, LockRule, PolicyRule},
    config::{Capability, SpokeRoute},
    names::ClusterName,
};

use super::index::AccessIndex;
use crate::identity::UserInfo;

/// One user, one cluster and one moment.
pub(super) struct Case<'a> {
    index: &'a AccessIndex,
    who: &'a UserInfo,
    cluster: &'a ClusterName,
    spoke: Option<&'a SpokeRoute>,
    /// Unix seconds.
    now: u64,
    /// Of the user's requests that hold, the one of each policy that lasts longest.
    requests: BTreeMap<&'a str, (&'a str, &'a ApprovedRequest)>,
}

pub(super) enum Outcome<'a> {
    Standing,
    Requested { name: &'a str, request: &'a ApprovedRequest },
    Withheld(Cause),
}

/// Why a policy does not give its group. Only the last can be lifted by a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    NoSubject,
    OtherClusters,
    OldAgent,
    NotBound,
    /// The policy has no role, and the agent still has a binding of its group.
    FormerBinding,
    NoRequest,
}

impl<'a> Case<'a> {
    pub fn new(
        index: &'a AccessIndex,
        who: &'a UserInfo,
        cluster: &'a ClusterName,
        spoke: Option<&'a SpokeRoute>,
        now: u64,
    ) -> Self {
        let mut requests = BTreeMap::<_, (_, &ApprovedRequest)>::new();
        for (name, request) in index.requests.naming(who) {
            let is_for = |policy: &PolicyRule| policy.uid == request.policy_uid && policy.binding == request.binding;
            let policy = request.policy.as_str();
            if now < request.until
                && request.clusters.contains(cluster)
                && index.policies.by_name.get(policy).is_some_and(is_for)
                && requests.get(policy).is_none_or(|(_, other)| other.until < request.until)
            {
                requests.insert(policy, (name, request));
            }
        }
        Self { index, who, cluster, spoke, now, requests }
    }

    pub fn cluster(&self) -> &ClusterName {
        self.cluster
    }

    /// A cluster that is not registered has no labels.
    pub fn locks(&self) -> impl Iterator<Item = (&'a str, &'a LockRule)> {
        let selects = |lock: &LockRule| lock.clusters.matches(self.spoke.map_or(&BTreeMap::new(), |it| &it.labels));
        locks_anywhere(self.index, self.who, self.now).filter(move |(_, lock)| selects(lock))
    }

    /// The policies of which the user is a subject. Locks are not considered.
    pub fn own_policies(&self) -> impl Iterator<Item = (&'a str, &'a PolicyRule, Outcome<'a>)> {
        let own = self.index.policies.naming(self.who).into_iter();
        own.map(|(name, policy)| (name, policy, self.for_subject(name, policy)))
    }

    /// Locks are not considered.
    pub fn outcome(&self, name: &str, policy: &PolicyRule) -> Outcome<'a> {
        match policy.subjects.contains(&self.who.username, &self.who.groups) {
            true => self.for_subject(name, policy),
            false => Outcome::Withheld(Cause::NoSubject),
        }
    }

    fn for_subject(&self, name: &str, policy: &PolicyRule) -> Outcome<'a> {
        let Some(spoke) = self.spoke.filter(|spoke| policy.clusters.matches(&spoke.labels)) else {
            return Outcome::Withheld(Cause::OtherClusters);
        };
        match (&policy.binding, self.requests.get(name)) {
            _ if !spoke.capabilities.contains(&Capability::AccessGroups) => Outcome::Withheld(Cause::OldAgent),
            (Some(binding), _) if !spoke.bindings.contains(binding) => Outcome::Withheld(Cause::NotBound),
            (None, _) if spoke.bound_policies.contains(name) => Outcome::Withheld(Cause::FormerBinding),
            _ if policy.is_standing => Outcome::Standing,
            (_, Some(&(name, request))) => Outcome::Requested { name, request },
            (_, None) => Outcome::Withheld(Cause::NoRequest),
        }
    }
}

/// The Locks that hold for these names, on all clusters or on some.
pub(super) fn locks_anywhere<'a>(
    index: &'a AccessIndex,
    who: &UserInfo,
    now: u64,
) -> impl Iterator<Item = (&'a str, &'a LockRule)> + use<'a> {
    index.locks.naming(who).into_iter().filter(move |(_, lock)| lock.holds_at(now))
}

/// One with no selector, which also holds for a request that names no cluster.
pub(super) fn fleet_lock<'a>(index: &'a AccessIndex, who: &UserInfo, now: u64) -> Option<(&'a str, &'a LockRule)> {
    locks_anywhere(index, who, now).find(|(_, lock)| lock.clusters.0.is_empty())
}
