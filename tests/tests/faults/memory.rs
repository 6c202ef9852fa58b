//! Envoy's memory after a burst.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use spokegate_tests::*;

use crate::{
    fixture::{CONFIG_MAPS, single},
    mode::sized,
};

/// tcmalloc keeps as much as the last five minutes have needed, and Envoy has no setting for that.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(420);

#[derive(Clone, Copy)]
enum Memory {
    Allocated,
    /// Too slow to fall for the short form.
    Resident,
}

async fn mebibytes(pod: &Pod, memory: Memory) -> Result<f64> {
    match memory {
        Memory::Resident => usage::anonymous_mebibytes(&usage::pids([&pod.envoy])?),
        Memory::Allocated => {
            let stats: serde_json::Value = serde_json::from_str(&pod.envoy_admin("/memory").await?)?;
            Ok(stats["allocated"].as_str().context("no such statistic")?.parse::<f64>()? / f64::from(1 << 20))
        }
    }
}

#[tokio::test]
async fn both_envoys_return_most_of_their_memory_after_a_burst() -> Result<()> {
    let (fixture, _serial) = single().await?;
    fixture.renew_pods().await?;
    let (hub, agent, memory) =
        (fixture.fleet.hub.pod(0), fixture.agents().pod(0), sized(Memory::Allocated, Memory::Resident));
    let measure = async || anyhow::Ok([mebibytes(&hub, memory).await?, mebibytes(&agent, memory).await?]);
    let before = measure().await?;
    let target = format!("/cluster1{CONFIG_MAPS}?watch=1&fieldSelector=metadata.name=none");
    let mut burst = fixture.alice().burst(sized(1000, 3000), &target, &[]).await?;
    burst.statuses().await?;
    let peak = measure().await?;
    drop(burst);
    let after = eventually_within(RELEASE_TIMEOUT, "most of the memory is returned", || async {
        let now = measure().await?;
        ensure!((0..2).all(|pod| now[pod] - before[pod] < (peak[pod] - before[pod]) / 2.0), "{now:.0?} MiB");
        Ok(now)
    });
    println!("hub and agent: {before:.0?} MiB, then {peak:.0?}, then {:.0?}", after.await?);
    Ok(())
}
