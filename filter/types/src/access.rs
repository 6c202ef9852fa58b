//! AccessPolicies, approved AccessRequests and Locks, as the hub's sidecar sends them to the filter.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::names::ClusterName;

/// Only the hub gives a group that begins so.
pub const RESERVED_GROUP_PREFIX: &str = "spokegate:";

/// The group that a policy gives, before the agent maps it.
pub fn group(policy: &str) -> String {
    format!("{RESERVED_GROUP_PREFIX}access:{policy}")
}

/// A digest of a policy's UID and role. An agent reports those that it has bound.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BindingId(pub String);

/// Exact hub names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Subjects {
    pub users: BTreeSet<String>,
    pub groups: BTreeSet<String>,
}

impl Subjects {
    pub fn contains(&self, user: &str, groups: &[String]) -> bool {
        self.users.contains(user) || groups.iter().any(|group| self.groups.contains(group))
    }
}

/// Selects the Spokes that meet every requirement, and so all of them if it has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Selector(pub Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Requirement {
    pub key: String,
    /// `None` stands for any value, as in `Exists`.
    pub values: Option<BTreeSet<String>>,
    /// As in `NotIn` and `DoesNotExist`.
    pub is_negated: bool,
}

impl Selector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|Requirement { key, values, is_negated }| {
            let is_met = labels.get(key).is_some_and(|value| values.as_ref().is_none_or(|it| it.contains(value)));
            is_met != *is_negated
        })
    }
}

/// A valid AccessPolicy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PolicyRule {
    pub uid: String,
    pub subjects: Subjects,
    pub clusters: Selector,
    /// With a role, the group is given only where the agent has reported this.
    pub binding: Option<BindingId>,
    /// If false, a subject needs an approved request.
    pub is_standing: bool,
}

/// An approved AccessRequest. It holds only while its policy has this UID and binding, and still selects the caller and
/// the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ApprovedRequest {
    pub policy: String,
    pub policy_uid: String,
    pub binding: Option<BindingId>,
    pub user: String,
    /// Fixed at approval.
    pub clusters: BTreeSet<ClusterName>,
    /// Unix seconds.
    pub until: u64,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LockRule {
    pub subjects: Subjects,
    pub clusters: Selector,
    /// Unix seconds.
    pub until: Option<u64>,
    pub message: String,
}

impl LockRule {
    /// `now` is in Unix seconds.
    pub fn holds_at(&self, now: u64) -> bool {
        self.until.is_none_or(|until| now < until)
    }

    /// What a locked caller is told. Their terminal may print it, so it has no control character.
    pub fn refusal(&self, name: &str) -> String {
        let message = self.message.replace(crate::terminal_controls::is_control, " ");
        let separator = if message.is_empty() { "" } else { ": " };
        format!("you are locked out by the Lock {name:?}{separator}{message}")
    }
}

/// One object of the three resources, in the feed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Rule {
    Policy(PolicyRule),
    Request(ApprovedRequest),
    Lock(LockRule),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RuleKind {
    Policy,
    Request,
    Lock,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RuleKey {
    pub kind: RuleKind,
    pub name: String,
}

impl Rule {
    pub fn selector(&self) -> Option<&Selector> {
        match self {
            Self::Policy(PolicyRule { clusters, .. }) | Self::Lock(LockRule { clusters, .. }) => Some(clusters),
            Self::Request(_) => None,
        }
    }
}

/// What the filter tells the sidecar of a caller of `/_fleet/access/`, as JSON in a header that no client can send.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AccessCaller {
    pub username: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
    /// Who vouches for the name: `oidc:<issuer URL>`, `ca:<digest of the client CA's key>`, or for a reviewed token
    /// `tokenReview:serviceAccount`, `tokenReview:iss:<issuer of a JWT>` or `tokenReview`.
    pub authority: String,
}

/// The header of an [`AccessCaller`].
pub const CALLER_HEADER: &str = "x-spokegate-access-caller";
