//! The Spoke of a ManagedCluster.

use kube::ResourceExt;
use serde_json::{Map, Value, json};
use spokegate_api::{
    labels::REPORTED_PREFIX,
    spoke::{CLUSTER_SET_LABEL, SUSPENDED_BY_ANNOTATION, Spoke, SpokeSpec},
};
use spokegate_pki::issue::PublicKey;

use super::resources::{Cluster, MANAGED_CLUSTER};

/// With the value [`OCM`], marks a Spoke as the add-on's.
const MANAGED_LABEL: &str = "spokegate.io/managed-by";
/// With the value [`OCM`], lets the add-on take over a Spoke that someone else has made.
pub const ADOPT_ANNOTATION: &str = "spokegate.io/adopt";
pub const OCM: &str = "ocm";
const NOT_ACCEPTED: &str = "the OCM add-on, since hubAcceptsClient of the ManagedCluster is false";

#[derive(Debug, PartialEq)]
pub enum SpokeWrite {
    Create(Box<Spoke>),
    /// A merge patch.
    Patch(Value),
    /// The same, for one that replaces a key.
    Rekey(Value),
    Delete,
}

pub fn is_ours(spoke: &Spoke) -> bool {
    spoke.labels().get(MANAGED_LABEL).is_some_and(|value| value == OCM)
}

pub fn may_adopt(spoke: &Spoke) -> bool {
    spoke.annotations().get(ADOPT_ANNOTATION).is_some_and(|value| value == OCM)
}

/// It has no resource version, so that no conflict delays it.
pub fn cut_off(spoke: &Spoke) -> Option<SpokeWrite> {
    let patch = json!({"metadata": {"uid": spoke.uid(), "annotations": {SUSPENDED_BY_ANNOTATION: NOT_ACCEPTED}}});
    (!spoke.annotations().contains_key(SUSPENDED_BY_ANNOTATION)).then_some(SpokeWrite::Patch(patch))
}

pub fn create(name: &str, cluster: &Cluster, key: &PublicKey) -> SpokeWrite {
    let mut spoke = Spoke::new(name, SpokeSpec { agent_public_key: Some(key.pem()), ..SpokeSpec::default() });
    spoke.labels_mut().extend(cluster.labels.clone());
    spoke.labels_mut().insert(MANAGED_LABEL.into(), OCM.into());
    spoke.owner_references_mut().push(MANAGED_CLUSTER.owner(name, &cluster.uid));
    SpokeWrite::Create(Box::new(spoke))
}

/// For an accepted cluster. It leaves the labels and fields that are not the add-on's, and with no `key` the old one.
pub fn update(spoke: &Spoke, cluster: &Cluster, key: Option<&PublicKey>) -> Option<SpokeWrite> {
    let is_copied = |key: &&String| *key == CLUSTER_SET_LABEL || key.starts_with(REPORTED_PREFIX);
    let mut labels: Map<_, _> = spoke.labels().keys().filter(is_copied).map(|key| (key.clone(), Value::Null)).collect();
    labels.extend(cluster.labels.iter().map(|(key, value)| (key.clone(), json!(value))));
    labels.insert(MANAGED_LABEL.into(), json!(OCM));
    labels.retain(|key, value| spoke.labels().get(key).map(String::as_str) != value.as_str());

    let is_spent = |(key, value): &(&String, &String)| {
        *key == ADOPT_ANNOTATION || (*key == SUSPENDED_BY_ANNOTATION && *value == NOT_ACCEPTED)
    };
    let annotations: Map<_, _> =
        spoke.annotations().iter().filter(is_spent).map(|(key, _)| (key.clone(), Value::Null)).collect();

    let owner = MANAGED_CLUSTER.owner(&spoke.name_any(), &cluster.uid);
    let mut owners: Vec<_> = spoke.owner_references().iter().filter(|it| it.kind != owner.kind).cloned().collect();
    let is_owned = spoke.owner_references().contains(&owner);
    owners.push(owner);

    let current = spoke.spec.agent_public_key.as_deref().and_then(|pem| PublicKey::from_pem(pem).ok());
    let key = key.filter(|key| current.as_ref() != Some(key));
    if labels.is_empty() && annotations.is_empty() && is_owned && key.is_none() {
        return None;
    }
    let mut patch = json!({"metadata": {
        "resourceVersion": spoke.resource_version(),
        "labels": labels,
        "annotations": annotations,
        "ownerReferences": owners,
    }});
    if let Some(key) = key {
        // An adopted Spoke may have joined by its issuer, and cannot have both.
        patch["spec"] = json!({"agentPublicKey": key.pem(), "agentIssuer": null});
    }
    Some(if key.is_some() && current.is_some() { SpokeWrite::Rekey(patch) } else { SpokeWrite::Patch(patch) })
}
