//! The commands of the Argo CD guide, on a Helm release.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use spokegate_tests::{Fleet, Markdown, ShownCommand, Tool, eventually, tools};

use crate::fixture::{apply_spoke, publish_ca};

/// Runs it from the top of the repository. It must print what the page shows, up to any `…`.
async fn run(fleet: &Fleet, ShownCommand { command, output }: &ShownCommand) -> Result<()> {
    let folders = [tools::pinned("helm")?, tools::pinned("kubectl")?].map(|program| program.with_file_name(""));
    let shell = Tool::new("/bin/sh").env("PATH", std::env::join_paths(folders)?);
    let shell = shell.env("KUBECONFIG", &fleet.hub_api.kubeconfig).env("CHECKOUT", tools::root());
    let printed = shell.run(["-ec", &format!("cd \"$CHECKOUT\"\n{command}")]).await?;
    ensure!(printed.starts_with(output.split('…').next().unwrap_or_default()), "{command}printed\n{printed}");
    Ok(())
}

#[tokio::test]
async fn the_guides_commands_publish_a_cluster_to_argo_cd() -> Result<()> {
    let commands = Markdown(include_str!("../../../docs/guides/argocd-flux.md")).section("Argo CD")?.shown_commands();
    let [upgrade, wait] = <[ShownCommand; 2]>::try_from(commands).ok().context("the guide has other commands")?;
    let fleet = Fleet::builder().clusters(0).helm_releases().start_api_servers().await?;
    fleet.hub.configure(json!({})).await?;
    fleet.hub_api.create_namespace("argocd").await?;
    publish_ca(&fleet, Some("first")).await?;
    eventually("the CRD is served", || apply_spoke(&fleet, "cluster1", json!({}))).await?;

    run(&fleet, &upgrade).await?;
    // The harness starts a pod from the manifests that it has read, and this reads the upgraded ones.
    fleet.hub.configure(json!({})).await?;
    let _pod = fleet.start_integrations().await?;
    fleet.wait_for_reason("cluster1", "ArgoCDSecretPublished", "Published").await?;
    run(&fleet, &wait).await?;
    fleet.hub_api.get("/api/v1/namespaces/argocd/secrets/spokegate-cluster1").await.map(drop)
}
