//! Puts an agent behind the link, and measures each row on both paths.

use std::{
    net::Ipv4Addr,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::json;
use spokegate_tests::{Cluster, LinkPort, LinkShape, SlowLink, eventually};

use super::{keystrokes, pods};
use crate::{
    backend,
    percentile::percentile,
    results::Results,
    route::{Endpoint, LIST, SERVICE, Variant, bearer},
    rows::Row,
    runner::RunConfig,
    testbed::Testbed,
};

const SHAPE: LinkShape = LinkShape {
    round_trip: Duration::from_millis(100),
    bytes_per_second: 20e6 / 8.0,
    queue: Duration::from_millis(50),
};
const CLUSTER: &str = "far";
/// What `kubectl explain pod` reads.
const OPENAPI: &str = "/openapi/v3/api/v1";

struct Path {
    variant: Variant,
    api: Endpoint,
    service: Endpoint,
    /// What the API server's answers cross.
    port: LinkPort,
}

struct Wan<'a> {
    testbed: &'a Testbed,
    config: RunConfig,
    link: SlowLink,
    cluster: &'a Cluster,
    paths: [Path; 2],
}

pub async fn measure(testbed: &Testbed, config: RunConfig, results: &mut Results) -> Result<()> {
    let (fleet, link) = (&testbed.fleet, SlowLink::new(SHAPE));
    let cluster = fleet.add_cluster_on(CLUSTER, &fleet.cluster("cluster1").api).await?;
    let (tunnels, _proxy, proxy_url) = link.to_hub(fleet.tunnels_address)?;
    cluster.agent.configure(json!({"proxy": {"httpsProxy": proxy_url}})).await?;
    fleet.join(CLUSTER).await?;
    pods::prepare(&cluster.api).await?;

    let (_service, service_address) = backend::start((Ipv4Addr::LOCALHOST, 0).into())?;
    let (api_port, service_port) = (link.to_cluster(cluster.api.address)?, link.to_cluster(service_address)?);
    let token = cluster.api.token("alice");
    let direct = Path {
        variant: Variant::Direct,
        api: Endpoint::tls(cluster.api.client().at(api_port.address), api_port.address, token),
        service: Endpoint::plain(service_port.address, bearer(token)),
        port: api_port,
    };
    let api = Endpoint::tls(fleet.client(), fleet.users_address, fleet.alice()).with_prefix(&format!("/{CLUSTER}"));
    let gateway = Path { variant: Variant::Spokegate, service: api.with_prefix(SERVICE), api, port: tunnels };
    eventually("the Service responds", || gateway.service.length_of("/bytes/1")).await?;

    let wan = Wan { testbed, config, link, cluster: &cluster, paths: [direct, gateway] };
    let outcome = wan.run(results).await;
    cluster.agent.pod(0).kill();
    outcome
}

impl Wan<'_> {
    async fn run(&self, results: &mut Results) -> Result<()> {
        let mut add = |row, path: &Path, sample| results.add((row, path.variant), Ok(sample));
        for round in 0..self.config.rounds {
            eprintln!("Round {} of {} over the slow link...", round + 1, self.config.rounds);
            for path in self.paths.iter().cycle().skip(round).take(2) {
                let first = self.after_idle_time(path, round).await?;
                let upgrade = path.api.call("GET", &format!("{LIST}?watch=1")).header("origin", &path.api.origin);
                for (rows, samples) in [
                    ([Row::WanFirstCall, Row::WanFirstCallTrips], self.timed(first.length_of(LIST)).await?),
                    ([Row::WanCall, Row::WanCallTrips], self.timed(first.length_of(LIST)).await?),
                    ([Row::WanUpgrade, Row::WanUpgradeTrips], self.timed(upgrade.upgrade("websocket")).await?),
                ] {
                    rows.into_iter().zip(samples).for_each(|(row, sample)| add(row, path, sample));
                }
                let time = Duration::from_secs(2 * self.config.probe_seconds);
                let (echoes, rate) = keystrokes::beside_a_download(&path.service, time).await?;
                ensure!(rate > 0.8 * SHAPE.bytes_per_second, "the download took only {rate:.0} bytes a second");
                add(Row::WanKeystroke, path, percentile(&echoes, 99.0));
                add(Row::WanDownload, path, rate / 1e6);
                self.drain().await?;
            }
        }
        // These vary little.
        let [direct, gateway] = &self.paths;
        let watches = pods::watch_rollout(&self.cluster.api, [direct, gateway].map(|path| (&path.api, &path.port)));
        for (path, bytes) in self.paths.iter().zip(watches.await?) {
            add(Row::WanWatchBytes, path, bytes as f64 / 1e3);
        }
        let list = pods::list_of_100_kibibytes(&self.cluster.api).await?;
        for (row, url) in [(Row::WanOpenApiBytes, OPENAPI), (Row::WanListBytes, &list)] {
            let mut lengths = Vec::new();
            for path in &self.paths {
                // As client-go asks.
                let call = path.api.call("GET", url).header("accept-encoding", "gzip");
                let (response, bytes) = path.port.bytes_of(call.send()).await?;
                ensure!(response.ok()?.is_object(), "{url} is not plain JSON");
                lengths.push(response.body.len());
                add(row, path, bytes as f64 / 1e3);
            }
            ensure!(lengths[0].abs_diff(lengths[1]) < 10, "{url} has {lengths:?} bytes");
        }
        Ok(())
    }

    /// In ms, and in round trips.
    async fn timed<T>(&self, work: impl Future<Output = Result<T>>) -> Result<[f64; 2]> {
        let start = Instant::now();
        let (_result, round_trips) = self.link.round_trips(work).await?;
        let time = start.elapsed();
        // What is still on its way would count for the next row.
        tokio::time::sleep(2 * SHAPE.round_trip).await;
        Ok([time.as_secs_f64() * 1e3, round_trips])
    }

    /// After five idle minutes, neither Envoy has a connection or knows the caller. Restarts of the agent's two processes
    /// and a new caller give the same at once.
    async fn after_idle_time(&self, path: &Path, round: usize) -> Result<Endpoint> {
        if path.variant == Variant::Direct {
            return Ok(path.api.clone());
        }
        let agent = self.cluster.agent.pod(0);
        agent.envoy.kill();
        agent.envoy.start()?;
        eventually("the agent's Envoy serves", || agent.envoy_admin("/ready")).await?;
        agent.wait_until_ready().await?;
        // An idle Envoy has run its code before, and a new one takes some milliseconds for that. A Service's calls leave
        // no connection that the measured ones use, but for the hub's, which ends with the tunnel.
        eventually("the Service responds", || path.service.length_of("/bytes/1")).await?;
        drop(path.service.call("GET", "/echo").upgrade("websocket").await?);
        agent.sidecar.kill();
        agent.sidecar.start()?;
        agent.wait_until_ready().await?;
        tokio::time::sleep(10 * SHAPE.round_trip).await;
        Ok(path.api.with_callers([bearer(self.testbed.fleet.hub_api.token(&self.testbed.callers[round]))]))
    }

    /// Waits until the rest of a cancelled download has crossed the link.
    async fn drain(&self) -> Result<()> {
        let pause = || async {
            tokio::time::sleep(3 * SHAPE.round_trip).await;
            Ok(())
        };
        while self.paths[1].port.bytes_of(pause()).await?.1 > 10_000 {}
        Ok(())
    }
}
