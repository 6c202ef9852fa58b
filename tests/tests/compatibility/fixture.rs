//! The fleet that these tests share.

use anyhow::Result;
use serde_json::json;
use spokegate_tests::*;

use crate::samples::Samples;

/// A hub that starts on the stored samples, and manages itself as the cluster `loopback`.
pub struct Fixture {
    pub fleet: Fleet,
    pub samples: Samples,
}

pub static FIXTURE: SharedFleet<Fixture> = SharedFleet::with_setup(|| Box::pin(start()));

async fn start() -> Result<Fixture> {
    let fleet = Fleet::builder().clusters(0).start_api_servers().await?;
    // An issuer has metrics even while it is down.
    let issuer = json!({"url": format!("https://{}", fleet.free_address()?), "audiences": ["gateway"]});
    let jwt = json!([{"issuer": issuer, "claimMappings": {"username": {"claim": "sub", "prefix": ""}}}]);
    fleet.hub.configure(json!({"authentication": {"jwt": jwt}})).await?;
    let samples = Samples::new(&fleet)?;
    fleet.hub_api.apply_yaml(&samples.fill(include_str!("samples/hub-v1.yaml"))).await?;
    fleet.install_hub().await?;

    fleet.hub_api.create_namespace("demo").await?;
    fleet.hub_api.bind(Some("demo"), "edit", "User", "alice").await?;
    fleet.hub_api.external_service("demo", "echo", samples.service.port()).await?;
    fleet.add_cluster_on("loopback", &fleet.hub_api).await?;
    fleet.join("loopback").await?;
    let set = json!({"metadata": {"labels": {"cluster.open-cluster-management.io/clusterset": "prod"}}});
    fleet.hub_api.patch(format!("{SPOKES}/loopback"), set).await?;
    fleet.wait_for_reason("loopback", "Ready", "Ready").await?;
    Ok(Fixture { fleet, samples })
}
