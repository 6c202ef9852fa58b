//! What one caller's flood of requests does to a quiet caller, through the gateway and direct at the same moments.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::json;
use spokegate_tests::{Client, Fleet, eventually};
use tokio::{
    sync::oneshot,
    task::{JoinHandle, JoinSet},
    time::{Instant, sleep_until},
};

use crate::{
    percentile::percentile,
    route::{Endpoint, LIST},
    rows::Row,
};

/// At most, which keeps these rows under a minute.
pub const ROUNDS: usize = 3;
const IN_FLIGHT: usize = 2000;
/// The hub's limit.
const STREAMS_PER_CONNECTION: usize = 250;
const PROBE_PERIOD: Duration = Duration::from_millis(50);
/// Of 1 KiB each, in the list that the flood gets.
const CONFIG_MAPS: usize = 20;

pub struct Case {
    pub row: Row,
    /// What alice asks of cluster1, and the status that she gets.
    flood: (&'static str, u16),
    /// Where bob lists ConfigMaps.
    quiet_cluster: &'static str,
}

pub const CASES: [Case; 3] = [
    Case { row: Row::BesideRefused, flood: ("/api/v1/secrets", 403), quiet_cluster: "cluster2" },
    Case {
        row: Row::BesideRefusedByHub,
        flood: ("/api/v1/namespaces/demo/services/unexposed/proxy-service/", 403),
        quiet_cluster: "cluster2",
    },
    Case { row: Row::BesideLists, flood: (LIST, 200), quiet_cluster: "cluster1" },
];

pub struct Fairness(Fleet);

impl Fairness {
    pub async fn start(workers: usize) -> Result<Self> {
        let clusters = ["cluster1", "cluster2"];
        let builder = Fleet::builder().name("bench-fairness").clusters(2).workers(workers).user("hub", "bob", &[]);
        let builder = (clusters.iter())
            .fold(builder, |builder, name| builder.user(name, "bob", &[]).api_flags(name, &["--audit-log-path="]));
        let fleet = builder.start().await?;
        for name in clusters {
            fleet.cluster(name).api.bind(None, "view", "User", "bob").await?;
        }
        for number in 0..CONFIG_MAPS {
            let metadata = json!({"name": format!("listed-{number}"), "namespace": "demo"});
            let data = json!({"text": "x".repeat(1024)});
            let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
            fleet.cluster("cluster1").api.apply(object).await?;
        }
        Ok(Self(fleet))
    }

    /// The 90th percentile of bob's calls in ms, direct and through the gateway. Each has a new connection.
    pub async fn measure(&self, case: &Case, time: Duration) -> Result<[f64; 2]> {
        let (fleet, cluster) = (&self.0, self.0.cluster(case.quiet_cluster));
        let gateway = Endpoint::tls(fleet.client(), fleet.users_address, fleet.hub_api.token("bob"));
        let endpoints = [
            Endpoint::tls(cluster.api.client(), cluster.api.address, cluster.api.token("bob")),
            gateway.with_prefix(&format!("/{}", case.quiet_cluster)),
        ];
        for endpoint in &endpoints {
            eventually("bob may list", || endpoint.length_of(LIST)).await?;
        }
        let flood = Flood::start(fleet.client().http2().token(fleet.alice()), case.flood).await?;
        let (start, before) = (Instant::now(), flood.answered.load(Relaxed));
        let (direct, through) = tokio::try_join!(probe(&endpoints[0], start, time), probe(&endpoints[1], start, time))?;
        let answered = flood.answered.load(Relaxed) - before;
        let rate = answered as f64 / start.elapsed().as_secs_f64();
        flood.stop().await?;
        ensure!(answered >= STREAMS_PER_CONNECTION, "the flood got only {answered} answers beside the probes");
        let [median, median_through] = [&direct, &through].map(|times| percentile(times, 50.0));
        eprintln!("Beside {rate:.0} req/s, the median is {median_through:.1} ms, and {median:.1} ms direct.");
        Ok([direct, through].map(|times| percentile(&times, 90.0)))
    }
}

impl Drop for Fairness {
    /// The audit log has grown by a line for every request.
    fn drop(&mut self) {
        let _ = std::fs::remove_file(self.0.logs().join("hub-0-envoy.out"));
    }
}

/// On a schedule, and timed from it, so that a slow answer delays no later probe.
async fn probe(endpoint: &Endpoint, start: Instant, time: Duration) -> Result<Vec<f64>> {
    let once = |due: Instant| async move {
        sleep_until(due).await;
        endpoint.length_of(LIST).await?;
        anyhow::Ok(due.elapsed().as_secs_f64() * 1e3)
    };
    try_join_all((0..time.div_duration_f64(PROBE_PERIOD) as u32).map(|turn| once(start + PROBE_PERIOD * turn))).await
}

/// Keeps `IN_FLIGHT` requests open. It has a thread of its own, so that its tasks delay no probe.
struct Flood {
    /// The responses with the expected status.
    answered: Arc<AtomicUsize>,
    stop: oneshot::Sender<()>,
    thread: JoinHandle<Result<()>>,
}

impl Flood {
    /// Returns when as many have been answered as are in flight.
    async fn start(client: Client, request: (&'static str, u16)) -> Result<Self> {
        let (answered, (stop, stopped)) = (Arc::new(AtomicUsize::new(0)), oneshot::channel());
        let run = send(client, request, answered.clone());
        let thread = tokio::task::spawn_blocking(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
                tokio::select! {
                    failed = run => failed,
                    _ = stopped => Ok(()),
                }
            })
        });
        let is_running = || async {
            ensure!(thread.is_finished() || answered.load(Relaxed) >= IN_FLIGHT, "too few answers");
            Ok(())
        };
        eventually("the flood runs", is_running).await?;
        Ok(Self { answered, stop, thread })
    }

    /// Fails if any request has.
    async fn stop(self) -> Result<()> {
        drop(self.stop);
        self.thread.await?.context("the flood has failed")
    }
}

async fn send(client: Client, (path, status): (&'static str, u16), answered: Arc<AtomicUsize>) -> Result<()> {
    let mut streams = JoinSet::<Result<()>>::new();
    for connection in try_join_all((0..IN_FLIGHT / STREAMS_PER_CONNECTION).map(|_| client.connect())).await? {
        for _ in 0..STREAMS_PER_CONNECTION {
            let (client, answered) = (client.clone(), answered.clone());
            let mut connection = connection.share().context("not HTTP/2")?;
            streams.spawn(async move {
                loop {
                    let response = client.get(format!("/cluster1{path}")).send_on(&mut connection).await?;
                    // The API server's priority and fairness refuses what does not fit into its queues.
                    ensure!(response.status == status || response.status == 429, "{response:?}");
                    answered.fetch_add(usize::from(response.status == status), Relaxed);
                }
            });
        }
    }
    streams.join_next().await.context("no stream was opened")??
}
