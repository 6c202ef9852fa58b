//! A backup that the last release's manual made, restored onto a hub of this commit.

use anyhow::{Context, Result};
use spokegate_tests::*;

use crate::steps::shell;

#[tokio::test]
async fn a_backup_by_the_released_manual_brings_a_released_agent_back_to_a_new_hub() -> Result<()> {
    let released = Version::last_release()?;
    let page = std::fs::read_to_string(released.charts.with_file_name("docs").join("certificates.md"))?;
    let mut blocks = Markdown(&page).section("Backup and restore")?.blocks().map(|(_, commands)| commands);
    let (back_up, restore) = blocks.next().zip(blocks.next()).context("the manual has no such commands")?;

    let fleet = Fleet::builder().name("upgrade-backup").version(released.clone()).clusters(0).hub_replicas(1);
    let fleet = fleet.start().await?;
    fleet.add_cluster_on("edge", &fleet.hub_api).await?;
    fleet.join("edge").await?;
    fleet.wait_for_reason("edge", "Ready", "Ready").await?;
    shell(&fleet, &released)?.run([back_up]).await?;

    let (hub, kubectl) = (fleet.hub.pod(0), fleet.hub_api.kubectl());
    hub.kill();
    fleet.hub.remove_pod(&hub).await?;
    kubectl.run(["delete", "spokes", "--all"]).await?;
    kubectl.run(["-n", "spokegate", "delete", "secrets,configmaps,leases", "--all"]).await?;
    fleet.hub.set_version(Version::current()?);
    fleet.install_hub().await?;

    shell(&fleet, &Version::current()?)?.run([restore]).await?;
    fleet.wait_for_reason("edge", "Ready", "Ready").await?;
    fleet.wait_until_served("edge").await
}
