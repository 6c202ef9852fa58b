//! The CLI, and other clients that use the kubeconfigs it prints.

mod clients;
mod contexts;
mod credentials;
mod doctor;
mod exec_plugin;
mod hub_outage;
mod join;
mod kubeconfig;
mod loader;
mod proxies;
mod status;
mod suspend;

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};
use spokegate_tests::{Fleet, SPOKES, SharedFleet, Tool};

/// A test that breaks something first joins an agent of its own, on the API server of `cluster1`.
static FLEET: SharedFleet = SharedFleet::new(|| {
    let builder = Fleet::builder().hub_values(json!({"userServer": {"domain": "gate.test"}}));
    builder.user("hub", "bob", &[]).user("hub", "system:admin", &["system:masters"]).user(
        "hub",
        "auditor",
        &["system:masters"],
    )
});

/// A new kubeconfig for the hub with this `user` entry.
fn hub_kubeconfig(fleet: &Fleet, user: Value) -> Result<PathBuf> {
    let config = spokegate_tests::kubeconfig("hub", fleet.hub_api.address, &fleet.hub_api.ca_file, user);
    fleet.file(&format!("{}/config", rand::random::<u64>()), config)
}

fn cli_as(fleet: &Fleet, user: Value) -> Result<Tool> {
    Ok(fleet.spokegate().env("KUBECONFIG", hub_kubeconfig(fleet, user)?))
}

/// With a context whose cluster entry is `cluster`, by default with the gateway's CA.
fn cli_through_gateway(fleet: &Fleet, mut cluster: Value, user: Value) -> Result<Tool> {
    if cluster["certificate-authority"].is_null() {
        cluster["certificate-authority"] = json!(fleet.ca_file());
    }
    let config = json!({
        "current-context": "other",
        "contexts": [{"name": "other", "context": {"cluster": "other", "user": "me"}}],
        "clusters": [{"name": "other", "cluster": cluster}],
        "users": [{"name": "me", "user": user}],
    });
    let file = fleet.file(&format!("{}/config", rand::random::<u64>()), config.to_string())?;
    Ok(fleet.spokegate().env("KUBECONFIG", file))
}

/// As an ordinary user, who may not read Spokes.
fn cli_as_alice(fleet: &Fleet) -> Result<Tool> {
    cli_as(fleet, json!({"token": fleet.alice()}))
}

/// The flags with which a command need not ask the hub's API server.
fn gateway_flags(fleet: &Fleet) -> [String; 2] {
    [format!("--server={}", fleet.url()), format!("--certificate-authority={}", fleet.ca_file().display())]
}

async fn join_another(fleet: &Fleet, name: &str) -> Result<()> {
    fleet.add_cluster_on(name, &fleet.cluster("cluster1").api).await?;
    fleet.join(name).await
}

/// A Spoke that no agent joins.
async fn create_spoke(fleet: &Fleet, name: &str, labels: Value) -> Result<Value> {
    let metadata = json!({"name": name, "labels": labels});
    fleet
        .hub_api
        .create(SPOKES, json!({"apiVersion": "spokegate.io/v1alpha1", "kind": "Spoke", "metadata": metadata}))
        .await
}
