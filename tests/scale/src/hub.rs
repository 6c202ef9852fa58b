//! What each run does with the hub: starts it, registers Spokes, and reads its counts.

use std::{ops::Range, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use spokegate_tests::{Builder, Connection, Fleet, Pod, SPOKES, eventually_within, usage};

pub const CONCURRENT_CALLS: usize = 32;
pub const TIMEOUT: Duration = Duration::from_secs(900);
/// A hub that has written nothing for this long has finished.
const SETTLE_TIME: Duration = Duration::from_secs(5);
const ALLOWLIST_ENTRIES: usize = 300;

pub fn name(index: usize) -> String {
    format!("c{index}")
}

pub fn spoke(index: usize) -> Value {
    json!({"apiVersion": "spokegate.io/v1alpha1", "kind": "Spoke", "metadata": {"name": name(index)}})
}

pub async fn start(builder: Builder) -> Result<Fleet> {
    // Under a memory limit that is too small, Envoy would shed the load that is being measured.
    let values = json!({"envoy": {"resources": {"limits": {"memory": "4Gi"}}}});
    let fleet = builder.clusters(0).hub_values(values).start().await?;
    let entry =
        |number| format!("- {{namespace: team-{}, service: web-{number}, port: 8080, protocol: http}}\n", number % 10);
    fleet.expose((0..ALLOWLIST_ENTRIES).map(entry).collect::<String>()).await?;
    wait_for_metric(&fleet.hub.pod(0), "spokegate_exposed_services", ALLOWLIST_ENTRIES).await?;
    Ok(fleet)
}

/// Of the sidecar and of Envoy.
pub fn pids(pod: &Pod) -> Result<Vec<u32>> {
    usage::pids([&pod.sidecar, &pod.envoy])
}

pub async fn register(fleet: &Fleet, indices: Range<usize>) -> Result<()> {
    let (admin, connection) = (fleet.hub_api.admin().http2(), fleet.hub_api.admin().http2().connect().await?);
    let create = async |index| admin.post(SPOKES).json(&spoke(index)).send_on(&mut share(&connection)?).await?.ok();
    stream::iter(indices).map(create).buffer_unordered(CONCURRENT_CALLS).try_for_each(async |_| Ok(())).await
}

pub fn share(connection: &Connection) -> Result<Connection> {
    connection.share().context("the connection is not HTTP/2")
}

pub async fn wait_for_metric(pod: &Pod, series: &str, wanted: usize) -> Result<()> {
    eventually_within(TIMEOUT, series, || async {
        let value = pod.metric(series).await?;
        ensure!(value as usize == wanted, "it is {value}, not {wanted}");
        Ok(())
    })
    .await
}

/// Waits until the hub has stopped writing, and returns the count of writes so far.
pub async fn settle(fleet: &Fleet) -> Result<f64> {
    eventually_within(TIMEOUT, "the hub stops writing", || async {
        let before = writes(fleet).await?;
        tokio::time::sleep(SETTLE_TIME).await;
        ensure!(writes(fleet).await? == before, "it still writes");
        Ok(before)
    })
    .await
}

/// By the API server's own count, to the kinds that the hub and the OCM add-on write, besides Leases.
pub async fn writes(fleet: &Fleet) -> Result<f64> {
    let of_hub = ["spokes", "accesspolicies", "secrets", "configmaps", "events"];
    let of_addon = ["manifestworks", "managedclusteraddons", "clustermanagementaddons"];
    writes_to(fleet, &[&of_hub[..], &of_addon].concat()).await
}

pub async fn writes_to(fleet: &Fleet, resources: &[&str]) -> Result<f64> {
    let metrics = fleet.hub_api.admin().get("/metrics").send().await?.success()?.text();
    let has_any =
        |line: &str, label: &str, values: &[&str]| values.iter().any(|it| line.contains(&format!(",{label}=\"{it}\"")));
    let counts = metrics.lines().filter(|line| {
        line.starts_with("apiserver_request_total{")
            && has_any(line, "verb", &["POST", "PUT", "PATCH", "APPLY", "DELETE"])
            && has_any(line, "resource", resources)
    });
    let total =
        counts.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?)).sum::<Result<f64>>()?;
    ensure!(total > 0.0, "the API server's metrics count no write at all");
    Ok(total)
}
