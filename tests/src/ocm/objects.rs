//! The paths of OCM's objects, and the writes of an operator and of a klusterlet.

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{ApiServer, eventually};

pub const CLUSTERS: &str = "/apis/cluster.open-cluster-management.io/v1/managedclusters";
pub const ADDON_API: &str = "/apis/addon.open-cluster-management.io/v1alpha1";
pub const WORK_API: &str = "/apis/work.open-cluster-management.io/v1";
pub const SET_LABEL: &str = "cluster.open-cluster-management.io/clusterset";

pub fn cluster_path(cluster: &str) -> String {
    format!("{CLUSTERS}/{cluster}")
}

pub fn addon_path(cluster: &str) -> String {
    format!("{ADDON_API}/namespaces/{cluster}/managedclusteraddons/spokegate")
}

pub fn work_path(cluster: &str) -> String {
    format!("{WORK_API}/namespaces/{cluster}/manifestworks/addon-spokegate-deploy-0")
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Null if the object has none of that type.
pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    items(&object["status"]["conditions"]).find(|it| it["type"] == type_).unwrap_or(&Value::Null)
}

pub fn new_condition(type_: &str, status: &str, reason: &str) -> Value {
    json!({"type": type_, "status": status, "reason": reason, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"})
}

pub(super) fn set_condition(object: &mut Value, condition: Value) {
    let mut all: Vec<Value> = items(&object["status"]["conditions"]).cloned().collect();
    match all.iter_mut().find(|it| it["type"] == condition["type"]) {
        Some(old) => *old = condition,
        None => all.push(condition),
    }
    object["status"]["conditions"] = all.into();
}

/// Writes the status of `changed`, if it differs from that of `read`, which must still be current.
pub(super) async fn write_status(hub: &ApiServer, path: &str, read: &Value, changed: &Value) -> Result<()> {
    if read["status"] != changed["status"] {
        hub.admin().request("PUT", format!("{path}/status")).json(changed).send().await?.ok()?;
    }
    Ok(())
}

/// A ManagedCluster, and its namespace.
pub async fn register(hub: &ApiServer, name: &str, is_accepted: bool, labels: Value) -> Result<()> {
    hub.create("/api/v1/namespaces", json!({"metadata": {"name": name}})).await?;
    let cluster = json!({
        "apiVersion": "cluster.open-cluster-management.io/v1",
        "kind": "ManagedCluster",
        "metadata": {"name": name, "labels": labels},
        // Nothing renews its Lease.
        "spec": {"hubAcceptsClient": is_accepted, "leaseDurationSeconds": 3600},
    });
    hub.create(CLUSTERS, cluster).await.map(drop)
}

/// Sets the ManagedCluster's condition, and waits for the taint that OCM derives from it.
pub async fn set_available(hub: &ApiServer, name: &str, status: &str) -> Result<()> {
    eventually("the cluster is tainted accordingly", || async {
        let read = hub.get(cluster_path(name)).await?;
        let mut changed = read.clone();
        set_condition(&mut changed, new_condition("ManagedClusterConditionAvailable", status, "Test"));
        write_status(hub, &cluster_path(name), &read, &changed).await?;
        let taints: Vec<_> = items(&read["spec"]["taints"]).filter_map(|it| it["key"].as_str()).collect();
        ensure!(taints == Vec::from_iter(taint(&changed)), "it has {taints:?}");
        Ok(())
    })
    .await
}

pub(super) fn taint(cluster: &Value) -> Option<&'static str> {
    match condition(cluster, "ManagedClusterConditionAvailable")["status"].as_str() {
        Some("True") => None,
        Some("False") => Some("cluster.open-cluster-management.io/unavailable"),
        _ => Some("cluster.open-cluster-management.io/unreachable"),
    }
}

/// A public key, as PEM.
pub fn new_key() -> Result<String> {
    Ok(rcgen::KeyPair::generate()?.public_key_pem())
}

/// For a cluster with no work agent: reports its ManifestWork as applied, with this text as the agent's public key.
pub async fn report(hub: &ApiServer, cluster: &str, key: &str) -> Result<()> {
    let work = eventually("there is a ManifestWork", || hub.get(work_path(cluster))).await?;
    let config = work.pointer("/spec/manifestConfigs/0").context("the ManifestWork asks for no feedback")?;
    let status = applied_status(&work, vec![feedback(config, Some(&BASE64_STANDARD.encode(key)))]);
    hub.patch(format!("{}/status", work_path(cluster)), json!({"status": status})).await.map(drop)
}

pub(super) fn applied_status(work: &Value, manifests: Vec<Value>) -> Value {
    let conditions = ["Applied", "Available"].map(|type_| {
        let mut condition = new_condition(type_, "True", type_);
        condition["observedGeneration"] = work["metadata"]["generation"].clone();
        condition
    });
    json!({"conditions": conditions, "resourceStatus": {"manifests": manifests}})
}

/// The status of one manifest, with the value of the first feedback rule of its `config`.
pub(super) fn feedback(config: &Value, value: Option<&str>) -> Value {
    let mut resource = config["resourceIdentifier"].clone();
    resource["ordinal"] = json!(0);
    let name = &config["feedbackRules"][0]["jsonPaths"][0]["name"];
    let values = Vec::from_iter(value.map(|it| json!({"name": name, "fieldValue": {"type": "String", "string": it}})));
    json!({"resourceMeta": resource, "conditions": [], "statusFeedback": {"values": values}})
}
