//! A hub that is rolled back to the last release, under an agent of this commit.

use anyhow::{Result, ensure};
use serde_json::json;
use spokegate_tests::*;

#[tokio::test]
async fn a_hub_that_is_rolled_back_takes_the_lease_and_configures_an_upgraded_agent() -> Result<()> {
    let fleet = Fleet::builder().hub_replicas(1).start().await?;
    let upgraded = fleet.hub.pod(0);
    fleet.hub.set_version(Version::last_release()?);
    fleet.hub.configure(json!({})).await?;
    fleet.hub.add_pod().await?;
    fleet.hub.remove_pod(&upgraded).await?;

    fleet.expose("[{namespace: demo, service: added}]").await?;
    let api = &fleet.cluster("cluster1").api;
    eventually("the agent has stored an update with no version", || async {
        let secret = "/api/v1/namespaces/spokegate-agent/secrets/spokegate-agent-identity";
        ensure!(api.secret_text(secret, "identity.json").await?.contains("\"added\""));
        Ok(())
    })
    .await?;
    fleet.wait_until_served("cluster1").await
}
