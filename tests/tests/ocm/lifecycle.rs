//! One cluster with a real agent, from its acceptance to its removal.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{Fleet, Markdown, eventually, ocm::*, tools, with_timeout};

use crate::fixture::*;

const NAME: &str = "cluster1";
const IDENTITY: &str = "/api/v1/namespaces/spokegate-agent/secrets/spokegate-agent-identity";
const CONFIG_MAPS: &str = "/cluster1/api/v1/namespaces/demo/configmaps";

async fn wait_for_status(fleet: &Fleet, wanted: u16) -> Result<()> {
    eventually(&format!("alice gets a {wanted}"), || async {
        let response = fleet.client().token(fleet.alice()).get(CONFIG_MAPS).send().await?;
        ensure!(response.status == wanted, "{response:?}");
        Ok(())
    })
    .await
}

/// The first example of the manual, whose bindings give the group `ops` the role `view`.
fn manuals_values() -> Result<Value> {
    let page = fs::read_to_string(tools::root().join("docs/guides/ocm.md"))?;
    let (_, yaml) = Markdown(&page).blocks().find(|(it, _)| *it == "yaml").context("no values")?;
    Ok(serde_saphyr::from_str::<Value>(yaml)?["ocm"].take())
}

#[tokio::test]
async fn a_cluster_joins_by_itself_and_follows_its_managed_cluster() -> Result<()> {
    let hub = Hub::start(Fleet::builder().name("ocm-lifecycle"), manuals_values()?).await?;
    let (fleet, api, cluster) = (&hub.fleet, hub.api(), hub.fleet.cluster(NAME));
    let _work_agent = start_work_agent(fleet, &cluster).await?;
    register(api, NAME, true, json!({SET_LABEL: "prod"})).await?;
    wait_for_condition(api, NAME, "Available", "False", "AwaitingKey").await?;
    let agent = start_agent(fleet, &cluster).await?;
    wait_for_condition(api, NAME, "Available", "True", "Ready").await?;
    wait_for_condition(api, NAME, "Progressing", "False", "Completed").await?;
    wait_for_status(fleet, 200).await?;
    fleet.client().token(fleet.alice()).get("/cluster1/api/v1/namespaces").send().await?.ok()?;
    let key = cluster.api.secret_text(IDENTITY, "tls.key").await?;
    let status = api.get(addon_path(NAME)).await?["status"].take();
    ensure!(status["registrations"].is_null() && status["healthCheck"]["mode"] == "Customized", "{status}");

    // OCM loses sight of it.
    let mut watch = fleet.client().token(fleet.alice()).get(format!("{CONFIG_MAPS}?watch=1")).stream().await?;
    for available in ["False", "Unknown"] {
        set_available(api, NAME, available).await?;
    }
    wait_for_condition(api, NAME, "Available", "Unknown", "Test").await?;

    // Meanwhile the fleet CA rotates, which changes the ManifestWork but neither the pods nor the key.
    let before = api.get(work_path(NAME)).await?;
    fleet.spokegate().run(["rotate-ca"]).await?;
    let after = eventually("the ManifestWork has the new CA", || async {
        let published = api.get("/api/v1/namespaces/spokegate/configmaps/spokegate-fleet-ca").await?;
        let work = api.get(work_path(NAME)).await?;
        let ca = agent_settings(&work)?["hub"]["ca"].take();
        ensure!(ca == published["data"]["ca.crt"] && ca != agent_settings(&before)?["hub"]["ca"], "not yet");
        Ok(work)
    })
    .await?;
    assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
    assert_eq!(manifest(&after, "Deployment")?, manifest(&before, "Deployment")?);
    wait_for_condition(api, NAME, "ManifestApplied", "True", "AddonManifestApplied").await?;
    assert_eq!(cluster.api.secret_text(IDENTITY, "tls.key").await?, key);
    assert_eq!(condition(&api.get(addon_path(NAME)).await?, "Available")["status"], "Unknown");
    cluster.api.create("/api/v1/namespaces/demo/configmaps", json!({"metadata": {"name": "later"}})).await?;
    while watch.next_json().await?["object"]["metadata"]["name"] != "later" {}
    set_available(api, NAME, "True").await?;

    // The hub's admin denies it, and accepts it again.
    accept(api, NAME, false).await?;
    with_timeout("the end of the watch", async { while let Ok(Some(_)) = watch.next_chunk().await {} }).await?;
    wait_for_status(fleet, 503).await?;
    ensure!(fleet.wait_for_reason(NAME, "Ready", "Suspended").await?.contains("hubAcceptsClient"));
    assert_eq!(fleet.spoke(NAME).await?["spec"]["suspended"], false);
    accept(api, NAME, true).await?;
    wait_for_status(fleet, 200).await?;

    // The agent is reinstalled.
    agent.kill();
    cluster.api.delete(IDENTITY).await?;
    let agent = start_agent(fleet, &cluster).await?;
    fleet.wait_for_event(NAME, "AgentKeyChanged").await?;
    agent.wait_until_ready().await?;
    wait_for_status(fleet, 200).await?;

    api.delete(cluster_path(NAME)).await?;
    wait_until_gone(api, &spoke_path(NAME)).await?;
    wait_for_status(fleet, 503).await?;
    wait_until_gone(&cluster.api, "/apis/apps/v1/namespaces/spokegate-agent/deployments/spokegate-agent").await?;
    wait_until_gone(api, &work_path(NAME)).await
}
