//! A stand-in for OCM's hub controllers: taints, one Placement, and addon-manager's installs and rollouts.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::objects::*;
use crate::ApiServer;

pub async fn sync(hub: &ApiServer) -> Result<()> {
    let path = format!("{ADDON_API}/clustermanagementaddons/spokegate");
    let management = hub.get(&path).await?;
    let strategy = &management["spec"]["installStrategy"]["placements"][0];
    let (namespace, name) = (text(&strategy["namespace"]), text(&strategy["name"]));
    let placements = format!("/apis/cluster.open-cluster-management.io/v1beta1/namespaces/{namespace}/placements");
    let placement = hub.get(format!("{placements}/{name}")).await?;

    let supported = &management["spec"]["supportedConfigs"][0];
    let shared = management["status"]["installProgressions"][0]["configReferences"][0].clone();
    if supported["defaultConfig"].is_object() && shared.is_null() {
        let references = [reference(supported, &supported["defaultConfig"], &json!(""))];
        let progression = json!({"namespace": namespace, "name": name, "configReferences": references});
        let status = json!({"defaultconfigReferences": references, "installProgressions": [progression]});
        return hub.patch(format!("{path}/status"), json!({"status": status})).await.map(drop);
    }

    let (clusters, addons) = (hub.get(CLUSTERS).await?, hub.get(format!("{ADDON_API}/managedclusteraddons")).await?);
    let mut in_progress = items(&addons["items"]).filter(|addon| is_progressing(addon, &shared)).count() as u64;
    let concurrency = strategy["rolloutStrategy"]["progressive"]["maxConcurrency"].as_u64().unwrap_or(u64::MAX);
    for cluster in items(&clusters["items"]) {
        let name = text(&cluster["metadata"]["name"]);
        update_taint(hub, cluster).await?;
        if is_selected(cluster, &placement) && items(&addons["items"]).all(|it| it["metadata"]["namespace"] != name) {
            let metadata = json!({"name": "spokegate", "namespace": name});
            let version = &management["apiVersion"];
            let addon = json!({"apiVersion": version, "kind": "ManagedClusterAddOn", "metadata": metadata, "spec": {}});
            hub.create(format!("{ADDON_API}/namespaces/{name}/managedclusteraddons"), addon).await?;
        }
    }
    for read in items(&addons["items"]) {
        let name = text(&read["metadata"]["namespace"]);
        let cluster = items(&clusters["items"]).find(|it| it["metadata"]["name"] == name);
        let Some(cluster) = cluster.filter(|cluster| is_selected(cluster, &placement)) else {
            hub.delete(addon_path(name)).await?;
            continue;
        };
        let mut addon = read.clone();
        if configure(&mut addon, &shared, in_progress < concurrency) {
            in_progress += 1;
        }
        if condition(cluster, "ManagedClusterConditionAvailable")["status"] == "Unknown" {
            set_condition(&mut addon, new_condition("Available", "Unknown", "Test"));
        }
        let current = &addon["status"]["configReferences"][0];
        if current["lastAppliedConfig"] != current["desiredConfig"] || reason(&addon) != "Completed" {
            track_progress(&mut addon, &hub.get(work_path(name)).await.unwrap_or_default());
        }
        write_status(hub, &addon_path(name), read, &addon).await.context("a conflict")?;
    }
    Ok(())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn reason(addon: &Value) -> &str {
    text(&condition(addon, "Progressing")["reason"])
}

fn reference(kind: &Value, config: &Value, hash: &Value) -> Value {
    let desired = json!({"namespace": config["namespace"], "name": config["name"], "specHash": hash});
    json!({"group": kind["group"], "resource": kind["resource"], "desiredConfig": desired})
}

async fn update_taint(hub: &ApiServer, cluster: &Value) -> Result<()> {
    let is_others = |taint: &&Value| !text(&taint["key"]).starts_with("cluster.open-cluster-management.io/");
    let mut taints: Vec<Value> = items(&cluster["spec"]["taints"]).filter(is_others).cloned().collect();
    taints.extend(taint(cluster).map(|key| json!({"key": key, "effect": "NoSelect"})));
    if !items(&cluster["spec"]["taints"]).eq(&taints) {
        let metadata = json!({"resourceVersion": cluster["metadata"]["resourceVersion"]});
        let path = cluster_path(text(&cluster["metadata"]["name"]));
        hub.patch(path, json!({"metadata": metadata, "spec": {"taints": taints}})).await?;
    }
    Ok(())
}

fn is_selected(cluster: &Value, placement: &Value) -> bool {
    let is_tolerated = |taint: &Value| items(&placement["spec"]["tolerations"]).any(|it| it["key"] == taint["key"]);
    items(&cluster["spec"]["taints"]).all(is_tolerated)
}

fn is_progressing(addon: &Value, shared: &Value) -> bool {
    let current = &addon["status"]["configReferences"][0];
    current["desiredConfig"] == shared["desiredConfig"] && current["lastAppliedConfig"] != current["desiredConfig"]
}

/// Returns whether the add-on has taken a turn of the rollout.
fn configure(addon: &mut Value, shared: &Value, has_turn: bool) -> bool {
    let (current, own) =
        (addon["status"]["configReferences"][0]["desiredConfig"].clone(), &addon["spec"]["configs"][0]);
    let desired = match own {
        Value::Null => shared.clone(),
        _ if own["name"] == current["name"] => reference(own, own, &current["specHash"]),
        _ => reference(own, own, &json!("")),
    };
    let is_behind = desired["desiredConfig"] != current;
    if is_behind && has_turn {
        addon["status"]["configReferences"] = if desired.is_null() { json!([]) } else { json!([desired]) };
    }
    set_condition(addon, new_condition("Configured", if is_behind && !has_turn { "False" } else { "True" }, "Test"));
    is_behind && has_turn
}

fn track_progress(addon: &mut Value, work: &Value) {
    let entry = |reference: &Value| {
        let config = &reference["desiredConfig"];
        let [resource, group, namespace, name] =
            [&reference["resource"], &reference["group"], &config["namespace"], &config["name"]].map(text);
        (format!("{resource}.{group}/{namespace}/{name}"), config["specHash"].clone())
    };
    let hashes: Value = items(&addon["status"]["configReferences"]).map(entry).collect();
    let annotation = work["metadata"]["annotations"]["open-cluster-management.io/config-spec-hash"].as_str();
    let is_complete = serde_json::from_str::<Value>(annotation.unwrap_or("{}")).is_ok_and(|it| it == hashes)
        && work["metadata"]["labels"]["open-cluster-management.io/addon-name"] == "spokegate"
        && condition(work, "Available")["observedGeneration"] == work["metadata"]["generation"]
        && condition(addon, "ManifestApplied").is_object();
    let (status, reason) = if is_complete { ("False", "Completed") } else { ("True", "Progressing") };
    set_condition(addon, new_condition("Progressing", status, reason));
    if let Some(reference) = addon.pointer_mut("/status/configReferences/0").filter(|_| is_complete) {
        reference["lastAppliedConfig"] = reference["desiredConfig"].clone();
    }
}
