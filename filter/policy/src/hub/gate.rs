//! The gate: a SubjectAccessReview on the hub for the verb `connect` on the Spoke. An AccessPolicy that holds there
//! counts as that verb.

use spokegate_types::{config::HubConfig, names::ClusterName};

use super::{access, fleet::Fleet};
use crate::{
    identity::{Caller, Subject},
    lookup::{Lookups, ResourceAttributes, Stop},
    status::{Denial, quote},
};

/// GKE authenticates every Google account, and marks those identities with this extra.
const GKE_ASSERTION: &str = "iam.gke.io/user-assertion";

pub(super) fn applies(config: &HubConfig, caller: &Subject) -> bool {
    config.gate || caller.extra.contains_key(GKE_ASSERTION)
}

/// `caller` has their grants on the cluster.
pub(super) fn needs_review(config: &HubConfig, caller: &Caller) -> bool {
    applies(config, caller.subject()) && caller.grants().is_none()
}

/// An empty `name` means every Spoke.
pub(super) fn allows(caller: &Subject, name: &str, lookups: &mut impl Lookups) -> Result<bool, Stop> {
    review(caller, "connect", name, lookups)
}

pub(super) fn may_list_spokes(caller: &Subject, lookups: &mut impl Lookups) -> Result<bool, Stop> {
    review(caller, "list", "", lookups)
}

fn review(caller: &Subject, verb: &str, name: &str, lookups: &mut impl Lookups) -> Result<bool, Stop> {
    let (group, resource) = ("spokegate.io", "spokes");
    lookups.allows(caller, &ResourceAttributes { verb, group, resource, name, ..Default::default() })
}

/// One review without a name comes first, and spares a caller who may connect everywhere one for each cluster.
pub(super) fn check_for_fleet(
    config: &HubConfig,
    fleet: &Fleet,
    caller: &Caller,
    name: &ClusterName,
    lookups: &mut impl Lookups,
) -> Result<(), Stop> {
    if !needs_review(config, caller) || allows(caller.subject(), "", lookups)? {
        return Ok(());
    }
    check(fleet, caller.subject(), name, lookups)
}

pub(super) fn check(
    fleet: &Fleet,
    caller: &Subject,
    name: &ClusterName,
    lookups: &mut impl Lookups,
) -> Result<(), Stop> {
    if allows(caller, name.as_str(), lookups)? {
        return Ok(());
    }
    let user = quote(&caller.username);
    let hint = access::hint(fleet, caller, name, lookups.now());
    let hint = hint.as_deref().unwrap_or("Ask a hub admin for the verb \"connect\" on that spokes.spokegate.io object");
    Err(Denial::new(403, format!("the hub's gate does not let user {user} connect to \"{name}\". {hint}")).into())
}
