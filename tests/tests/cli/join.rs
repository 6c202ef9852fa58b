//! `spokegate join --bind`, as the manual uses it, and `--label`.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use spokegate_tests::{Markdown, SPOKES};

use crate::{FLEET, cli_as, join_another};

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

#[tokio::test]
async fn labels_go_on_the_spoke_and_a_later_join_merges_its_own() -> Result<()> {
    let fleet = FLEET.get().await?;
    let join = fleet.spokegate().args(["join", "tagged"]);
    let labels = async || anyhow::Ok(fleet.spoke("tagged").await?["metadata"]["labels"].take());
    join.run(["--label", "region=eu,example.com/gpu=", "--label", "stage=test"]).await?;
    assert_eq!(labels().await?, json!({"region": "eu", "example.com/gpu": "", "stage": "test"}));
    join.run(["--label", "stage=live"]).await?;
    let mut expected = json!({"region": "eu", "example.com/gpu": "", "stage": "live"});
    assert_eq!(labels().await?, expected);

    join_another(fleet, "tagged").await?;
    fleet.wait_for_reason("tagged", "Ready", "Ready").await?;
    assert!(join.fails(["--label", "region=us"]).await?.contains("kubectl label spoke"));
    assert_eq!(labels().await?, expected);
    join.run(["--again", "--label", "region=us"]).await?;
    expected["region"] = json!("us");
    assert_eq!(labels().await?, expected);
    Ok(())
}

#[tokio::test]
async fn a_bad_label_is_explained_and_creates_no_spoke() -> Result<()> {
    let fleet = FLEET.get().await?;
    for (label, cause) in [
        ("region", "key=value"),
        ("my region=eu", "a label's key"),
        ("region=eu/west", "a label's value"),
        ("region=eu,region=us", "two values"),
    ] {
        let error = fleet.spokegate().fails(["join", "mislabelled", "--label", label]).await?;
        assert!(error.contains(cause), "{error}");
    }
    fleet.hub_api.admin().get(format!("{SPOKES}/mislabelled")).send().await?.status_message(404).map(drop)
}
