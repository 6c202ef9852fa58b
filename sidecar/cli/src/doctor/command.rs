//! Checks the path to one cluster, or to all.

use std::process::ExitCode;

use kube::Api;
use spokegate_api::spoke::Spoke;
use spokegate_types::names::ClusterName;

use super::{
    args::Args,
    fleet,
    hops::{check_access, check_cluster, connect_gateway, hub_finding, invalid_kubeconfig},
    probe::Probe,
    report::{Finding, Report},
};
use crate::hub::Hub;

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
    let Some(cluster) = &args.cluster else { return fleet::diagnose(args, hub, &gateway, report).await };
    report.pass("gateway", gateway.url_by_path(cluster));
    let client = connect_gateway(hub, &gateway, report).await?;
    let probe = Probe { client, host: gateway.host, cluster: cluster.clone() };
    let caller = check_cluster(hub, &probe, read_spoke(cluster, hub), report).await?;
    check_access(args, &probe, &caller, report).await
}

/// Best effort: ordinary users may not read Spokes.
async fn read_spoke(cluster: &ClusterName, hub: &Hub) -> Option<Spoke> {
    let spokes = Api::<Spoke>::all(hub.client().ok()?);
    tokio::time::timeout(crate::hub::REQUEST_TIMEOUT, spokes.get(cluster.as_str())).await.ok()?.ok()
}
