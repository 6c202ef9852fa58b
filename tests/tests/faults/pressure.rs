//! Stalled readers, request floods and hung agents affect no other caller.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use serde_json::json;
use spokegate_tests::*;

use crate::{
    fixture::{Fixture, next_value, service, single, touch, watch},
    load::{Load, assert_none},
    mode::{check_limit, sized},
};

/// The median of small requests, one at a time.
async fn latency(fixture: &Fixture, target: &str) -> Result<Duration> {
    let client = fixture.alice().http2();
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

/// Starts downloads that nobody reads, and waits until the tunnel carries only control channel traffic.
pub async fn stall(fixture: &Fixture, readers: usize) -> Result<Vec<Streaming>> {
    let alice = fixture.alice();
    let stalled = try_join_all((0..readers).map(|_| alice.get(service("cluster1", "/download/4096")).stream())).await?;
    let carried =
        async || fixture.fleet.hub.pod(0).metric("spokegate_tunnel_bytes_total{direction=\"from_cluster\"}").await;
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
async fn stalled_readers_slow_no_other_caller_and_use_bounded_memory() -> Result<()> {
    let (fixture, _serial) = single().await?;
    let (small, readers) = (service("cluster1", "/"), sized(40, 200));
    fixture.renew_pods().await?;
    let (quiet, before) = (latency(fixture, &small).await?, usage::anonymous_mebibytes(&fixture.pids()?)?);
    let stalled = stall(fixture, readers).await?;
    assert!(stalled.iter().all(|answer| answer.status == 200));
    check_limit(&format!("a small GET beside {readers} stalled readers"), latency(fixture, &small).await?, 3 * quiet);
    let each = (usage::anonymous_mebibytes(&fixture.pids()?)? - before) / readers as f64;
    println!("memory for each stalled reader: {each:.1} MiB");
    assert!(each < 16.0, "each stalled reader holds {each:.1} MiB");
    Ok(())
}

#[tokio::test]
async fn a_flood_to_a_hung_agent_ends_in_503s_and_delays_no_other_cluster() -> Result<()> {
    let (fixture, _serial) = single().await?;
    let hung = fixture.add_spoke("hung", json!({})).await?.pod(0);
    let load = Load::start(&fixture.alice()).await?;
    let (client, quiet) = (fixture.alice().http2(), latency(fixture, "/cluster1/version").await?);
    hung.envoy.signal(Signal::SIGSTOP)?;
    let start = Instant::now();
    let hundred = async |_| {
        let connection = client.connect().await?;
        let call = async |_| {
            client
                .get("/hung/version")
                .send_on(&mut connection.share().context("not HTTP/2")?)
                .await?
                .status_message(503)
        };
        try_join_all((0..100).map(call)).await
    };
    // Even the short form exceeds Envoy's default limit of 1,024 pending requests.
    let (refusals, beside) = tokio::join!(try_join_all((0..sized(11, 30)).map(hundred)), async {
        load.steady().await?;
        latency(fixture, "/cluster1/version").await
    });
    let answered = start.elapsed();
    hung.envoy.signal(Signal::SIGCONT)?;
    assert!(refusals?.concat().iter().all(|message| message.contains("cluster \"hung\" is offline")));
    assert_none(&load.finish(fixture).await?);
    check_limit("a request beside a hung cluster", beside?, 3 * quiet);
    // It is detected within 15 s, and a GET is then retried once.
    check_limit("time until all have their 503", answered, Duration::from_secs(25));
    fixture.wait_until_served("hung").await?;
    fixture.remove_spoke("hung").await
}

#[tokio::test]
async fn thousands_of_watches_get_every_event_and_delay_no_request() -> Result<()> {
    let (fixture, _serial) = single().await?;
    // Even the short form exceeds Envoy's default circuit breakers, at 1,024.
    let (client, count) = (fixture.alice().http2(), sized(1100, 3000));
    let quiet = latency(fixture, "/cluster1/version").await?;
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
        touch(fixture, "crowded", value).await?;
        let seen = try_join_all(watches.iter_mut().map(next_value)).await?;
        assert!(seen.iter().all(|seen| seen == value));
    }
    check_limit(&format!("a request beside {count} watches"), latency(fixture, "/cluster1/version").await?, 3 * quiet);
    Ok(())
}
