//! Fleet membership, and each agent's status on the hub.

mod credential_reuse;
mod issuer;
mod joining;
mod readiness;
mod reports;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::*;

/// Without the deletion policy, so that a Spoke can be deleted while it serves.
static FLEET: SharedFleet = SharedFleet::new(|| {
    Fleet::builder().hub_values(json!({"deletionPolicy": {"enabled": false}})).record_api("rejecting")
});

fn spoke(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "spokegate.io/v1alpha1", "kind": "Spoke", "metadata": {"name": name}, "spec": spec})
}

async fn new_cluster(fleet: &Fleet, name: &str) -> Result<Arc<Cluster>> {
    fleet.add_cluster_on(name, &fleet.cluster("cluster1").api).await
}

fn agent_secret(cluster: &Cluster, name: &str) -> String {
    format!("/api/v1/namespaces/{}/secrets/spokegate-agent-{name}", cluster.agent.namespace)
}

async fn give_bundle(cluster: &Cluster, bundle: &Value) -> Result<()> {
    let patch = json!({"stringData": {"bundle": bundle}});
    cluster.api.patch(agent_secret(cluster, "join"), patch).await.map(drop)
}

async fn call(fleet: &Fleet, name: &str) -> Result<HttpResponse> {
    fleet.client().token(fleet.alice()).get(format!("/{name}/version")).send().await
}

async fn wait_until_gone(fleet: &Fleet, secret: &str) -> Result<()> {
    eventually(&format!("{secret} is gone"), || async {
        fleet.hub_api.admin().get(fleet.secret_path(secret)).send().await?.status_message(404).map(drop)
    })
    .await
}

/// Waits for a 503 that names `cause`.
async fn wait_until_refused(fleet: &Fleet, name: &str, cause: &str) -> Result<()> {
    eventually(&format!("{name} is refused, since {cause:?}"), || async {
        let message = call(fleet, name).await?.status_message(503)?;
        ensure!(message.contains(cause), "{message}");
        Ok(())
    })
    .await
}

/// The agent chart's values for joining by public key.
async fn by_key_values(fleet: &Fleet) -> Result<Value> {
    let published = fleet.hub_api.get("/api/v1/namespaces/spokegate/configmaps/spokegate-fleet-ca").await?;
    let addresses: Vec<_> = published["data"]["addresses"].as_str().context("no addresses")?.lines().collect();
    Ok(json!({"hub": {"addresses": addresses, "ca": published["data"]["ca.crt"]}}))
}

fn enrolment_path(fleet: &Fleet, name: &str) -> String {
    fleet.secret_path(&format!("spokegate-enrolment.{name}"))
}

async fn enrolment(fleet: &Fleet, name: &str) -> Result<Value> {
    Ok(serde_json::from_str(&fleet.hub_api.secret_text(enrolment_path(fleet, name), "enrolment.json").await?)?)
}
