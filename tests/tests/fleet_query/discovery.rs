//! Merged discovery, and a CRD that one cluster lacks.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{FLEET, ONLINE, columns, kubectl};

/// So the gateway's own table of built-in resources is right.
#[tokio::test]
async fn api_resources_are_those_of_the_cluster_that_has_them_all_but_for_the_verbs() -> Result<()> {
    let fleet = FLEET.get().await?;
    let resources = async |kubectl: spokegate_tests::Tool| -> Result<Vec<String>> {
        let wide = kubectl.run(["api-resources", "-o", "wide", "--verbs=list"]).await?;
        let is_verbs = |word: &&str| word.split(',').any(|verb| verb == "list");
        Ok(wide
            .lines()
            .map(|line| Vec::from_iter(line.split_whitespace().filter(|it| !is_verbs(it))).join(" "))
            .collect())
    };
    let direct = resources(fleet.cluster("cluster2").api.kubectl()).await?;
    ensure!(direct.len() > 50, "{direct:?}");
    assert_eq!(resources(kubectl(fleet, "all")).await?, direct);
    assert_eq!(kubectl(fleet, "all").run(["api-resources", "--verbs=delete", "-o", "name"]).await?, "");

    let alice = fleet.client().token(fleet.alice());
    let legacy = async |path: &str| alice.get(format!("/_fleet/all{path}")).send().await?.ok();
    let groups = |list: &Value| {
        Vec::from_iter(list["groups"].as_array().into_iter().flatten().map(|it| it["preferredVersion"].clone()))
    };
    assert_eq!(groups(&legacy("/apis").await?), groups(&fleet.cluster("cluster2").api.get("/apis").await?));
    assert_eq!(legacy("/apis/example.com/v1").await?["resources"][0]["kind"], "Widget");
    assert_eq!(legacy("/api").await?["versions"][0], "v1");
    Ok(())
}

#[tokio::test]
async fn a_kind_that_one_cluster_lacks_is_empty_there() -> Result<()> {
    let fleet = FLEET.get().await?;
    let kubectl = kubectl(fleet, "only/cluster1,cluster2").args(["-n", "demo"]);
    let table = kubectl.output(["get", "wi"]).await?;
    assert_eq!(columns(&table.stdout, 4), ["CLUSTER NAME OBJECT CLUSTER", "cluster2 first ann", "cluster2 second ben"]);
    assert_eq!(table.stderr, "");
    for size in ["--chunk-size=0", "--chunk-size=1"] {
        let listed = kubectl.run(["get", "widgets", "-o", "name", size]).await?;
        assert_eq!(listed, "widget.example.com/first@cluster2\nwidget.example.com/second@cluster2\n");
    }
    Ok(())
}

#[tokio::test]
async fn explain_and_version_work() -> Result<()> {
    let kubectl = kubectl(FLEET.get().await?, ONLINE);
    for (args, part) in [
        (&["explain", "widgets.spec.owner"][..], "Who has the widget."),
        (&["explain", "configmaps.immutable"], "FIELD: immutable <boolean>"),
        (&["explain", "configmaps.immutable", "--output=plaintext-openapiv2"], "immutable <boolean>"),
        (&["version"], "Server Version: v1."),
    ] {
        let printed = kubectl.run(args).await?;
        ensure!(printed.contains(part), "{args:?}: {printed}");
    }
    Ok(())
}
