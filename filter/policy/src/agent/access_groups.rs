//! Keeps the groups of AccessPolicies from every source but the `access` field of the identity header.

use spokegate_types::{
    access::{self, RESERVED_GROUP_PREFIX},
    config::{HUB_PREFIX, Mapping},
};

use crate::status::{Denial, quote};

/// A caller's own groups, by their hub names.
pub(super) fn check_own(mapping: &Mapping, groups: &[String]) -> Result<(), Denial> {
    // With a prefix such as `spokegate:`, the group `access:x` would be that of a policy of another hub's agent.
    let is_made_by_prefix = |group: &str| {
        !mapping.prefix.is_empty() && format!("{}{group}", mapping.prefix).starts_with(&access::group(""))
    };
    refuse(groups.iter().find(|group| group.starts_with(RESERVED_GROUP_PREFIX) || is_made_by_prefix(group)))
}

/// Groups by their names on this cluster: those of `--as-group`, or of a pass-through token.
pub(super) fn check_local(mapping: &Mapping, groups: &[String]) -> Result<(), Denial> {
    let is_reserved = |group: &&String| {
        let unmapped = group.strip_prefix(&mapping.prefix).map(|name| name.strip_prefix(HUB_PREFIX).unwrap_or(name));
        [Some(group.as_str()), unmapped].into_iter().flatten().any(|name| name.starts_with(RESERVED_GROUP_PREFIX))
    };
    refuse(groups.iter().find(is_reserved))
}

fn refuse(group: Option<&String>) -> Result<(), Denial> {
    let Some(group) = group else { return Ok(()) };
    Err(Denial::new(403, format!("the group {} is reserved: only an AccessPolicy gives it", quote(group))))
}
