//! Denies a request that depends on a restriction which the cluster's agent has not reported as a capability.

use spokegate_types::{
    config::{Access, Capability, ExposedService, SpokeRoute},
    names::ClusterName,
};

use crate::{identity::Caller, status::Denial};

const SCOPES: &str = "scopes.authorization.openshift.io";

/// `entries` are the allowlist entries that match a request to a Service.
pub(super) fn check(
    caller: &Caller,
    cluster: &ClusterName,
    spoke: &SpokeRoute,
    entries: &[&ExposedService],
) -> Result<(), Denial> {
    let has = |capability| spoke.capabilities.contains(&capability);
    if caller.has_built_in_name() && !has(Capability::BuiltInNames) {
        let cause = "does not protect a built-in name that your identity has; upgrade the agent";
        return Err(Denial::new(403, format!("the agent of cluster \"{cluster}\" {cause}")));
    }
    let scopes = caller.subject().extra.get(SCOPES).map_or(&[][..], Vec::as_slice);
    let is_scoped = !scopes.is_empty() && !scopes.iter().any(|scope| scope == "user:full");
    // Only the cluster's authorizer reads scopes, so a Service with no SubjectAccessReview ignores them.
    if is_scoped && !(has(Capability::TokenScopes) && entries.iter().all(|entry| entry.access == Access::Rbac)) {
        let cause = format!("cluster \"{cluster}\" would not enforce the OpenShift scopes of this token here");
        return Err(Denial::new(403, format!("{cause}. Use a token with the scope user:full")));
    }
    Ok(())
}
