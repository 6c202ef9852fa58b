//! Which hub identities a managed cluster accepts, and how it renames them.

use serde::{Deserialize, Serialize};

use super::built_in::{OCM_GROUPS, is_built_in};

pub const HUB_PREFIX: &str = "cluster:hub:";
/// Patterns of the hub groups that managed clusters and nodes hold.
pub const MACHINE_GROUPS: [&str; 4] =
    ["system:open-cluster-management:*", "system:bootstrappers*", "system:nodes", OCM_GROUPS];

/// Patterns match hub names; a trailing `*` makes one a prefix match.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Mapping {
    /// Users and groups that begin with one of these get `cluster:hub:` in front.
    pub reserved_prefixes: Vec<String>,
    /// Prepended to every user and group, except `system:authenticated`.
    pub prefix: String,
    /// Patterns of the hub groups that managed clusters and nodes hold. Their members are refused.
    pub machine_groups: Vec<String>,
    /// If this or `allowed_groups` has a pattern, a caller must match one of the two.
    pub allowed_users: Vec<String>,
    pub allowed_groups: Vec<String>,
    pub denied_users: Vec<String>,
    pub denied_groups: Vec<String>,
    pub impersonate_only: ImpersonateOnly,
}

/// The mapped names to which the agent's RBAC is narrowed. An empty list narrows nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ImpersonateOnly {
    /// Any other user is refused.
    pub users: Vec<String>,
    /// Any other group is dropped, except `system:authenticated`.
    pub groups: Vec<String>,
}

impl Default for Mapping {
    fn default() -> Self {
        let list = |items: &[&str]| items.iter().map(|&item| item.into()).collect();
        Self {
            reserved_prefixes: list(&["system:", "kubeadm:", "eks:", "kube:", "cluster-admins", "dedicated-admins"]),
            prefix: String::new(),
            machine_groups: list(&MACHINE_GROUPS),
            allowed_users: Vec::new(),
            allowed_groups: Vec::new(),
            denied_users: Vec::new(),
            denied_groups: Vec::new(),
            impersonate_only: ImpersonateOnly::default(),
        }
    }
}

/// `identity.prefix` has turned a name into this one, which is reserved.
#[derive(Debug, PartialEq, Eq)]
pub struct ReservedName(pub String);

impl Mapping {
    /// The name that a hub user or group has on the managed cluster.
    pub fn rename(&self, name: String) -> Result<String, ReservedName> {
        let name = if self.is_reserved(&name) { format!("{HUB_PREFIX}{name}") } else { name };
        if self.prefix.is_empty() {
            return Ok(name);
        }
        let name = format!("{}{name}", self.prefix);
        if self.is_reserved(&name) {
            return Err(ReservedName(name));
        }
        Ok(name)
    }

    fn is_reserved(&self, name: &str) -> bool {
        is_built_in(name) || self.reserved_prefixes.iter().any(|prefix| name.starts_with(prefix))
    }
}

/// An exact match, or a prefix match if the pattern ends in `*`.
pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}
