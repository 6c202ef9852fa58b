//! One real agent with a full allowlist: its watches, its memory, and how the change delays its calls.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use spokegate_tests::{
    Fleet, Recorder, eventually,
    usage::{anonymous_mebibytes, peak_mebibytes, pids},
};

use crate::results::{Results, record};

const ENTRIES: usize = 1_000;
const NAMESPACES: usize = 10;
/// Exposed before the rest is added.
const FIRST_ENTRIES: usize = 10;
/// Long enough for the agent's last watch to open, and for Envoy to return freed memory.
const SETTLE_TIME: Duration = Duration::from_secs(5);

pub async fn measure() -> Result<Results> {
    let fleet = Fleet::builder().name("scale-agent").start_api_servers().await?;
    let (cluster, backend) = (fleet.cluster("cluster1"), Recorder::http()?);
    let names: Vec<_> = (0..ENTRIES).map(|n| (format!("team-{}", n * NAMESPACES / ENTRIES), format!("s{n}"))).collect();
    cluster.api.external_services(&names, backend.port()).await?;
    let without_agent = cluster.api.open_watches().await?;
    fleet.install_hub().await?;
    fleet.join("cluster1").await?;

    let alice = fleet.client().token(fleet.alice());
    let call = |(namespace, name): &(String, String)| {
        alice.get(format!("/cluster1/api/v1/namespaces/{namespace}/services/http:{name}/proxy-service/"))
    };
    let expose = async |names: &[(String, String)]| {
        let entry = |(namespace, name): &_| format!("- {{namespace: {namespace}, service: {name}, access: open}}\n");
        fleet.expose(names.iter().map(entry).collect::<String>()).await?;
        for last in names.chunks(ENTRIES / NAMESPACES).flat_map(<[_]>::last) {
            eventually("the Service is served", || async { call(last).send().await?.success().map(drop) }).await?;
        }
        anyhow::Ok(())
    };
    expose(&names[..FIRST_ENTRIES]).await?;

    let is_done = Cell::new(false);
    let add = async {
        let start = Instant::now();
        expose(&names).await?;
        let elapsed = start.elapsed();
        tokio::time::sleep(SETTLE_TIME).await;
        is_done.set(true);
        Ok(elapsed)
    };
    let slowest_call = async {
        let (mut connection, mut slowest) = (alice.connect().await?, Duration::ZERO);
        while !is_done.get() {
            let start = Instant::now();
            let response = call(&names[0]).send_on(&mut connection).await?;
            ensure!(response.status == 200, "a call failed while entries were added: {response:?}");
            slowest = slowest.max(start.elapsed());
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(slowest)
    };
    let (elapsed, slowest) = tokio::try_join!(add, slowest_call)?;

    let pod = cluster.agent.pod(0);
    let figures = [
        ("agent: watches, 1,000 entries", (cluster.api.open_watches().await? - without_agent) as f64),
        ("agent: MiB, sidecar", anonymous_mebibytes(&pids([&pod.sidecar])?)?),
        ("agent: MiB, sidecar's peak RSS", peak_mebibytes(pids([&pod.sidecar])?[0])?),
        ("agent: MiB, Envoy", anonymous_mebibytes(&pids([&pod.envoy])?)?),
        ("agent: seconds to add 990 entries", elapsed.as_secs_f64()),
        ("agent: ms, slowest call meanwhile", slowest.as_secs_f64() * 1000.0),
    ];
    let mut results = Results::new();
    figures.into_iter().for_each(|(what, value)| record(&mut results, what, value));
    Ok(results)
}
