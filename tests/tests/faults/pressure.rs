//! Callers that stall or crowd, and agents that hang, harm nobody else.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use serde_json::json;
use spokegate_tests::*;

use crate::{
    form::{at_most, sized},
    load::{Load, assert_none},
    rig::{Rig, next_value, service, single, touch, watch},
};

/// The median of small requests, one at a time.
async fn latency(rig: &Rig, target: &str) -> Result<Duration> {
    let client = rig.alice().http2();
    let mut connection = client.connect().await?;
    let mut times = Vec::new();
    for _ in 0..sized(51, 501) {
        let start = Instant::now();
        client.get(target).send_on(&mut connection).await?.success()?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2])
}

/// Starts downloads that nobody reads, and waits until the tunnel carries no more than control does.
pub async fn stall(rig: &Rig, readers: usize) -> Result<Vec<Streaming>> {
    let alice = rig.alice();
    let stalled = try_join_all((0..readers).map(|_| alice.get(service("cluster1", "/download/4096")).stream())).await?;
    let carried =
        async || rig.fleet.hub.pod(0).metric("spokegate_tunnel_bytes_total{direction=\"from_cluster\"}").await;
    eventually("back-pressure stops the downloads", || async {
        let before = carried().await?;
        tokio::time::sleep(Duration::from_millis(500)).await;
        ensure!(carried().await? - before < 65_536.0);
        Ok(())
    })
    .await?;
    Ok(stalled)
}

#[tokio::test]
async fn readers_that_never_read_slow_nobody_else_and_hold_bounded_memory() -> Result<()> {
    let (rig, _turn) = single().await?;
    let (small, readers) = (service("cluster1", "/"), sized(40, 200));
    rig.renew_pods().await?;
    let (quiet, before) = (latency(rig, &small).await?, usage::anonymous_mebibytes(&rig.pids()?)?);
    let stalled = stall(rig, readers).await?;
    assert!(stalled.iter().all(|answer| answer.status == 200));
    at_most(&format!("a small GET beside {readers} stalled readers"), latency(rig, &small).await?, 3 * quiet);
    let each = (usage::anonymous_mebibytes(&rig.pids()?)? - before) / readers as f64;
    println!("memory for each stalled reader: {each:.1} MiB");
    assert!(each < 16.0, "each stalled reader holds {each:.1} MiB");
    Ok(())
}

#[tokio::test]
async fn a_flood_to_a_hung_agent_ends_in_503s_and_holds_up_no_other_cluster() -> Result<()> {
    let (rig, _turn) = single().await?;
    let hung = rig.add_spoke("hung", json!({})).await?.pod(0);
    let load = Load::start(&rig.alice()).await?;
    let (client, quiet) = (rig.alice().http2(), latency(rig, "/cluster1/version").await?);
    hung.envoy.signal(Signal::SIGSTOP)?;
    let start = Instant::now();
    let hundred = async |_| {
        let connection = client.connect().await?;
        let call = async |_| {
            client.get("/hung/version").send_on(&mut connection.share().context("not HTTP/2")?).await?.refusal(503)
        };
        try_join_all((0..100).map(call)).await
    };
    // Even the short form is past Envoy's default limit of pending requests, at 1,024.
    let (refusals, beside) = tokio::join!(try_join_all((0..sized(11, 30)).map(hundred)), async {
        load.steady().await?;
        latency(rig, "/cluster1/version").await
    });
    let answered = start.elapsed();
    hung.envoy.signal(Signal::SIGCONT)?;
    assert!(refusals?.concat().iter().all(|message| message.contains("cluster \"hung\" is offline")));
    assert_none(&load.finish(rig).await?);
    at_most("a request beside a hung cluster", beside?, 3 * quiet);
    // It is noticed within 15 s, and a GET is then tried once more.
    at_most("time until all have their 503", answered, Duration::from_secs(25));
    rig.wait_until_served("hung").await?;
    rig.remove_spoke("hung").await
}

#[tokio::test]
async fn thousands_of_watches_get_every_event_and_hold_up_no_request() -> Result<()> {
    let (rig, _turn) = single().await?;
    // Even the short form is past Envoy's default circuit breakers, at 1,024.
    let (client, count) = (rig.alice().http2(), sized(1100, 3000));
    let quiet = latency(rig, "/cluster1/version").await?;
    let mut watches = Vec::new();
    while watches.len() < count {
        let connection = client.connect().await?;
        let open = async |_| watch(&client, "crowded").stream_on(&mut connection.share().context("not HTTP/2")?).await;
        watches.extend(try_join_all((0..100).map(open)).await?);
    }
    if let Some(refused) = watches.iter().position(|watch| watch.status != 200) {
        bail!("a watch was refused: {:?}", watches.swap_remove(refused).collect().await?);
    }
    for value in ["first", "second", "third"] {
        touch(rig, "crowded", value).await?;
        let seen = try_join_all(watches.iter_mut().map(next_value)).await?;
        assert!(seen.iter().all(|seen| seen == value));
    }
    at_most(&format!("a request beside {count} watches"), latency(rig, "/cluster1/version").await?, 3 * quiet);
    Ok(())
}
