//! What the audit store costs a request. Two equal fleets take short turns, and one has a store in a folder.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::{Result, ensure};
use serde_json::json;
use spokegate_tests::{Fleet, Pod, TokenIssuer, eventually, usage};

use crate::{access_rules::Side, backend, load};

const TURN: Duration = Duration::from_secs(1);

/// For each round, how much more CPU a request takes with the store, in percent. That includes its upload.
pub async fn measure(rounds: usize, turns: usize, workers: usize) -> Result<Vec<f64>> {
    let (issuer, (_service, address)) = (TokenIssuer::start()?, backend::start((Ipv4Addr::LOCALHOST, 0).into())?);
    let with_store = Fleet::builder().audit_store().hub_values(json!({"audit": {"spool": {"uploadInterval": null}}}));
    let side = |builder, name| Side::start(builder, name, &issuer, address.port(), workers);
    let sides = tokio::try_join!(side(Fleet::builder(), "bench-without-store"), side(with_store, "bench-with-store"))?;
    let sides = [sides.0, sides.1];
    round(&sides, 2).await?;
    let mut samples = Vec::new();
    for _ in 0..rounds {
        samples.push(round(&sides, turns).await?);
    }
    Ok(samples)
}

async fn round(sides: &[Side; 2], turns: usize) -> Result<f64> {
    let cpu = |side: &Side| {
        usage::cpu_seconds(&[side.proxies.clone(), usage::pids([&side.fleet.hub.pod(0).fleet_api])?].concat())
    };
    let pod = sides[1].fleet.hub.pod(0);
    let (before, stored_before, mut requests) = ([cpu(&sides[0])?, cpu(&sides[1])?], stored(&pod).await?, [0.0; 2]);
    // Each goes first in every other turn.
    for at in (0..turns).flat_map(|turn| [turn % 2, 1 - turn % 2]) {
        requests[at] += load::run(&sides[at].fleet, &sides[at].service, "/bytes/1024", TURN).await?.requests;
    }
    eventually("the records are stored", || async {
        ensure!(stored(&pod).await? - stored_before >= requests[1]);
        Ok(())
    })
    .await?;
    let cost = |at: usize| anyhow::Ok((cpu(&sides[at])? - before[at]) * 1e6 / requests[at]);
    let (without, with) = (cost(0)?, cost(1)?);
    eprintln!("A request takes {without:.1} µs without a store, and {with:.1} µs with one.");
    Ok(100.0 * (with / without - 1.0))
}

async fn stored(pod: &Pod) -> Result<f64> {
    let metrics = pod.fleet_metrics().await?;
    let value = metrics.lines().find_map(|line| line.strip_prefix("spokegate_fleet_api_audit_records_stored_total "));
    Ok(value.unwrap_or_default().parse()?)
}
