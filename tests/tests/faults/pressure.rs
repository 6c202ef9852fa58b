//! Callers that stall, crowd or hang up harm nobody else, and leave nothing behind.

use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use rand::Rng;
use spokegate_tests::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    form::{at_most, random, sized},
    rig::{Rig, metric, next_value, service, single, touch, watch},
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

/// Of the hub's and the agent's Envoy and sidecar.
#[derive(Debug)]
struct Footprint {
    descriptors: [usize; 4],
    anonymous_mebibytes: [usize; 4],
}

fn footprint(rig: &Rig) -> Result<Footprint> {
    let (hub, agent) = (rig.fleet.hub.pod(0), rig.agents().pod(0));
    let mut footprint = Footprint { descriptors: [0; 4], anonymous_mebibytes: [0; 4] };
    for (index, process) in [&hub.envoy, &hub.sidecar, &agent.envoy, &agent.sidecar].into_iter().enumerate() {
        let pid = process.pid().with_context(|| format!("{} has ended", process.name()))?;
        footprint.descriptors[index] = fs::read_dir(format!("/proc/{pid}/fd"))?.count();
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let kibibytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
        footprint.anonymous_mebibytes[index] = kibibytes.context("no RssAnon")?.trim().parse::<usize>()? / 1024;
    }
    Ok(footprint)
}

/// Waits until the tunnel carries no more from the cluster than control does.
async fn until_stalled(rig: &Rig) -> Result<()> {
    let carried = async || {
        metric(&rig.fleet.hub.pod(0).metrics().await?, "spokegate_tunnel_bytes_total{direction=\"from_cluster\"}")
    };
    eventually("back-pressure stops the downloads", || async {
        let before = carried().await?;
        tokio::time::sleep(Duration::from_millis(500)).await;
        ensure!(carried().await? - before < 1 << 16);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn readers_that_never_read_slow_nobody_else_and_hold_bounded_memory() -> Result<()> {
    let (rig, _turn) = single().await?;
    let (small, readers) = (service("cluster1", "/"), sized(40, 200));
    let (quiet, before) = (latency(rig, &small).await?, footprint(rig)?);
    let alice = rig.alice();
    let stalled = try_join_all((0..readers).map(|_| alice.get(service("cluster1", "/download/4096")).stream())).await?;
    assert!(stalled.iter().all(|answer| answer.status == 200));
    until_stalled(rig).await?;
    at_most(&format!("a small GET beside {readers} stalled readers"), latency(rig, &small).await?, 3 * quiet);
    let total = |footprint: Footprint| footprint.anonymous_mebibytes.iter().sum::<usize>();
    let each = total(footprint(rig)?).saturating_sub(total(before)) as f64 / readers as f64;
    println!("memory for each stalled reader: {each:.1} MiB");
    assert!(each < 16.0, "each stalled reader holds {each:.1} MiB");
    Ok(())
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

/// Sends some of a request, reads some of the answer if there can be one, and hangs up.
async fn hang_up(client: &Client, request: &[u8], send: usize, read: usize) -> Result<()> {
    let mut stream = client.dial().await?;
    stream.write_all(&request[..send.min(request.len())]).await?;
    stream.flush().await?;
    if send >= request.len() {
        in_time("some of an answer", stream.read_exact(&mut vec![0; read])).await??;
    }
    Ok(())
}

async fn cut_off(rig: &Rig, count: usize) -> Result<()> {
    let head = |method: &str, target: String, more: &str| {
        format!("{method} {target} HTTP/1.1\r\nHost: hub\r\nAuthorization: Bearer {}\r\n{more}\r\n", rig.fleet.alice())
    };
    // Each with the most that its answer is sure to have.
    let requests = [
        (head("GET", service("cluster1", "/download/1"), ""), 200_000),
        (head("POST", service("cluster1", "/"), "Content-Length: 40000\r\n") + &"x".repeat(40_000), 100),
        (head("GET", service("cluster1", "/"), "Connection: Upgrade\r\nUpgrade: SPDY/3.1\r\n"), 40),
        (head("GET", "/cluster1/api/v1/namespaces/demo/configmaps?watch=1".into(), ""), 100),
    ];
    let (client, mut random) = (rig.fleet.client(), random());
    let cuts = (0..count).map(|_| {
        let (request, answer) = &requests[random.random_range(0..requests.len())];
        let send = random.random_range(0..3 * request.len());
        hang_up(&client, request.as_bytes(), send, random.random_range(0..*answer))
    });
    stream::iter(cuts).buffer_unordered(8).try_collect().await
}

#[tokio::test]
async fn requests_cut_off_at_random_points_leave_nothing_behind() -> Result<()> {
    let (rig, _turn) = single().await?;
    /// Pooled connections, of which eight callers may leave a few more or less.
    const POOLED: usize = 32;
    /// What an allocator keeps for later.
    const KEPT_MEBIBYTES: usize = 32;
    cut_off(rig, sized(200, 2000)).await?;
    let before = footprint(rig)?;
    cut_off(rig, sized(1000, 100_000)).await?;
    let after = eventually("descriptors, streams and memory return", || async {
        let after = footprint(rig)?;
        let within = |before: [usize; 4], after: [usize; 4], slack| (0..4).all(|i| after[i] <= before[i] + slack);
        ensure!(within(before.descriptors, after.descriptors, POOLED), "{before:?}, {after:?}");
        ensure!(within(before.anonymous_mebibytes, after.anonymous_mebibytes, KEPT_MEBIBYTES), "{before:?}, {after:?}");
        for pod in [rig.fleet.hub.pod(0), rig.agents().pod(0)] {
            let streams = metric(&pod.metrics().await?, "spokegate_tunnel_streams")?;
            ensure!(streams <= POOLED as u64, "{} relays {streams} streams", pod.name);
        }
        Ok(after)
    });
    println!("before: {before:?}\nafter: {:?}", after.await?);
    rig.alice().get("/cluster1/version").send().await?.ok().map(drop)
}
