//! The fleet query on simulated clusters: its time on many, its time with one frozen, and its memory for a long list.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use spokegate_tests::{Fleet, Process, Signal, Streaming, eventually, usage};

use crate::{
    connected::{call_each, register, start_agents},
    hub::{self, name, wait_for_metric},
    pods,
    results::{Results, record},
};

const ROUND_TRIP: Duration = Duration::from_millis(100);
const SMALL_LIST: usize = 3;
const REPEATS: usize = 5;
const WATCHED_CLUSTERS: usize = 250;

struct Connected {
    fleet: Fleet,
    bundles: Vec<String>,
    /// The last process has the last cluster alone.
    agents: Vec<Process>,
}

async fn connect(run: &str, spokes: usize, results: &mut Results) -> Result<Connected> {
    record(results, "spokes", spokes as f64);
    let fleet = hub::start(Fleet::builder().name(&format!("scale-{run}-{spokes}"))).await?;
    let bundles = register(&fleet, 0..spokes).await?;
    let (most, last) = bundles.split_at(spokes - 1);
    let mut agents = start_agents(&fleet, "most", most)?;
    agents.extend(start_agents(&fleet, "last", last)?);
    wait_for_metric(&fleet.hub.pod(0), "spokegate_spokes{state=\"ready\"}", spokes).await?;
    call_each(&fleet, &bundles).await?;
    hub::settle(&fleet).await?;
    Ok(Connected { fleet, bundles, agents })
}

async fn open(fleet: &Fleet, selection: &str, query: &str) -> Result<Streaming> {
    let client = fleet.client().token(fleet.alice()).http2();
    let response = client.get(format!("/_fleet/{selection}{}?{query}", pods::PATH)).stream().await?;
    ensure!(response.status == 200, "{:?}", response.collect().await?);
    Ok(response)
}

/// Reads to the end, or until `enough` pods have come.
async fn count(response: &mut Streaming, enough: usize) -> Result<usize> {
    let mut count = 0;
    while count < enough
        && let Some(chunk) = response.next_chunk().await?
    {
        count += chunk.iter().filter(|byte| **byte == pods::MARK).count();
    }
    Ok(count)
}

/// The seconds until a list has ended, which must have this many pods.
async fn time_list(fleet: &Fleet, selection: &str, query: &str, pods: usize) -> Result<f64> {
    let start = Instant::now();
    let listed = count(&mut open(fleet, selection, query).await?, usize::MAX).await?;
    ensure!(listed == pods, "the list has {listed} pods, not {pods}");
    Ok(start.elapsed().as_secs_f64())
}

pub async fn small_list(spokes: usize) -> Result<Results> {
    let mut results = Results::new();
    let Connected { fleet, bundles, agents: _agents } = connect("fleet-list", spokes, &mut results).await?;
    let (query, pods) = (pods::query(SMALL_LIST, ROUND_TRIP), SMALL_LIST * spokes);
    let mut measure = async |what: &str, query: &str| {
        let mut seconds = Vec::new();
        for _ in 0..REPEATS {
            seconds.push(time_list(&fleet, "all", query, pods).await?);
        }
        seconds.sort_by(f64::total_cmp);
        record(&mut results, format!("median seconds, {what}"), seconds[REPEATS / 2]);
        record(&mut results, format!("most seconds, {what}"), seconds[REPEATS - 1]);
        anyhow::Ok(())
    };
    measure("one list", &query).await?;
    measure("one page", &format!("{query}&limit={pods}")).await?;

    let everywhere = fleet.hub_api.bind(None, "spokegate-connect", "User", "alice").await?;
    fleet.hub.upgrade(json!({"gate": {"enabled": true}})).await?;
    call_each(&fleet, &bundles).await?;
    measure("with the gate", &query).await?;

    let watched = spokes.min(WATCHED_CLUSTERS);
    let (selection, start) = (format!("only/{}", Vec::from_iter((0..watched).map(name)).join(",")), Instant::now());
    let mut watch = open(&fleet, &selection, &format!("{query}&watch=true")).await?;
    ensure!(count(&mut watch, SMALL_LIST * watched).await? == SMALL_LIST * watched, "the watch has ended");
    let seconds = start.elapsed().as_secs_f64();
    eventually("each cluster is watched", || async {
        let metrics = fleet.hub.pod(0).fleet_metrics().await?;
        ensure!(metrics.contains(&format!("\nspokegate_fleet_api_open_cluster_requests {watched}\n")), "{metrics}");
        Ok(())
    })
    .await?;
    drop(watch);
    record(&mut results, format!("seconds to a watch's pods of {watched} clusters"), seconds);

    allow_by_name(&fleet, spokes, &everywhere).await?;
    record(&mut results, "seconds with a review for each cluster", time_list(&fleet, "all", &query, pods).await?);
    Ok(results)
}

/// Replaces alice's right to connect everywhere, and waits until the gateway has forgotten every review.
async fn allow_by_name(fleet: &Fleet, spokes: usize, everywhere: &str) -> Result<()> {
    let names = Vec::from_iter((0..spokes).map(name));
    let rules =
        json!([{"apiGroups": ["spokegate.io"], "resources": ["spokes"], "resourceNames": names, "verbs": ["connect"]}]);
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "by-name"}, "rules": rules});
    fleet.hub_api.apply(role).await?;
    fleet.hub_api.bind(None, "by-name", "User", "alice").await?;
    fleet.hub_api.delete(everywhere).await?;
    // `authentication.cacheSeconds`, and a second more.
    tokio::time::sleep(Duration::from_secs(11)).await;
    Ok(())
}

pub async fn one_frozen(spokes: usize) -> Result<Results> {
    let mut results = Results::new();
    let Connected { fleet, agents, .. } = connect("fleet-frozen", spokes, &mut results).await?;
    let query = pods::query(SMALL_LIST, ROUND_TRIP);
    record(&mut results, "seconds with none frozen", time_list(&fleet, "all", &query, SMALL_LIST * spokes).await?);
    agents.last().context("no agents")?.signal(Signal::SIGSTOP)?;
    let seconds = time_list(&fleet, "partial/all", &query, SMALL_LIST * (spokes - 1)).await?;
    record(&mut results, "seconds with one frozen", seconds);
    Ok(results)
}

/// Lists `pods`, and then ten times as many, each time in a new process of the fleet API.
pub async fn long_list(spokes: usize, pods: usize) -> Result<Results> {
    let mut results = Results::new();
    let Connected { fleet, agents: _agents, .. } = connect("fleet-memory", spokes, &mut results).await?;
    let hub = fleet.hub.pod(0);
    for each in [pods / spokes, 10 * pods / spokes] {
        hub.fleet_api.kill();
        hub.start_fleet_api().await?;
        let pids = usage::pids([&hub.fleet_api, &hub.envoy])?;
        let (before, total) = (usage::peak_mebibytes(pids[0])?, each * spokes);
        let seconds = time_list(&fleet, "all", &pods::query(each, Duration::ZERO), total).await?;
        record(&mut results, format!("seconds for {total} pods"), seconds);
        record(&mut results, format!("MiB more for {total} pods, fleet API"), usage::peak_mebibytes(pids[0])? - before);
        record(&mut results, format!("peak MiB after {total} pods, Envoy"), usage::peak_mebibytes(pids[1])?);
    }
    Ok(results)
}
