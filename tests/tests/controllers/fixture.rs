//! A hub's API server with the chart's objects and no gateway, so that a test can write the inputs itself.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{Fleet, Integrations, SPOKES, eventually};

pub const PROFILE_CRD: &str = include_str!("clusterprofiles.yaml");
pub const CA: &str = "/api/v1/namespaces/spokegate/configmaps/spokegate-ca";

pub async fn api_server(namespaces: &[&str]) -> Result<Fleet> {
    let fleet = Fleet::builder().clusters(0).start_api_servers().await?;
    for namespace in namespaces {
        fleet.hub_api.create_namespace(namespace).await?;
    }
    publish_ca(&fleet, Some("first")).await?;
    Ok(fleet)
}

pub async fn publish_ca(fleet: &Fleet, pem: Option<&str>) -> Result<()> {
    let data = pem.map_or(json!({}), |pem| json!({"ca.crt": pem}));
    let metadata = json!({"name": "spokegate-ca", "namespace": "spokegate"});
    fleet.hub_api.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})).await?;
    Ok(())
}

/// Creates the Spoke, or replaces its labels.
pub async fn apply_spoke(fleet: &Fleet, name: &str, labels: Value) -> Result<Value> {
    let metadata = json!({"name": name, "labels": labels});
    fleet.hub_api.apply(json!({"apiVersion": "spokegate.io/v1alpha1", "kind": "Spoke", "metadata": metadata})).await
}

pub async fn delete_spoke(fleet: &Fleet, name: &str) -> Result<()> {
    fleet.hub_api.delete(format!("{SPOKES}/{name}")).await
}

/// Waits until the object at `path` has `wanted` at `pointer`, where null means nothing. Returns the object.
pub async fn wait_for(fleet: &Fleet, path: &str, pointer: &str, wanted: Value) -> Result<Value> {
    eventually(&format!("{path} has {wanted} at {pointer} (logs: {})", fleet.logs().display()), || async {
        let object = fleet.hub_api.get(path).await?;
        ensure!(*object.pointer(pointer).unwrap_or(&Value::Null) == wanted, "{object}");
        Ok(object)
    })
    .await
}

pub async fn wait_until_gone(fleet: &Fleet, path: &str) -> Result<()> {
    let check = || async { fleet.hub_api.admin().get(path).send().await?.status_message(404).map(drop) };
    eventually(&format!("{path} is gone"), check).await
}

/// Replaces the pod, and fails if the new leader, which compares every object anew, writes any of them or a Spoke.
pub async fn writes_nothing_at_idle(fleet: &Fleet, old: Integrations) -> Result<Integrations> {
    old.process.terminate().await?;
    let since = fleet.hub_api.audit_events().len();
    let new = fleet.start_integrations().await?;
    new.process
        .wait_for("leads", || async {
            ensure!(new.probe("/metrics").await?.contains("spokegate_leader 1"));
            Ok(())
        })
        .await?;
    // An absence has no condition to wait for. This is ten passes.
    tokio::time::sleep(Duration::from_secs(2)).await;
    let mut events = fleet.hub_api.audit_events().split_off(since);
    events.retain(|event| event["user"]["username"] == new.user());
    ensure!(!events.is_empty(), "the audit log has none of its requests");
    events.retain(|event| !["get", "list", "watch"].iter().any(|verb| event["verb"] == *verb));
    events.retain(|event| {
        ["secrets", "clusterprofiles", "spokes"].iter().any(|resource| event["objectRef"]["resource"] == *resource)
    });
    ensure!(events.is_empty(), "it wrote at idle: {events:#?}");
    Ok(new)
}
