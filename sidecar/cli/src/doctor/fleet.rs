//! `spokegate doctor --all`: the way to the gateway once, and then every cluster.

use futures::{StreamExt, stream};
use kube::ResourceExt;
use spokegate_api::spoke::Spoke;

use super::{
    admins,
    args::Args,
    hops::{check_access, hub_fault, reach_cluster, reach_gateway},
    probe::Probe,
    report::{Cause, Fault, Report},
};
use crate::{
    gateway::Gateway,
    hub::{Hub, code},
};

/// An offline cluster takes seconds to tell, so several are asked at once.
const CONCURRENCY: usize = 16;

pub(super) async fn walk(args: &Args, hub: &Hub, gateway: &Gateway, report: &mut Report) -> Result<(), Fault> {
    report.pass("gateway", gateway.url());
    let client = reach_gateway(hub, gateway, report).await?;
    let spokes = hub.spokes(None).await.map_err(|error| match code(&error) {
        Some(403) => Cause::Refused.fault("you may not list Spokes", "name a cluster: spokegate doctor <cluster>"),
        _ => hub_fault(hub, &error),
    })?;
    let checks = spokes.iter().filter_map(|spoke| {
        let probe =
            Probe { client: client.clone(), host: gateway.host.clone(), cluster: spoke.name_any().parse().ok()? };
        Some(async move {
            let mut report = Report::of_cluster(probe.cluster.as_str());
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

async fn check(args: &Args, hub: &Hub, probe: &Probe, spoke: &Spoke, report: &mut Report) -> Result<(), Fault> {
    let caller = reach_cluster(hub, probe, async { Some(spoke.clone()) }, report).await?;
    admins::check(probe, report).await?;
    check_access(args, probe, &caller, report).await
}
