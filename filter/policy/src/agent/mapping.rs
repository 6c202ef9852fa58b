//! Maps a hub identity to the one that the managed cluster sees.

use crate::{
    config::{Mapping, is_built_in, matches_pattern},
    identity::{AUTHENTICATED, Identity},
    status::{Refusal, quote},
};

const HUB_PREFIX: &str = "cluster:hub:";

impl Mapping {
    /// Two hub names never map to one, and none maps to a reserved name.
    pub(crate) fn apply(&self, hub: Identity) -> Result<Identity, Refusal> {
        self.admit(&hub)?;
        let only = &self.impersonate_only;
        let username = self.rename(hub.username)?;
        if !only.users.is_empty() && !only.users.contains(&username) {
            return Err(refusal("user", &username, "is not in identity.impersonateOnly.users"));
        }
        let mut groups = Vec::with_capacity(hub.groups.len() + 1);
        for group in hub.groups {
            let group = if group == AUTHENTICATED { group } else { self.rename(group)? };
            if only.groups.is_empty() || only.groups.contains(&group) || group == AUTHENTICATED {
                groups.push(group);
            }
        }
        let mapped = Identity { username, groups, ..hub }.authenticated();
        if !self.prefix.is_empty() {
            mapped.check()?;
        }
        Ok(mapped)
    }

    fn admit(&self, hub: &Identity) -> Result<(), Refusal> {
        if let Some(name) = [&hub.username].into_iter().chain(&hub.groups).find(|name| name.starts_with(HUB_PREFIX)) {
            let fault = format!("begins with {HUB_PREFIX:?}, which only the gateway may put there");
            return Err(Refusal::new(403, format!("the hub name {} {fault}; have it renamed", quote(name))));
        }
        let group_among = |patterns: &[String]| hub.groups.iter().find(|group| matches(patterns, group));
        if let Some(group) = group_among(&self.machine_groups) {
            return Err(refusal("group", group, "is held by clusters or nodes, by identity.machineGroups"));
        }
        if let Some(group) = group_among(&self.denied_groups) {
            return Err(refusal("group", group, "is in identity.deniedGroups"));
        }
        if matches(&self.denied_users, &hub.username) {
            return Err(refusal("user", &hub.username, "is in identity.deniedUsers"));
        }
        let all_allowed = self.allowed_users.is_empty() && self.allowed_groups.is_empty();
        if all_allowed || matches(&self.allowed_users, &hub.username) || group_among(&self.allowed_groups).is_some() {
            return Ok(());
        }
        Err(refusal("user", &hub.username, "is in neither identity.allowedUsers nor identity.allowedGroups"))
    }

    /// The name that a hub user or group has on the managed cluster.
    pub fn rename(&self, name: String) -> Result<String, Refusal> {
        let name = if self.is_reserved(&name) { format!("{HUB_PREFIX}{name}") } else { name };
        if self.prefix.is_empty() {
            return Ok(name);
        }
        let name = format!("{}{name}", self.prefix);
        if self.is_reserved(&name) {
            return Err(refusal("name", &name, "is reserved, and identity.prefix made it"));
        }
        Ok(name)
    }

    fn is_reserved(&self, name: &str) -> bool {
        is_built_in(name) || self.reserved_prefixes.iter().any(|prefix| name.starts_with(prefix))
    }
}

fn matches(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| matches_pattern(pattern, name))
}

fn refusal(kind: &str, name: &str, fault: &str) -> Refusal {
    let next = "The cluster's owner decides this in the agent's Helm values";
    Refusal::new(403, format!("this cluster refuses you: the {kind} {} {fault}. {next}", quote(name)))
}
