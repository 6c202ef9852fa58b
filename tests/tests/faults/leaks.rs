//! Client disconnects leak no resources.

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use rand::Rng;
use spokegate_tests::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    fixture::{Fixture, service, single},
    mode::{random, sized},
};

/// Pooled connections, of which eight callers may leave a few more or less.
const POOLED: u64 = 32;
/// Freed memory that an allocator may retain.
const RETAINED_MEBIBYTES: u64 = 16;

/// Of the hub and then the agent; each Envoy comes before its sidecar.
#[derive(Debug, Default)]
struct Footprint {
    descriptors: Vec<u64>,
    anonymous_mebibytes: Vec<u64>,
    tasks: Vec<u64>,
    relayed: Vec<u64>,
    open_requests: Vec<u64>,
}

impl Footprint {
    async fn of(fixture: &Fixture) -> Result<Self> {
        let mut footprint = Self::default();
        for pid in fixture.pids()? {
            footprint.descriptors.push(usage::descriptors(pid)? as u64);
            footprint.anonymous_mebibytes.push(usage::anonymous_mebibytes(&[pid])? as u64);
        }
        for pod in [fixture.fleet.hub.pod(0), fixture.agents().pod(0)] {
            footprint.tasks.push(pod.metric("spokegate_tasks").await? as u64);
            footprint.relayed.push(pod.metric("spokegate_tunnel_streams").await? as u64);
            footprint.open_requests.push(pod.metric("spokegate_open_requests").await? as u64);
        }
        Ok(footprint)
    }

    fn is_back_at(&self, start: &Self) -> bool {
        let within = |now: &[u64], then: &[u64], slack| now.iter().zip(then).all(|(now, then)| *now <= then + slack);
        within(&self.descriptors, &start.descriptors, POOLED)
            && within(&self.anonymous_mebibytes, &start.anonymous_mebibytes, RETAINED_MEBIBYTES)
            && within(&self.tasks, &start.tasks, POOLED)
            && self.relayed.iter().all(|streams| *streams <= POOLED)
            && self.open_requests == [0, 0]
    }
}

/// Sends part of a request, reads part of the response if there can be one, and disconnects.
async fn abort_request(client: &Client, request: &[u8], send: usize, read: usize) -> Result<()> {
    let mut stream = client.dial().await?;
    stream.write_all(&request[..send.min(request.len())]).await?;
    stream.flush().await?;
    if send >= request.len() {
        with_timeout("some of an answer", stream.read_exact(&mut vec![0; read])).await??;
    }
    Ok(())
}

async fn abort_requests(fixture: &Fixture, count: usize) -> Result<()> {
    let head = |method: &str, target: String, more: &str| {
        format!(
            "{method} {target} HTTP/1.1\r\nHost: hub\r\nAuthorization: Bearer {}\r\n{more}\r\n",
            fixture.fleet.alice()
        )
    };
    // Each with the guaranteed length of its response.
    let requests = [
        (head("GET", service("cluster1", "/download/1"), ""), 200_000),
        (head("POST", service("cluster1", "/"), "Content-Length: 40000\r\n") + &"x".repeat(40_000), 100),
        (head("GET", service("cluster1", "/"), "Connection: Upgrade\r\nUpgrade: SPDY/3.1\r\n"), 40),
        (head("GET", "/cluster1/api/v1/namespaces/demo/configmaps?watch=1".into(), ""), 100),
    ];
    let (client, mut random) = (fixture.fleet.client(), random());
    let cuts = (0..count).map(|_| {
        let (request, answer) = &requests[random.random_range(0..requests.len())];
        let send = random.random_range(0..3 * request.len());
        abort_request(&client, request.as_bytes(), send, random.random_range(0..*answer))
    });
    stream::iter(cuts).buffer_unordered(8).try_collect().await
}

#[tokio::test]
async fn requests_aborted_at_random_points_leak_nothing() -> Result<()> {
    let (fixture, _serial) = single().await?;
    fixture.renew_pods().await?;
    abort_requests(fixture, sized(200, 2000)).await?;
    let before = Footprint::of(fixture).await?;
    abort_requests(fixture, sized(1000, 100_000)).await?;
    let after = eventually("descriptors, tasks and memory return", || async {
        let after = Footprint::of(fixture).await?;
        ensure!(after.is_back_at(&before), "{before:?}, {after:?}");
        Ok(after)
    });
    println!("before: {before:?}\nafter: {:?}", after.await?);
    fixture.alice().get("/cluster1/version").send().await?.ok().map(drop)
}
