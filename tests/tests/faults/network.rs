//! High-latency links, and links that drop all packets.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use spokegate_tests::*;

use crate::{
    fixture::{service, single, watch},
    mode::{check_limit, sized},
};

#[tokio::test]
async fn a_high_latency_cluster_downloads_at_speed_and_recovers_from_a_black_hole() -> Result<()> {
    let (fixture, _serial) = single().await?;
    let (fleet, alice) = (&fixture.fleet, fixture.alice().http2());
    let way = ForwardProxy::start(fleet.tunnels_address, Duration::from_millis(100))?;
    fixture.add_spoke("far", json!({"proxy": {"httpsProxy": way.url()}})).await?;

    let (mebibytes, start) = (sized(32, 256), Instant::now());
    let mut download = fixture.alice().get(service("far", &format!("/download/{mebibytes}"))).stream().await?;
    let mut length = 0;
    while let Some(chunk) = download.next_chunk().await? {
        length += chunk.len();
    }
    assert_eq!(length, mebibytes << 20);
    let at_20_megabytes = Duration::from_secs_f64(length as f64 / 20e6);
    check_limit(&format!("{mebibytes} MiB at a round trip of 100 ms"), start.elapsed(), at_20_megabytes);

    let (before, start) = (way.connections(), Instant::now());
    way.blackhole();
    eventually("the agent dials again", || async {
        ensure!(way.connections() > before);
        Ok(())
    })
    .await?;
    check_limit("time to notice a black hole", start.elapsed(), Duration::from_secs(15));
    eventually("requests succeed", || async { alice.get("/far/version").send().await?.ok() }).await?;
    check_limit("time to serve again", start.elapsed(), Duration::from_secs(15));
    fixture.remove_spoke("far").await
}

#[tokio::test]
async fn an_unresponsive_api_server_times_out() -> Result<()> {
    let (fixture, _serial) = single().await?;
    let api = &fixture.fleet.cluster("cluster1").api.process;
    let mut events = watch(&fixture.alice(), "silence").stream().await?;
    api.signal(Signal::SIGSTOP)?;
    let start = Instant::now();
    let (ended, answer) = tokio::join!(events.next_chunk(), fixture.alice().get("/cluster1/version").send());
    let noticed = start.elapsed();
    api.signal(Signal::SIGCONT)?;
    assert!(ended.is_err_and(|error| error.to_string().contains("broke")));
    assert!(answer?.status_message(503)?.contains("API server"));
    check_limit("time to notice a silent API server", noticed, Duration::from_secs(15));
    Ok(())
}
