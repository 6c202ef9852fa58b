//! Ways that are long, or die in silence.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use spokegate_tests::*;

use crate::{
    form::{at_most, sized},
    rig::{service, single, watch},
};

#[tokio::test]
async fn a_distant_cluster_downloads_at_speed_and_gets_over_a_black_hole() -> Result<()> {
    let (rig, _turn) = single().await?;
    let (fleet, alice) = (&rig.fleet, rig.alice().http2());
    let way = ForwardProxy::start(fleet.tunnels_address, Duration::from_millis(100))?;
    rig.add_spoke("far", json!({"proxy": {"httpsProxy": way.url()}})).await?;

    let (mebibytes, start) = (sized(32, 256), Instant::now());
    let mut download = rig.alice().get(service("far", &format!("/download/{mebibytes}"))).stream().await?;
    let mut length = 0;
    while let Some(chunk) = download.next_chunk().await? {
        length += chunk.len();
    }
    assert_eq!(length, mebibytes << 20);
    let at_20_megabytes = Duration::from_secs_f64(length as f64 / 20e6);
    at_most(&format!("{mebibytes} MiB at a round trip of 100 ms"), start.elapsed(), at_20_megabytes);

    let (before, start) = (way.connections(), Instant::now());
    way.forget();
    eventually("the agent dials again", || async {
        ensure!(way.connections() > before);
        Ok(())
    })
    .await?;
    at_most("time to notice a black hole", start.elapsed(), Duration::from_secs(15));
    eventually("requests succeed", || async { alice.get("/far/version").send().await?.ok() }).await?;
    at_most("time to serve again", start.elapsed(), Duration::from_secs(15));
    rig.remove_spoke("far").await
}

#[tokio::test]
async fn an_api_server_that_has_gone_silent_is_given_up() -> Result<()> {
    let (rig, _turn) = single().await?;
    let api = &rig.fleet.cluster("cluster1").api.process;
    let mut events = watch(&rig.alice(), "silence").stream().await?;
    api.signal(Signal::SIGSTOP)?;
    let start = Instant::now();
    let (ended, answer) = tokio::join!(events.next_chunk(), rig.alice().get("/cluster1/version").send());
    let noticed = start.elapsed();
    api.signal(Signal::SIGCONT)?;
    assert!(ended.is_err_and(|error| error.to_string().contains("broke")));
    assert!(answer?.refusal(503)?.contains("API server"));
    at_most("time to notice a silent API server", noticed, Duration::from_secs(15));
    Ok(())
}
