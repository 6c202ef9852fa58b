//! Makes a profile for each Spoke in one namespace.

use std::collections::BTreeMap;

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::json;
use spokegate_api::{
    labels,
    spoke::{CLUSTER_SET_LABEL, READY, Spoke},
};
use spokegate_k8s::{ObjectMap, SyncState, status::condition};

use super::profile::{CRD, MANAGER_LABEL, NAME, Profile, RESOURCE, provider};
use crate::publish::{
    Gateway, Plan, Problem, Write, listed,
    metadata::{Desired, published_for},
};

const SET_LABEL: &str = "multicluster.x-k8s.io/clusterset";
const HEALTHY: &str = "ControlPlaneHealthy";

pub fn plan(
    plan: &mut Plan,
    namespace: &str,
    profiles: &SyncState<ObjectMap<Profile>>,
    spokes: &BTreeMap<&str, &Spoke>,
    gateway: Result<&Gateway, &Problem>,
) {
    for (name, profile) in profiles.synced().into_iter().flatten() {
        if is_own(profile) && !spokes.contains_key(name.as_str()) && profile.metadata.deletion_timestamp.is_none() {
            plan.remove(Write::delete(&RESOURCE, &profile.metadata));
        }
    }
    for (name, spoke) in spokes {
        let needed = listed(CRD, profiles).and_then(|profiles| {
            needed(namespace, profiles.get(*name).map(|it| &**it), spoke, gateway.map_err(Problem::clone)?)
        });
        plan.publish(name, needed);
    }
}

fn is_own(profile: &Profile) -> bool {
    profile.manager == NAME && published_for(&profile.metadata, "").is_some()
}

fn needed(
    namespace: &str,
    stored: Option<&Profile>,
    spoke: &Spoke,
    gateway: &Gateway,
) -> Result<Option<Write>, Problem> {
    let (name, mut labels) = (spoke.name_any(), labels::to_copy(spoke.labels(), &[]));
    labels.insert(MANAGER_LABEL.into(), NAME.into());
    labels.extend(spoke.labels().get(CLUSTER_SET_LABEL).map(|set| (SET_LABEL.into(), set.clone())));
    let desired = Desired::new(spoke, labels);
    let Some(profile) = stored else {
        let spec = json!({"displayName": name, "clusterManager": {"name": NAME}});
        let body = json!({"metadata": desired.for_create(), "spec": spec});
        return Ok(Some(Write::create(&RESOURCE, namespace, &name, body)));
    };
    if !is_own(profile) {
        return Err(Problem::Conflict(format!("the ClusterProfile {namespace}/{name}")));
    }
    Ok(match desired.patch(&profile.metadata) {
        Some(patch) => Some(Write::merge(&RESOURCE, &profile.metadata, json!({"metadata": patch}))),
        None => status_write(profile, spoke, gateway),
    })
}

fn status_write(profile: &Profile, spoke: &Spoke, gateway: &Gateway) -> Option<Write> {
    let mut conditions = profile.status["conditions"].as_array().into_iter().flatten();
    let stored = conditions.find(|it| it["type"] == HEALTHY).and_then(|it| Condition::deserialize(it).ok());
    // The Spoke's message is only for those who may read Spokes.
    let reason = spoke.condition(READY).map_or("Pending", |ready| ready.reason.as_str());
    let state = (spoke.is_condition_true(READY), reason, "as the Ready condition of its Spoke".to_owned());
    let healthy = condition(&profile.metadata, HEALTHY, state, stored.as_ref(), Time(Timestamp::now()));
    let provider = provider(gateway, &spoke.name_any());
    let version = spoke.status.as_ref().and_then(|status| status.kubernetes_version.as_deref());
    if stored.as_ref() == Some(&healthy)
        && profile.provider() == Some(&provider)
        && profile.status["version"]["kubernetes"].as_str() == version
    {
        return None;
    }
    let mut status = json!({"conditions": [healthy], "accessProviders": [provider]});
    if let Some(version) = version {
        status["version"] = json!({"kubernetes": version});
    }
    Some(profile.apply_status(status))
}
