//! Maps a hub identity to the one that the managed cluster sees.

use spokegate_types::{
    access,
    config::{HUB_PREFIX, Mapping, ReservedName, matches_pattern},
};

use super::access_groups;
use crate::{
    identity::{AUTHENTICATED, UserInfo},
    status::{Denial, quote},
};

/// Two hub names never map to one, and none maps to a reserved name. The groups of `policies` are added.
pub(crate) fn apply(mapping: &Mapping, hub: UserInfo, policies: &[String]) -> Result<UserInfo, Denial> {
    access_groups::check_own(mapping, &hub.groups)?;
    let granted: Vec<_> = policies.iter().map(|policy| access::group(policy)).collect();
    check_allowed(mapping, &hub, &granted)?;
    let only = &mapping.impersonate_only;
    let username = rename(mapping, hub.username)?;
    if !only.users.is_empty() && !only.users.contains(&username) {
        return Err(denial("user", &username, "is not in identity.impersonateOnly.users"));
    }
    let mut groups = Vec::with_capacity(hub.groups.len() + 1);
    for group in hub.groups.into_iter().chain(granted) {
        let group = if group == AUTHENTICATED { group } else { rename(mapping, group)? };
        if only.groups.is_empty() || only.groups.contains(&group) || group == AUTHENTICATED {
            groups.push(group);
        }
    }
    let mapped = UserInfo { username, groups, ..hub }.authenticated();
    if !mapping.prefix.is_empty() || !policies.is_empty() {
        mapped.check()?;
    }
    Ok(mapped)
}

/// A group in `granted` can have a caller denied, but never allowed.
fn check_allowed(mapping: &Mapping, hub: &UserInfo, granted: &[String]) -> Result<(), Denial> {
    if let Some(name) = [&hub.username].into_iter().chain(&hub.groups).find(|name| name.starts_with(HUB_PREFIX)) {
        let cause = format!("begins with {HUB_PREFIX:?}, which only the gateway may put there");
        return Err(Denial::new(403, format!("the hub name {} {cause}; have it renamed", quote(name))));
    }
    let find_group = |patterns: &[String]| hub.groups.iter().find(|group| matches(patterns, group));
    if let Some(group) = find_group(&mapping.machine_groups) {
        return Err(denial("group", group, "is held by clusters or nodes, by identity.machineGroups"));
    }
    if let Some(group) = hub.groups.iter().chain(granted).find(|group| matches(&mapping.denied_groups, group)) {
        return Err(denial("group", group, "is in identity.deniedGroups"));
    }
    if matches(&mapping.denied_users, &hub.username) {
        return Err(denial("user", &hub.username, "is in identity.deniedUsers"));
    }
    let all_allowed = mapping.allowed_users.is_empty() && mapping.allowed_groups.is_empty();
    if all_allowed || matches(&mapping.allowed_users, &hub.username) || find_group(&mapping.allowed_groups).is_some() {
        return Ok(());
    }
    Err(denial("user", &hub.username, "is in neither identity.allowedUsers nor identity.allowedGroups"))
}

fn rename(mapping: &Mapping, name: String) -> Result<String, Denial> {
    mapping.rename(name).map_err(|ReservedName(name)| denial("name", &name, "is reserved, and identity.prefix made it"))
}

fn matches(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| matches_pattern(pattern, name))
}

fn denial(kind: &str, name: &str, cause: &str) -> Denial {
    let hint = "The cluster's owner decides this in the agent's Helm values";
    Denial::new(403, format!("this cluster refuses you: the {kind} {} {cause}. {hint}", quote(name)))
}
