//! The gate: the hub's RBAC says who may connect to a cluster at all.

use spokegate_types::config::HubConfig;

use crate::{
    identity::Subject,
    lookup::{Attributes, Halt, Oracle},
    status::{Refusal, quote},
};

/// GKE authenticates every Google account, and marks those identities with this extra.
const GKE_ASSERTION: &str = "iam.gke.io/user-assertion";

pub(super) fn applies(config: &HubConfig, caller: &Subject) -> bool {
    config.gate || caller.extra.contains_key(GKE_ASSERTION)
}

/// An empty `name` asks about every Spoke.
pub(super) fn allows(caller: &Subject, name: &str, oracle: &mut impl Oracle) -> Result<bool, Halt> {
    let what = Attributes { verb: "connect", group: "spokegate.io", resource: "spokes", name, ..Attributes::default() };
    oracle.allows(caller, &what)
}

pub(super) fn check(caller: &Subject, name: &str, oracle: &mut impl Oracle) -> Result<(), Halt> {
    if allows(caller, name, oracle)? {
        return Ok(());
    }
    let user = quote(&caller.username);
    let next = "Ask a hub admin for the verb \"connect\" on that spokes.spokegate.io object";
    Err(Refusal::new(403, format!("the hub's gate does not let user {user} connect to \"{name}\". {next}")).into())
}
