//! Checks the path to one cluster, or to all.

use std::process::ExitCode;

use kube::Api;
use spokegate_api::spoke::Spoke;
use spokegate_types::names::ClusterName;

use super::{
    args::Args,
    fleet,
    hops::{check_access, hub_fault, reach_cluster, reach_gateway, unusable},
    probe::Probe,
    report::{Fault, Report},
};
use crate::hub::Hub;

pub async fn run(args: Args, hub: anyhow::Result<Hub>, json: bool) -> anyhow::Result<ExitCode> {
    let mut report = Report::new(json);
    let outcome = match hub {
        Ok(hub) => walk(&args, &hub, &mut report).await,
        Err(error) => Err(unusable(&error)),
    };
    report.finish(outcome)
}

async fn walk(args: &Args, hub: &Hub, report: &mut Report) -> Result<(), Fault> {
    let gateway = args.gateway.locate(hub, false).await.map_err(|error| hub_fault(hub, &error))?;
    let Some(cluster) = &args.cluster else { return fleet::walk(args, hub, &gateway, report).await };
    report.pass("gateway", gateway.url_by_path(cluster));
    let client = reach_gateway(hub, &gateway, report).await?;
    let probe = Probe { client, host: gateway.host, cluster: cluster.clone() };
    let caller = reach_cluster(hub, &probe, read_spoke(cluster, hub), report).await?;
    check_access(args, &probe, &caller, report).await
}

/// An ordinary user may not read it, and does without.
async fn read_spoke(cluster: &ClusterName, hub: &Hub) -> Option<Spoke> {
    let spokes = Api::<Spoke>::all(hub.client().ok()?);
    tokio::time::timeout(crate::hub::PATIENCE, spokes.get(cluster.as_str())).await.ok()?.ok()
}
