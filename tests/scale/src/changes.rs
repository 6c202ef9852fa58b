//! The run that adds, relabels and suspends single Spokes among many that are registered, with no agents.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use spokegate_api::spoke::CLUSTER_SET_LABEL;
use spokegate_tests::{Client, Fleet, SPOKES, usage::cpu_seconds, with_timeout};
use spokegate_types::feed::{FeedUpdate, INITIAL_CURSOR};

use crate::{
    hub::{self, name, pids, settle, share, wait_for_metric},
    results::{Results, record},
};

/// CPU time is counted in ticks of 10 ms, so each figure needs this many changes.
const MAX_CHANGES: usize = 300;
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// A new reconciler runs once more after 30 s, which must not count as the cost of a change.
const RECONCILER_START_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug)]
enum Change {
    Add,
    Relabel,
    Suspend,
}

pub async fn among_registered(spokes: usize, idle: Duration) -> Result<Results> {
    let fleet = hub::start(Fleet::builder().name(&format!("scale-{spokes}-registered"))).await?;
    let (pod, count, mut results) = (fleet.hub.pod(0), spokes.min(MAX_CHANGES), Results::new());
    record(&mut results, "registered spokes", spokes as f64);
    hub::register(&fleet, 0..spokes).await?;
    wait_for_metric(&pod, "spokegate_spokes{state=\"unjoined\"}", spokes).await?;
    settle(&fleet).await?;
    tokio::time::sleep(RECONCILER_START_TIME.min(idle)).await;

    let (admin, alice) = (fleet.hub_api.admin().http2(), fleet.client().token(fleet.alice()).http2());
    let (api, gateway) = (admin.connect().await?, alice.connect().await?);
    let until_gateway_says = async |cluster: &str, text: &str| {
        while !alice.get(format!("/{cluster}/version")).send_on(&mut share(&gateway)?).await?.text().contains(text) {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        anyhow::Ok(())
    };
    let patch = async |cluster: &str, patch: Value| {
        let call = admin.request("PATCH", format!("{SPOKES}/{cluster}")).body(patch.to_string());
        call.header("content-type", "application/merge-patch+json").send_on(&mut share(&api)?).await?.ok()
    };
    let mut feed = Feed { client: Client::unix(pod.state_dir.join("feed.sock")), cursor: INITIAL_CURSOR.into() };
    while feed.next().await?.partial {}
    let mut apply = async |change, index| match change {
        Change::Add => {
            admin.post(SPOKES).json(&hub::spoke(spokes + index)).send_on(&mut share(&api)?).await?.ok()?;
            until_gateway_says(&name(spokes + index), "has not joined").await
        }
        Change::Suspend => {
            patch(&name(index), json!({"spec": {"suspended": true}})).await?;
            until_gateway_says(&name(index), "is suspended").await
        }
        // No answer for a cluster without an agent shows its labels.
        Change::Relabel => {
            patch(&name(index), json!({"metadata": {"labels": {CLUSTER_SET_LABEL: "prod"}}})).await?;
            while !feed.next().await?.spokes.contains_key(name(index).as_str()) {}
            Ok(())
        }
    };
    for change in [Change::Relabel, Change::Suspend, Change::Add] {
        let (cpu, mut times) = (cpu_seconds(&pids(&pod)?)?, Vec::new());
        for index in 0..count {
            let start = Instant::now();
            with_timeout("the change takes hold", apply(change, index)).await??;
            times.push(start.elapsed().as_secs_f64() * 1000.0);
        }
        settle(&fleet).await?;
        times.sort_by(f64::total_cmp);
        let cpu = (cpu_seconds(&pids(&pod)?)? - cpu) * 1000.0 / count as f64;
        record(&mut results, format!("{change:?}: ms of the hub's CPU"), cpu);
        record(&mut results, format!("{change:?}: ms until it holds, median"), times[count / 2]);
        record(&mut results, format!("{change:?}: ms until it holds, worst"), *times.last().context("no Spokes")?);
    }
    Ok(results)
}

/// Reads the feed as an Envoy worker does.
struct Feed {
    client: Client,
    cursor: String,
}

impl Feed {
    async fn next(&mut self) -> Result<FeedUpdate> {
        let update: FeedUpdate =
            serde_json::from_value(self.client.get(format!("/{}", self.cursor)).send().await?.ok()?)?;
        self.cursor.clone_from(&update.cursor);
        Ok(update)
    }
}
