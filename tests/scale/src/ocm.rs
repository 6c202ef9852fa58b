//! The OCM add-on, started on a hub that has its ManagedClusters already. No agent runs.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use spokegate_tests::{
    ApiServer, Fleet, SPOKES, eventually_within,
    ocm::{ADDON_API, WORK_API, addon_path, install_crds, new_condition, new_key, register, report},
    usage,
};

use crate::{
    hub::{CONCURRENT_CALLS, TIMEOUT, name, settle, writes},
    results::{Results, record},
};

pub async fn measure(clusters: usize, idle: Duration) -> Result<Results> {
    let builder = Fleet::builder().name("scale-ocm").clusters(0).hub_values(json!({"ocm": {"enabled": true}}));
    let (fleet, mut results) = (builder.start_api_servers().await?, Results::new());
    let api = &*fleet.hub_api;
    install_crds(api, |_| true).await?;
    fleet.install_hub().await?;
    record(&mut results, "ManagedClusters", clusters as f64);
    let names = || stream::iter(0..clusters).map(name);
    names().map(|name| add_cluster(api, name)).buffer_unordered(CONCURRENT_CALLS).try_collect::<()>().await?;

    let start = Instant::now();
    let controller = fleet.start_integrations().await?;
    wait_for_count(api, &format!("{WORK_API}/manifestworks"), clusters).await?;
    record(&mut results, "seconds until all have a ManifestWork", start.elapsed().as_secs_f64());
    let start = Instant::now();
    let reports = names().map(|name| async move { report(api, &name, &new_key()?).await });
    reports.buffer_unordered(CONCURRENT_CALLS).try_collect::<()>().await?;
    wait_for_count(api, SPOKES, clusters).await?;
    record(&mut results, "seconds to report keys, and get Spokes", start.elapsed().as_secs_f64());

    let (settled, pids) = (settle(&fleet).await?, usage::pids([&controller.process])?);
    let cpu = usage::cpu_seconds(&pids)?;
    tokio::time::sleep(idle).await;
    record(&mut results, "idle writes, but for the Lease", writes(&fleet).await? - settled);
    record(&mut results, "idle millicores", (usage::cpu_seconds(&pids)? - cpu) * 1000.0 / idle.as_secs_f64());
    record(&mut results, "MiB", usage::anonymous_mebibytes(&pids)?);

    controller.process.terminate().await?;
    let controller = fleet.start_integrations().await?;
    let leads = || async {
        ensure!(controller.probe("/metrics").await?.contains("spokegate_leader 1"), "not yet");
        Ok(())
    };
    controller.process.wait_for("leads", leads).await?;
    record(&mut results, "writes after a restart", settle(&fleet).await? - settled);
    Ok(results)
}

/// With the ManagedClusterAddOn that addon-manager would make.
async fn add_cluster(api: &ApiServer, name: String) -> Result<()> {
    register(api, &name, true, json!({})).await?;
    let version = "addon.open-cluster-management.io/v1alpha1";
    let addon =
        json!({"apiVersion": version, "kind": "ManagedClusterAddOn", "metadata": {"name": "spokegate"}, "spec": {}});
    api.create(format!("{ADDON_API}/namespaces/{name}/managedclusteraddons"), addon).await?;
    let status = json!({"status": {"conditions": [new_condition("Configured", "True", "ConfigurationsConfigured")]}});
    api.patch(format!("{}/status", addon_path(&name)), status).await.map(drop)
}

async fn wait_for_count(api: &ApiServer, path: &str, wanted: usize) -> Result<()> {
    eventually_within(TIMEOUT, path, || async {
        let page = api.get(format!("{path}?limit=1")).await?;
        let remaining = page["metadata"]["remainingItemCount"].as_u64().unwrap_or_default() as usize;
        let count = remaining + page["items"].as_array().map_or(0, Vec::len);
        ensure!(count == wanted, "there are {count}");
        Ok(())
    })
    .await
}
