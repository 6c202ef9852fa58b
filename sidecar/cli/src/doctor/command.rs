//! Checks the path to one cluster, or to all.

use std::process::ExitCode;

use futures::{StreamExt, stream};
use kube::{Api, ResourceExt};
use spokegate_api::spoke::Spoke;
use spokegate_types::names::ClusterName;

use super::{
    admins,
    args::Args,
    hops::{check_access, check_cluster, connect_gateway, hub_finding, invalid_kubeconfig},
    probe::Probe,
    report::{Cause, Finding, Report},
};
use crate::{
    gateway::Gateway,
    hub::{Hub, REQUEST_TIMEOUT, status_code},
};

/// A request to an offline cluster takes seconds to fail.
const CONCURRENCY: usize = 16;

pub async fn run(args: Args, hub: anyhow::Result<Hub>, json: bool) -> anyhow::Result<ExitCode> {
    let mut report = Report::new(json);
    let outcome = match hub {
        Ok(hub) => diagnose(&args, &hub, &mut report).await,
        Err(error) => Err(invalid_kubeconfig(&error)),
    };
    report.finish(outcome)
}

async fn diagnose(args: &Args, hub: &Hub, report: &mut Report) -> Result<(), Finding> {
    let gateway = args.gateway.locate(hub, false).await.map_err(|error| hub_finding(hub, &error))?;
    let Some(cluster) = &args.cluster else { return diagnose_all(args, hub, &gateway, report).await };
    report.pass("gateway", gateway.url_by_path(cluster));
    let client = connect_gateway(hub, &gateway, report).await?;
    let probe = Probe { client, host: gateway.host, cluster: cluster.clone() };
    let caller = check_cluster(hub, &probe, read_spoke(cluster, hub), report).await?;
    check_access(args, &probe, &caller, report).await
}

/// `--all`: checks the gateway once, then every cluster.
async fn diagnose_all(args: &Args, hub: &Hub, gateway: &Gateway, report: &mut Report) -> Result<(), Finding> {
    report.pass("gateway", gateway.url());
    let client = connect_gateway(hub, gateway, report).await?;
    let spokes = hub.spokes(None).await.map_err(|error| match status_code(&error) {
        Some(403) => Cause::Refused.finding("you may not list Spokes", "name a cluster: spokegate doctor <cluster>"),
        _ => hub_finding(hub, &error),
    })?;
    let checks = spokes.iter().filter_map(|spoke| {
        let probe =
            Probe { client: client.clone(), host: gateway.host.clone(), cluster: spoke.name_any().parse().ok()? };
        Some(async move {
            let mut report = Report::for_cluster(probe.cluster.as_str());
            let checks = async {
                let caller = check_cluster(hub, &probe, async { Some(spoke.clone()) }, &mut report).await?;
                admins::check(&probe, &mut report).await?;
                check_access(args, &probe, &caller, &mut report).await
            };
            report.problem = checks.await.err();
            report
        })
    });
    report.begin_clusters();
    let mut reports = stream::iter(checks).buffered(CONCURRENCY);
    while let Some(cluster) = reports.next().await {
        report.add_cluster(cluster);
    }
    Ok(())
}

/// Best effort: ordinary users may not read Spokes.
async fn read_spoke(cluster: &ClusterName, hub: &Hub) -> Option<Spoke> {
    let spokes = Api::<Spoke>::all(hub.client().ok()?);
    tokio::time::timeout(REQUEST_TIMEOUT, spokes.get(cluster.as_str())).await.ok()?.ok()
}
