//! One run: join, call, idle, add one, restart the hub.

use std::{
    collections::BTreeMap,
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use spokegate_storage::join_bundle::JoinBundle;
use spokegate_tests::{
    Connection, Fleet, Process, SPOKES, eventually_within,
    usage::{anonymous_mebibytes, cpu_seconds},
};

/// An agent holds up to six descriptors, and a process may have 20,000.
const AGENTS_PER_PROCESS: usize = 1_250;
const CONCURRENT_CALLS: usize = 32;
const TIMEOUT: Duration = Duration::from_secs(900);
/// A hub that has written nothing for this long has finished.
const SETTLE_TIME: Duration = Duration::from_secs(5);
const RECONCILE_TIME_PER_SPOKE: Duration = Duration::from_millis(20);

pub type Results = BTreeMap<&'static str, f64>;

fn name(index: usize) -> String {
    format!("c{index}")
}

pub async fn measure(spokes: usize, idle: Duration) -> Result<Results> {
    // Under a memory limit that is too small, Envoy would shed the load that is being measured.
    let values = json!({"envoy": {"resources": {"limits": {"memory": "4Gi"}}}});
    let fleet = Fleet::builder().name(&format!("scale-{spokes}")).clusters(0).hub_values(values).start().await?;
    let hub = fleet.hub.pod(0);
    let pids = || hub.sidecar.pid().zip(hub.envoy.pid()).map(<[u32; 2]>::from).context("the hub has ended");
    let memory = || pids()?.map(|pid| anonymous_mebibytes(&[pid])).into_iter().collect::<Result<Vec<_>>>();
    let mut results = Results::new();
    let mut record = |what, value: f64| {
        println!("{what:<36}{value:>10.1}");
        results.insert(what, value);
    };
    record("spokes", spokes as f64);
    let empty = memory()?;

    let start = Instant::now();
    let bundles = register(&fleet, 0..spokes).await?;
    record("seconds to write the bundles", start.elapsed().as_secs_f64());
    let start = Instant::now();
    let mut processes = start_agents(&fleet, "first", &bundles)?;
    wait_for_metric(&fleet, "spokegate_spokes{state=\"ready\"}", spokes).await?;
    call_each(&fleet, &bundles).await?;
    record("seconds to join and answer", start.elapsed().as_secs_f64());

    let writes_before = settle(&fleet).await?;
    let (cpu, start) = (cpu_seconds(&pids()?)?, Instant::now());
    tokio::time::sleep(idle).await;
    record("idle millicores", (cpu_seconds(&pids()?)? - cpu) / start.elapsed().as_secs_f64() * 1000.0);
    record("idle writes, but for the Lease", writes(&fleet).await? - writes_before);
    // A pool that has closed would understate memory use.
    call_each(&fleet, &bundles).await?;
    let each: Vec<f64> =
        memory()?.iter().zip(empty).map(|(full, empty)| (full - empty) * 1024.0 / spokes as f64).collect();
    record("KiB a cluster, sidecar", each[0]);
    record("KiB a cluster, Envoy", each[1]);

    let start = Instant::now();
    let last = register(&fleet, spokes..spokes + 1).await?;
    processes.extend(start_agents(&fleet, "last", &last)?);
    call_each(&fleet, &last).await?;
    record("seconds to add one and answer", start.elapsed().as_secs_f64());

    let writes_before = settle(&fleet).await?;
    hub.kill();
    let start = Instant::now();
    hub.start().await?;
    call_each(&fleet, &bundles).await?;
    record("seconds until all answer, after kill", start.elapsed().as_secs_f64());
    // A new leader takes this long to reconcile every Spoke.
    tokio::time::sleep(RECONCILE_TIME_PER_SPOKE * spokes as u32).await;
    record("writes after kill", settle(&fleet).await? - writes_before);
    Ok(results)
}

/// Creates Spokes, and returns their join bundles.
async fn register(fleet: &Fleet, indices: Range<usize>) -> Result<Vec<String>> {
    let (admin, connection) = (fleet.hub_api.admin().http2(), fleet.hub_api.admin().http2().connect().await?);
    let register = async |index| {
        let spoke = json!({"apiVersion": "spokegate.io/v1alpha1", "kind": "Spoke", "metadata": {"name": name(index)}});
        admin.post(SPOKES).json(&spoke).send_on(&mut share(&connection)?).await?.ok()
    };
    let bundle = async |index| {
        let path = fleet.secret_path(&format!("{}-join", name(index)));
        let read = || async { admin.get(&path).send_on(&mut share(&connection)?).await?.ok() };
        let secret = eventually_within(TIMEOUT, "the hub writes a join bundle", read).await?;
        anyhow::Ok(String::from_utf8(BASE64_STANDARD.decode(secret["data"]["bundle"].as_str().context("no bundle")?)?)?)
    };
    stream::iter(indices.clone())
        .map(register)
        .buffer_unordered(CONCURRENT_CALLS)
        .try_for_each(async |_| Ok(()))
        .await?;
    stream::iter(indices).map(bundle).buffered(CONCURRENT_CALLS).try_collect().await
}

fn share(connection: &Connection) -> Result<Connection> {
    connection.share().context("the connection is not HTTP/2")
}

fn start_agents(fleet: &Fleet, label: &str, bundles: &[String]) -> Result<Vec<Process>> {
    let start = |(index, bundles): (usize, &[String])| {
        let name = format!("agents-{label}-{index}");
        let file = fleet.file(&name, bundles.join("\n"))?;
        fleet.spawn(&name, &std::env::current_exe()?, ["--agents".into(), file.into_os_string()])
    };
    bundles.chunks(AGENTS_PER_PROCESS).enumerate().map(start).collect()
}

/// Returns when each cluster has served a request through the gateway.
async fn call_each(fleet: &Fleet, bundles: &[String]) -> Result<()> {
    let client = fleet.client().token(fleet.alice()).http2();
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

async fn wait_for_metric(fleet: &Fleet, series: &str, wanted: usize) -> Result<()> {
    eventually_within(TIMEOUT, series, || async {
        let value = fleet.hub.pod(0).metric(series).await?;
        ensure!(value as usize == wanted, "it is {value}, not {wanted}");
        Ok(())
    })
    .await
}

/// Waits until the hub has stopped writing, and returns the count of writes so far.
async fn settle(fleet: &Fleet) -> Result<f64> {
    eventually_within(TIMEOUT, "the hub stops writing", || async {
        let before = writes(fleet).await?;
        tokio::time::sleep(SETTLE_TIME).await;
        ensure!(writes(fleet).await? == before, "it still writes");
        Ok(before)
    })
    .await
}

/// By the API server's own count, to the kinds that the hub can write besides its Lease.
async fn writes(fleet: &Fleet) -> Result<f64> {
    let metrics = fleet.hub_api.admin().get("/metrics").send().await?.success()?.text();
    let has_any =
        |line: &str, label: &str, values: &[&str]| values.iter().any(|it| line.contains(&format!(",{label}=\"{it}\"")));
    let counts = metrics.lines().filter(|line| {
        line.starts_with("apiserver_request_total{")
            && has_any(line, "verb", &["POST", "PUT", "PATCH", "APPLY", "DELETE"])
            && has_any(line, "resource", &["spokes", "secrets", "configmaps", "events"])
    });
    let total =
        counts.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?)).sum::<Result<f64>>()?;
    ensure!(total > 0.0, "the API server's metrics count no write at all");
    Ok(total)
}
