//! The runs with an agent for each Spoke: join, call, idle, and on one replica add a cluster and restart the hub.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use serde_json::json;
use spokegate_storage::join_bundle::JoinBundle;
use spokegate_tests::{
    Fleet, Pod, Process, eventually_within,
    usage::{anonymous_mebibytes, cpu_seconds, descriptors},
};

use crate::{
    hub::{self, CONCURRENT_CALLS, TIMEOUT, name, pids, settle, share, wait_for_metric, writes},
    results::{Results, record},
};

/// An agent holds up to six descriptors, and a process may have 20,000.
const AGENTS_PER_PROCESS: usize = 1_250;
const RECONCILE_TIME_PER_SPOKE: Duration = Duration::from_millis(20);

pub async fn on_one_replica(spokes: usize, idle: Duration) -> Result<Results> {
    let fleet = hub::start(Fleet::builder().name(&format!("scale-{spokes}"))).await?;
    let mut results = Results::new();
    let (bundles, mut processes) = join_and_idle(&fleet, spokes, idle, &mut results).await?;

    let start = Instant::now();
    let last = register(&fleet, spokes..spokes + 1).await?;
    processes.extend(start_agents(&fleet, "last", &last)?);
    call_each(&fleet, &last).await?;
    record(&mut results, "seconds to add one and answer", start.elapsed().as_secs_f64());

    let (writes_before, hub) = (settle(&fleet).await?, fleet.hub.pod(0));
    hub.kill();
    let start = Instant::now();
    hub.start().await?;
    call_each(&fleet, &bundles).await?;
    record(&mut results, "seconds until all answer, after kill", start.elapsed().as_secs_f64());
    // A new leader takes this long to reconcile every Spoke.
    tokio::time::sleep(RECONCILE_TIME_PER_SPOKE * spokes as u32).await;
    record(&mut results, "writes after kill", settle(&fleet).await? - writes_before);
    Ok(results)
}

pub async fn on_two_replicas(spokes: usize, idle: Duration) -> Result<Results> {
    let fleet = hub::start(Fleet::builder().name(&format!("scale-{spokes}-two")).hub_replicas(2)).await?;
    // The harness's load balancer would need two descriptors for each tunnel, so agents get both replicas' addresses.
    let addresses: Vec<_> = fleet.hub.pods().iter().map(|pod| pod.addresses.tunnels).collect();
    let server = json!({"entrypointAddress": addresses[0].ip(), "port": addresses[0].port(), "addresses": addresses});
    fleet.hub.upgrade(json!({"proxyServer": server})).await?;
    let mut results = Results::new();
    let _agents = join_and_idle(&fleet, spokes, idle, &mut results).await?;
    for (number, pod) in (1..).zip(fleet.hub.pods()) {
        record(&mut results, format!("tunnels on replica {number}"), pod.metric("spokegate_tunnels").await?);
    }
    Ok(results)
}

