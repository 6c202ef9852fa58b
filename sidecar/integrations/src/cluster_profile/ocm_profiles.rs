//! Adds our access provider to the profiles that OCM makes, and changes nothing else of them.

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde_json::json;
use spokegate_api::spoke::Spoke;
use spokegate_k8s::{ObjectMap, SyncState};

use super::profile::{CRD, Profile, provider};
use crate::publish::{Gateway, Plan, Problem, listed};

pub const MANAGER: &str = "open-cluster-management";

pub fn plan(
    plan: &mut Plan,
    profiles: &SyncState<ObjectMap<Profile>>,
    spokes: &BTreeMap<&str, &Spoke>,
    gateway: Result<&Gateway, &Problem>,
) {
    // Any other Spoke may be another cluster than the ManagedCluster of its name.
    let mut spokes = spokes.clone();
    spokes.retain(|_, spoke| spoke.owner_references().iter().any(|owner| owner.kind == "ManagedCluster"));
    let profiles = listed(CRD, profiles);
    for profile in profiles.iter().flat_map(|all| all.values()).filter(|profile| profile.manager == MANAGER) {
        let cluster = profile.metadata.name.as_deref().unwrap_or_default();
        if spokes.contains_key(cluster) {
            let needed = gateway.map_err(Problem::clone).map(|gateway| {
                let desired = provider(gateway, cluster);
                let differs = profile.provider() != Some(&desired);
                differs.then(|| profile.apply_status(json!({"accessProviders": [desired]})))
            });
            plan.publish(cluster, needed);
        } else if profile.has_own_fields && profile.provider().is_some() {
            plan.remove(profile.apply_status(json!({})));
        }
    }
    for cluster in spokes.into_keys() {
        match &profiles {
            Err(problem) => plan.publish(cluster, Err(problem.clone())),
            Ok(_) if !plan.outcomes.contains_key(cluster) => plan.publish(cluster, Err(Problem::NoProfile)),
            Ok(_) => {}
        }
    }
}
