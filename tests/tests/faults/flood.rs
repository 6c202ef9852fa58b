//! The limit of open requests: up to it all are served, and far past it the rest get a quick 429.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use serde_json::json;
use spokegate_tests::*;

use crate::{
    fixture::{CONFIG_MAPS, serial},
    mode::{check_limit, sized},
};

#[tokio::test]
async fn a_flood_of_watches_is_served_up_to_the_limit_and_delays_no_other_cluster() -> Result<()> {
    let _serial = serial().await;
    let limit = sized(2_000, 10_000);
    let builder = Fleet::builder().clusters(2).workers(1).user("hub", "bob", &[]);
    let fleet = builder.hub_values(json!({"limits": {"streamsPerCluster": limit}})).start().await?;
    let (alice, bob) = (fleet.client().token(fleet.alice()), fleet.client().token(fleet.hub_api.token("bob")));
    let target = format!("/cluster1{CONFIG_MAPS}?watch=1&fieldSelector=metadata.name=none");
    // One caller may use three quarters of the limit.
    let (share, hub) = (limit / 4 * 3, fleet.hub.pod(0));

    let start = Instant::now();
    let mut within = alice.burst(share, &target, &[]).await?;
    let statuses = within.statuses().await?;
    println!("{statuses:?} in {:.1?}", start.elapsed());
    assert_eq!(statuses.get(&503), None, "{:?}", within.sample(503).await);

    let mut flood = alice.burst(10 * limit, &target, &[]).await?;
    let (start, mut slowest) = (Instant::now(), Duration::ZERO);
    let bystander = async {
        loop {
            let start = Instant::now();
            bob.get("/cluster2/version").send().await?.ok()?;
            slowest = slowest.max(start.elapsed());
        }
    };
    let statuses: BTreeMap<u16, usize> = tokio::select! {
        statuses = flood.statuses() => statuses?,
        failed = bystander => return failed,
    };
    println!("{statuses:?} in {:.1?}", start.elapsed());
    assert!(statuses.keys().all(|status| [200, 429].contains(status)), "{statuses:?} {:?}", flood.sample(503).await);
    assert!(statuses[&429] >= 10 * limit - share);
    check_limit("the slowest request to another cluster", slowest, Duration::from_secs(2));
    check_limit("hub Envoy's peak, in MiB", usage::peak_mebibytes(hub.envoy.pid().context("it has ended")?)?, 1024.0);
    Ok(())
}
