//! `spokegate join --bind`, as the manual uses it.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use spokegate_tests::Markdown;

use crate::{FLEET, cli_as};

/// k3s and OpenShift give their first admin such a name.
#[tokio::test]
async fn the_manual_binds_a_reserved_hub_name_in_its_mapped_form() -> Result<()> {
    let fleet = FLEET.get().await?;
    let page = Markdown(include_str!("../../../docs/guides/add-cluster.md"));
    let commands = page.section("Add a cluster")?.scripts().into_iter().next().context("no commands")?;
    let (join, _) = commands.split_once(" | helm install").context("no join")?;
    let (token, join) = (fleet.hub_api.token("system:admin"), join.replace("cluster1", "first"));
    let cli = cli_as(fleet, json!({"token": token}))?;

    let output = cli.output(join.split(' ').skip(1)).await?;
    assert!(output.stderr.contains(r#""cluster:hub:system:admin""#), "{}", output.stderr);
    let cluster = fleet.add_cluster_on("first", &fleet.cluster("cluster1").api).await?;
    cluster.agent.install(serde_saphyr::from_str(&output.stdout)?).await?;
    fleet.wait_until_served("first").await?;
    let kubectl = fleet.kubectl("first", token);
    kubectl.run(["get", "pods", "--all-namespaces"]).await?;
    assert!(kubectl.fails(["get", "secrets"]).await?.contains("forbidden"));

    let values = cli.run(["join", "second", "--bind=edit", "--identity-prefix=hub:", "-o", "json"]).await?;
    let values: Value = serde_json::from_str(&values)?;
    assert_eq!(values["identity"], json!({"prefix": "hub:"}));
    assert_eq!(values["bindings"], json!([{"clusterRole": "edit", "users": ["hub:cluster:hub:system:admin"]}]));
    assert!(cli.fails(["join", "third", "--bind=edit", "--identity-prefix=system:"]).await?.contains("reserved"));
    Ok(())
}
