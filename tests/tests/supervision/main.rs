//! Failures inside one pod: of a task, of Envoy's configuration, and of the state directory.

mod health_port;
mod rejections;
mod state_dir;
mod tasks;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use spokegate_tests::*;
use tokio::sync::{Mutex, MutexGuard};

const NAMESPACE: &str = "spokegate";

static FLEET: SharedFleet = SharedFleet::new(Fleet::builder);

/// One test at a time.
async fn fleet() -> Result<(&'static Fleet, MutexGuard<'static, ()>)> {
    static SERIAL: Mutex<()> = Mutex::const_new(());
    let (serial, fleet) = (SERIAL.lock().await, FLEET.get().await?);
    wait_until_served(fleet).await?;
    Ok((fleet, serial))
}

async fn wait_until_served(fleet: &Fleet) -> Result<()> {
    fleet.hub.wait_until_ready().await?;
    fleet.cluster("cluster1").agent.wait_until_ready().await?;
    wait_for_status(&alice(fleet), "/cluster1/version", 200).await.map(drop)
}

fn alice(fleet: &Fleet) -> Client {
    fleet.client().token(fleet.alice())
}

/// Returns the body.
async fn wait_for_status(client: &Client, target: &str, status: u16) -> Result<String> {
    eventually(&format!("{target} answers {status}"), || async {
        let response = client.get(target).send().await?;
        ensure!(response.status == status, "{response:?}");
        Ok(response.text())
    })
    .await
}

/// Waits until `target` answers 503 with this cause.
async fn wait_for_failure(client: &Client, target: &str, cause: &str) -> Result<()> {
    eventually(&format!("{target} fails with {cause:?}"), || async {
        let response = client.get(target).send().await?;
        ensure!(response.status == 503 && response.text().contains(cause), "{response:?}");
        Ok(())
    })
    .await
}

fn probes(pod: &Pod) -> Client {
    Client::plain(pod.addresses.health)
}

async fn wait_for_metric(pod: &Pod, series: &str, value: f64) -> Result<()> {
    eventually(&format!("{series} of {} is {value}", pod.name), || async {
        let now = pod.metric(series).await?;
        ensure!(now == value, "it is {now}");
        Ok(())
    })
    .await
}

/// What kubelet does when /healthz fails. Envoy's container keeps running.
async fn restart_sidecar(pod: &Pod) -> Result<()> {
    pod.sidecar.kill();
    pod.sidecar.start()?;
    pod.wait_until_ready().await
}
