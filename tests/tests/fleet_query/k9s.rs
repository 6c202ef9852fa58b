//! Real k9s on the context `fleet`, in a pseudo-terminal.

use std::fs;

use anyhow::{Result, ensure};
use spokegate_tests::{Tool, eventually, tools};

use crate::{FLEET, fleet_kubeconfig, pod, twins};

/// Without the check for a new release, k9s contacts only the gateway.
const CONFIG: &str = "k9s: {skipLatestRevCheck: true}\n";

/// Waits for the rows of `view` that have `name`: they must be those of both clusters, and then of one.
async fn assert_twins_stay_apart(view: &str, namespace: &str, name: &str) -> Result<()> {
    let fleet = FLEET.get().await?;
    fleet.file(&format!("k9s-{view}/config.yaml"), CONFIG)?;
    let (screen, log) = (fleet.logs().join(format!("k9s-{view}.screen")), fleet.logs().join(format!("k9s-{view}.log")));
    let terminal = Tool::new(tools::client_file("bin/python")?)
        .args(["-c", include_str!("terminal.py")])
        .args([&screen, &tools::client_file("bin/k9s")?])
        .args(["--logFile".into(), log])
        .env("K9S_CONFIG_DIR", fleet.path(&format!("k9s-{view}")))
        .env("KUBECONFIG", fleet_kubeconfig(fleet, view, "partial/all")?)
        .env("TERM", "xterm")
        .env("USER", "alice")
        .env("LANG", "C.UTF-8");
    let _running = terminal.spawn(["--splashless", "--headless", "--namespace", namespace, "--command", view])?;
    let shows = |clusters: &'static [&'static str]| {
        let screen = &screen;
        eventually("k9s shows a row for each twin", move || async move {
            let screen = fs::read_to_string(screen)?;
            let rows: Vec<_> = screen.lines().filter(|line| line.contains(name)).collect();
            let has = |cluster: &&str| rows.iter().any(|row| row.contains(cluster));
            ensure!(rows.len() == clusters.len() && clusters.iter().all(has), "{screen}");
            Ok(())
        })
    };
    shows(&["cluster1", "cluster2"]).await?;
    fleet.cluster("cluster1").api.delete(format!("/api/v1/namespaces/{namespace}/{view}/{name}")).await?;
    shows(&["cluster2"]).await
}

/// k9s reads pods with an informer.
#[tokio::test]
async fn twin_pods_are_two_rows_and_deleting_one_removes_one() -> Result<()> {
    let fleet = FLEET.get().await?;
    for cluster in ["cluster1", "cluster2"] {
        pod(fleet, cluster, "dns", "coredns").await?;
    }
    assert_twins_stay_apart("pods", "dns", "coredns").await
}

/// It reads a resource that it has no view of its own for as a Table.
#[tokio::test]
async fn so_are_twins_in_a_table() -> Result<()> {
    let fleet = FLEET.get().await?;
    twins(fleet, "tabled", &[]).await?;
    for cluster in ["cluster1", "cluster2"] {
        let range = serde_json::json!({"metadata": {"name": "defaults"}});
        fleet.cluster(cluster).api.create("/api/v1/namespaces/tabled/limitranges", range).await?;
    }
    assert_twins_stay_apart("limitranges", "tabled", "defaults").await
}
