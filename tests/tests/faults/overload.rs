//! Each container sheds the streams that use most memory before it reaches its limit, and keeps the rest.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use serde_json::{Value, json};
use spokegate_tests::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    fixture::{Fixture, next_value, service, single, touch, watch},
    pressure::stall,
};

/// Runs `load` with this limit on a container of the hub. A watch must outlive it.
async fn under_limit(
    fixture: &Fixture,
    container: &str,
    mebibytes: u32,
    load: impl Future<Output = Result<()>>,
) -> Result<()> {
    let hub = &fixture.fleet.hub;
    let limit = |memory: Value| json!({container: {"resources": {"limits": {"memory": memory}, "requests": {"memory": memory}}}});
    hub.upgrade(limit(json!(format!("{mebibytes}Mi")))).await?;
    fixture.wait_until_served("cluster1").await?;
    let outcome = async {
        let mut events = watch(&fixture.alice(), "overload").stream().await?;
        load.await?;
        let value = format!("after {container} at {mebibytes}");
        touch(fixture, "overload", &value).await?;
        while next_value(&mut events).await? != value {}
        eventually("requests succeed", || async { fixture.alice().get("/cluster1/version").send().await?.ok() })
            .await
            .map(drop)
    };
    let outcome = outcome.await;
    // Without the value, the chart's default is back.
    hub.upgrade(limit(Value::Null)).await?;
    outcome
}

#[tokio::test]
async fn envoy_resets_stalled_streams() -> Result<()> {
    let (fixture, _serial) = single().await?;
    // Together they would hold twice the limit.
    let crowd = async {
        let _stalled = stall(fixture, 200).await?;
        let peak = usage::peak_mebibytes(fixture.fleet.hub.pod(0).envoy.pid().context("it has ended")?)?;
        println!("peak of hub Envoy: {peak:.0} MiB of 512");
        ensure!(peak < 512.0, "hub Envoy took {peak:.0} MiB");
        Ok(())
    };
    under_limit(fixture, "envoy", 512, crowd).await
}

#[tokio::test]
async fn envoy_closes_connections_that_send_nothing() -> Result<()> {
    let (fixture, _serial) = single().await?;
    let anonymous = fixture.fleet.client();
    let crowd = async {
        let dials = stream::repeat_with(|| anonymous.dial()).take(2500).buffered(8);
        let mut idle: Vec<_> = with_timeout("the crowd is in", dials.try_collect()).await??;
        // With no memory pressure, it could stay open for ten minutes.
        with_timeout("the first is closed", idle[0].read_to_end(&mut Vec::new())).await.map(drop)
    };
    under_limit(fixture, "envoy", 48, crowd).await
}

#[tokio::test]
async fn the_sidecar_closes_stalled_upgrades() -> Result<()> {
    let (fixture, _serial) = single().await?;
    let alice = fixture.alice();
    // Nobody reads the echo. Together they would hold the sidecar's whole limit, at one window each.
    let stall = async |_| {
        let mut upgraded = alice.get(service("cluster1", "/")).upgrade("SPDY/3.1").await?;
        let block = [0; 1 << 16];
        while let Ok(Ok(())) = tokio::time::timeout(Duration::from_secs(3), upgraded.write_all(&block)).await {}
        anyhow::Ok(upgraded)
    };
    let crowd = async {
        let mut in_use = alice.get(service("cluster1", "/")).upgrade("SPDY/3.1").await?;
        let _stalled = try_join_all((0..24).map(stall)).await?;
        eventually("some are cut", || async {
            ensure!(fixture.fleet.hub.pod(0).metric("spokegate_tunnel_streams_shed_total").await? > 0.0);
            Ok(())
        })
        .await?;
        echoes(&mut in_use).await
    };
    under_limit(fixture, "sidecar", 24, crowd).await
}