/// Returns the join bundles, and the processes of the agents.
async fn join_and_idle(
    fleet: &Fleet,
    spokes: usize,
    idle: Duration,
    results: &mut Results,
) -> Result<(Vec<String>, Vec<Process>)> {
    let pods = fleet.hub.pods();
    let total = |role: usize, usage: fn(&[u32]) -> Result<f64>| {
        pods.iter().map(|pod| usage(&[pids(pod)?[role]])).sum::<Result<f64>>()
    };
    let both = |usage| anyhow::Ok([total(0, usage)?, total(1, usage)?]);
    record(results, "spokes", spokes as f64);
    record(results, "replicas", pods.len() as f64);
    let empty = both(anonymous_mebibytes)?;

    let start = Instant::now();
    let bundles = register(fleet, 0..spokes).await?;
    record(results, "seconds to write the bundles", start.elapsed().as_secs_f64());
    let start = Instant::now();
    let processes = start_agents(fleet, "first", &bundles)?;
    wait_for_metric(&pods[0], "spokegate_spokes{state=\"ready\"}", spokes).await?;
    call_each(fleet, &bundles).await?;
    record(results, "seconds to join and answer", start.elapsed().as_secs_f64());

    // The leader resyncs each agent once within this time of its join, and then every 8 to 20 minutes.
    tokio::time::sleep(RECONCILE_TIME_PER_SPOKE * spokes as u32).await;
    let writes_before = settle(fleet).await?;
    let sessions = || try_join_all(pods.iter().map(|pod| pod.metric("spokegate_control_sessions_total")));
    let sessions_before: f64 = sessions().await?.iter().sum();
    let (cpu_before, start) = (both(cpu_seconds)?, Instant::now());
    tokio::time::sleep(idle).await;
    let (cpu, seconds) = (both(cpu_seconds)?, start.elapsed().as_secs_f64());
    record(results, "idle control sessions", sessions().await?.iter().sum::<f64>() - sessions_before);
    record(results, "idle writes, but for the Lease", writes(fleet).await? - writes_before);
    // A pool that has closed would understate memory use.
    call_each(fleet, &bundles).await?;
    let memory = both(anonymous_mebibytes)?;
    for (index, role) in ["sidecar", "Envoy"].into_iter().enumerate() {
        let millicores = (cpu[index] - cpu_before[index]) / seconds * 1000.0;
        record(results, format!("idle millicores per 1,000 clusters, {role}"), millicores * 1000.0 / spokes as f64);
        record(results, format!("KiB a cluster, {role}"), (memory[index] - empty[index]) * 1024.0 / spokes as f64);
    }
    record(results, "descriptors of the first sidecar", descriptors(pids(&pods[0])?[0])? as f64);
    Ok((bundles, processes))
}

/// Creates Spokes, and returns their join bundles.
pub async fn register(fleet: &Fleet, indices: Range<usize>) -> Result<Vec<String>> {
    hub::register(fleet, indices.clone()).await?;
    let (admin, connection) = (fleet.hub_api.admin().http2(), fleet.hub_api.admin().http2().connect().await?);
    let bundle = async |index| {
        let path = fleet.secret_path(&format!("{}-join", name(index)));
        let read = || async { admin.get(&path).send_on(&mut share(&connection)?).await?.ok() };
        let secret = eventually_within(TIMEOUT, "the hub writes a join bundle", read).await?;
        anyhow::Ok(String::from_utf8(BASE64_STANDARD.decode(secret["data"]["bundle"].as_str().context("no bundle")?)?)?)
    };
    stream::iter(indices).map(bundle).buffered(CONCURRENT_CALLS).try_collect().await
}

pub fn start_agents(fleet: &Fleet, label: &str, bundles: &[String]) -> Result<Vec<Process>> {
    let start = |(index, bundles): (usize, &[String])| {
        let name = format!("agents-{label}-{index}");
        let file = fleet.file(&name, bundles.join("\n"))?;
        fleet.spawn(&name, &std::env::current_exe()?, ["--agents".into(), file.into_os_string()])
    };
    bundles.chunks(AGENTS_PER_PROCESS).enumerate().map(start).collect()
}

/// Returns when each cluster has served a request through the gateway. The replicas take an equal share.
pub async fn call_each(fleet: &Fleet, bundles: &[String]) -> Result<()> {
    let pods = fleet.hub.pods();
    let shares = bundles.chunks(bundles.len().div_ceil(pods.len()));
    try_join_all(pods.into_iter().zip(shares).map(|(pod, share)| call_through(fleet, pod, share))).await.map(drop)
}

async fn call_through(fleet: &Fleet, pod: Arc<Pod>, bundles: &[String]) -> Result<()> {
    let client = fleet.client().at(pod.addresses.users).token(fleet.alice()).http2();
    let connection = eventually_within(TIMEOUT, "the gateway listens", || client.connect()).await?;
    let call = async |bundle: &String| {
        let cluster = JoinBundle::decode(bundle)?.enrolment().context("no join certificate")?.0.clone();
        let responds = || async {
            let response = client.get(format!("/{cluster}/version")).send_on(&mut share(&connection)?).await?;
            ensure!(response.success()?.text() == cluster.service_proxy_host(), "another cluster responded");
            Ok(())
        };
        eventually_within(TIMEOUT, &format!("{cluster} responds"), responds).await
    };
    stream::iter(bundles).map(call).buffer_unordered(CONCURRENT_CALLS).try_collect().await
}
