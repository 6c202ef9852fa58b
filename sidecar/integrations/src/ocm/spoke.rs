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
pub const OCM: &str = "ocm";
const NOT_ACCEPTED: &str = "the OCM add-on, since hubAcceptsClient of the ManagedCluster is false";
const NO_ADDON: &str = "the OCM add-on, since the cluster has no ManagedClusterAddOn";
/// Marks `spec.suspended` as set only for the chart's deletion policy.
pub const DELETING: &str = "the OCM add-on, which is deleting this Spoke";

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

fn suspended_by(spoke: &Spoke) -> Option<&str> {
    spoke.annotations().get(SUSPENDED_BY_ANNOTATION).map(String::as_str)
}

fn is_copied(key: &str) -> bool {
    key == CLUSTER_SET_LABEL || key.starts_with(REPORTED_PREFIX)
}

/// Whether someone else has suspended, labelled or configured it.
fn is_customized(spoke: &Spoke) -> bool {
    SpokeSpec { agent_public_key: None, ..spoke.spec.clone() } != SpokeSpec::default()
        || suspended_by(spoke).is_some_and(|by| ![NOT_ACCEPTED, NO_ADDON].contains(&by))
        || spoke.labels().keys().any(|key| !is_copied(key) && key != MANAGED_LABEL)
}

/// The write that ends the cluster's access, if one is due.
pub fn revocation(spoke: &Spoke, cluster: Option<&Cluster>, has_addon: bool) -> Option<SpokeWrite> {
    // One from a backup has no owner, and its cluster may have yet to register again.
    let is_owned = spoke.owner_references().iter().any(|owner| owner.kind == MANAGED_CLUSTER.kind);
    match cluster {
        _ if suspended_by(spoke) == Some(DELETING) => Some(SpokeWrite::Delete),
        None if is_owned => Some(SpokeWrite::Delete),
        // A cluster can leave the Placement and return, by its own labels or taints. That must undo nothing.
        Some(_) if !has_addon && is_owned && !is_customized(spoke) => Some(SpokeWrite::Delete),
        Some(cluster) if has_addon => suspend(spoke, NOT_ACCEPTED).filter(|_| !cluster.is_accepted),
        _ => suspend(spoke, NO_ADDON),
    }
}

/// It has no resource version, so that no conflict delays it.
fn suspend(spoke: &Spoke, by: &str) -> Option<SpokeWrite> {
    let patch = json!({"metadata": {"uid": spoke.uid(), "annotations": {SUSPENDED_BY_ANNOTATION: by}}});
    suspended_by(spoke).is_none().then_some(SpokeWrite::Patch(patch))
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
    let copied = spoke.labels().keys().filter(|key| is_copied(key));
    let mut labels: Map<_, _> = copied.map(|key| (key.clone(), Value::Null)).collect();
    labels.extend(cluster.labels.iter().map(|(key, value)| (key.clone(), json!(value))));
    labels.insert(MANAGED_LABEL.into(), json!(OCM));
    labels.retain(|key, value| spoke.labels().get(key).map(String::as_str) != value.as_str());

    let lifted = suspended_by(spoke).filter(|by| [NOT_ACCEPTED, NO_ADDON].contains(by));
    let annotations: Map<_, _> = lifted.iter().map(|_| (SUSPENDED_BY_ANNOTATION.into(), Value::Null)).collect();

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
