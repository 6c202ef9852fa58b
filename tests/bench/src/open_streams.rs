//! What it costs the hub to check the credentials of streams that are open, and how soon a Lock ends one.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::json;
use spokegate_tests::{Fleet, Streaming, eventually, usage};

use crate::access_rules::object;

const STREAMS_PER_CALLER: usize = 10;
/// So that they fill one HTTP/2 connection.
const CALLERS_PER_CONNECTION: usize = 25;
/// The filter's time between two checks of a credential.
const PERIOD: Duration = Duration::from_secs(4);
const WATCH: &str = "/cluster1/api/v1/namespaces/demo/configmaps?watch=1&fieldSelector=metadata.name=none";

async fn open_watches(fleet: &Fleet, callers: &[String]) -> Result<Vec<Streaming>> {
    let (client, mut watches) = (fleet.client().http2(), Vec::new());
    for callers in callers.chunks(CALLERS_PER_CONNECTION) {
        let connection = client.connect().await?;
        let open = async |caller: &String| {
            let call = client.token(fleet.hub_api.token(caller)).get(WATCH);
            let watch = call.stream_on(&mut connection.share().context("not HTTP/2")?).await?;
            ensure!(watch.status == 200, "{:?}", watch.collect().await?);
            Ok(watch)
        };
        for _ in 0..STREAMS_PER_CALLER {
            watches
                .extend(try_join_all(callers.iter().map(|caller| eventually("a watch opens", || open(caller)))).await?);
        }
    }
    Ok(watches)
}

/// The hub pod's CPU in percent of a core, and its TokenReviews for each caller and period.
pub async fn measure(fleet: &Fleet, callers: &[String], time: Duration) -> Result<[f64; 2]> {
    let (hub, watches) = (fleet.hub.pod(0), open_watches(fleet, callers).await?);
    tokio::time::sleep(PERIOD).await;

    let (pids, reviews) = (usage::pids([&hub.envoy, &hub.sidecar])?, || hub.metric("spokegate_reviews_total"));
    let (reviews_before, cpu_before, start) = (reviews().await?, usage::cpu_seconds(&pids)?, Instant::now());
    tokio::time::sleep(time).await;
    let (cpu, seconds) = (usage::cpu_seconds(&pids)? - cpu_before, start.elapsed().as_secs_f64());
    let reviews = reviews().await? - reviews_before;
    let open = hub.metric("spokegate_open_requests").await?;
    ensure!(open as usize >= watches.len(), "only {open} of {} watches are still open", watches.len());
    Ok([100.0 * cpu / seconds, reviews / callers.len() as f64 / (seconds / PERIOD.as_secs_f64())])
}

/// For each round, the seconds from sending a Lock until its user's one watch has ended. Fails if any other ends.
pub async fn lock_one(fleet: &Fleet, callers: &[String], rounds: usize) -> Result<Vec<f64>> {
    let (mut others, mut times) = (open_watches(fleet, callers).await?, Vec::new());
    others.pop();
    let (alice, lock) =
        (fleet.client().http2().token(fleet.alice()), object("Lock", "alice", json!({"users": ["alice"]})));
    let path = fleet.hub_api.path_of(&lock, "").await?;
    for _ in 0..rounds {
        let open = || async {
            let watch = alice.get(WATCH).stream().await?;
            ensure!(watch.status == 200, "{:?}", watch.collect().await?);
            Ok(watch)
        };
        let watch = eventually("alice's watch opens", open).await?;
        tokio::time::sleep(PERIOD).await;
        let start = Instant::now();
        fleet.hub_api.apply(lock.clone()).await?;
        let end = watch.collect().await.err().context("the locked watch ended as if it were whole")?;
        ensure!(end.to_string().contains("the stream broke"), "{end:#}");
        times.push(start.elapsed().as_secs_f64());
        fleet.hub_api.delete(&path).await?;
    }
    let watched = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "none", "namespace": "demo"}});
    fleet.cluster("cluster1").api.apply(watched).await?;
    try_join_all(others.iter_mut().map(Streaming::next_json)).await.context("a watch that is not locked has ended")?;
    Ok(times)
}
