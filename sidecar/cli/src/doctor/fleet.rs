//! `spokegate doctor --all`: checks the gateway once, then every cluster.

use futures::{StreamExt, stream};
use kube::ResourceExt;
use spokegate_api::spoke::Spoke;

use super::{
    admins,
    args::Args,
    hops::{check_access, check_cluster, connect_gateway, hub_finding},
    probe::Probe,
    report::{Cause, Finding, Report},
};
use crate::{
    gateway::Gateway,
    hub::{Hub, status_code},
};

/// A request to an offline cluster takes seconds to fail.
const CONCURRENCY: usize = 16;

pub(super) async fn diagnose(args: &Args, hub: &Hub, gateway: &Gateway, report: &mut Report) -> Result<(), Finding> {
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
            report.problem = check(args, hub, &probe, spoke, &mut report).await.err();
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

async fn check(args: &Args, hub: &Hub, probe: &Probe, spoke: &Spoke, report: &mut Report) -> Result<(), Finding> {
    let caller = check_cluster(hub, probe, async { Some(spoke.clone()) }, report).await?;
    admins::check(probe, report).await?;
    check_access(args, probe, &caller, report).await
}
