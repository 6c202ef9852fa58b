//! A backup that the last release's manual made, restored onto a hub of this commit.

use anyhow::{Context, Result};
use spokegate_tests::*;

use crate::steps::shell;

/// The commands that the released manual gives to back up, and to restore.
fn released_commands() -> Result<(String, String)> {
    let page = std::fs::read_to_string(Version::last_release()?.charts.with_file_name("docs").join("certificates.md"))?;
    let mut blocks = Markdown(&page).section("Backup and restore")?.blocks().map(|(_, commands)| commands.into());
    blocks.next().zip(blocks.next()).context("the manual has no such commands")
}

async fn check_agent_returns(name: &str, restore: &str) -> Result<()> {
    let released = Version::last_release()?;
    let fleet = Fleet::builder().name(name).version(released.clone()).clusters(0).hub_replicas(1).start().await?;
    fleet.add_cluster_on("edge", &fleet.hub_api).await?;
    fleet.join("edge").await?;
    fleet.wait_for_reason("edge", "Ready", "Ready").await?;
    shell(&fleet, &released)?.run([released_commands()?.0]).await?;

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

#[tokio::test]
async fn a_released_backup_restores_by_the_released_manual() -> Result<()> {
    check_agent_returns("upgrade-backup-kubectl", &released_commands()?.1).await
}

#[tokio::test]
async fn a_released_backup_restores_by_spokegate_restore() -> Result<()> {
    check_agent_returns("upgrade-backup-restore", "spokegate restore secrets.yaml spokes.yaml").await
}
