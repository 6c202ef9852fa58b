//! Checks the path to one cluster, or to all.

use std::process::ExitCode;

use futures::{StreamExt, stream};
use kube::ResourceExt;
use spokegate_api::spoke::Spoke;
use spokegate_types::names::ClusterName;

use super::{
    admins,
    args::Args,
    credential::rejected_by_gateway,
    finding::{Cause, Finding},
    hops::{check_access, check_cluster, client_for, connect_gateway},
    hub_view::{HubView, hub_finding, invalid_kubeconfig},
    probe::Probe,
    report::Report,
};
use crate::{
    client::{REQUEST_TIMEOUT, Unreachable, status_code},
    destination::{Addressing, Destination},
    fleet_api::FleetApi,
    gateway::Gateway,
    hub::Hub,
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
    let destination = destination(args, hub).await.map_err(|error| hub_finding(hub, &error))?;
    let view = HubView::new(hub, destination == Some(Destination::ApiServer));
    report.reader = view.reader().await;
    let located = args.gateway.locate(hub, destination.filter(|_| !args.gateway.is_complete())).await;
    let gateway = located.map_err(|error| hub_finding(hub, &error))?;
    let outcome = match &args.cluster {
        Some(cluster) => diagnose_one(args, &view, &gateway, cluster, report).await,
        None => diagnose_all(args, &view, &gateway, report).await,
    };
    match outcome {
        Ok(()) => Ok(()),
        Err(finding) => Err(view.or_hub_outage(finding).await),
    }
}

/// `None` if the flags name the gateway, and the context's server is of no use.
async fn destination(args: &Args, hub: &Hub) -> anyhow::Result<Option<Destination>> {
    if args.gateway.is_complete() && !args.all {
        // A plugin may wait for a sign-in, so it runs before the deadline starts.
        let Ok(_) = hub.client() else { return Ok(None) };
        return Ok(tokio::time::timeout(REQUEST_TIMEOUT, Destination::of(hub)).await.ok().and_then(Result::ok));
    }
    match Destination::of(hub).await {
        // The checks of DNS, TCP and TLS then say why the gateway does not answer.
        Err(error) if error.is::<Unreachable>() => {
            Destination::presumed(&hub.config.server, args.cluster.as_ref()).map(Some).ok_or(error)
        }
        found => found.map(Some),
    }
}

async fn diagnose_one(
    args: &Args,
    view: &HubView<'_>,
    gateway: &Gateway,
    cluster: &ClusterName,
    report: &mut Report,
) -> Result<(), Finding> {
    let server = gateway.server_for(cluster);
    report.pass("gateway", server.to_string());
    let client = connect_gateway(view.hub, gateway, &server, report).await?;
    let probe = Probe { client, server, cluster: cluster.clone() };
    let caller = check_cluster(view.hub, &probe, view.spoke(cluster), report).await?;
    check_access(args, &probe, &caller, report).await
}

/// Every Spoke for those who may list them, and for others the clusters that the gateway names.
async fn all_clusters(view: &HubView<'_>, gateway: &Gateway) -> Result<Vec<(ClusterName, Option<Spoke>)>, Finding> {
    if view.is_api_server {
        let named = |spoke: Spoke| Some((spoke.name_any().parse().ok()?, Some(spoke)));
        match view.hub.spokes(None).await {
            Ok(spokes) => return Ok(spokes.into_iter().filter_map(named).collect()),
            Err(error) if matches!(status_code(&error), Some(401 | 403)) => {}
            Err(error) => return Err(hub_finding(view.hub, &error)),
        }
    }
    let listed = async { FleetApi::for_context(gateway, view.hub)?.clusters(None).await }.await;
    let list = listed.map_err(|error| match status_code(&error) {
        Some(401) => rejected_by_gateway(&view.hub.config.user, &format!("{error:#}")),
        _ => Cause::Refused.finding(format!("{error:#}"), "name a cluster: spokegate doctor <cluster>"),
    })?;
    Ok(list.clusters.into_iter().map(|cluster| (cluster.name, None)).collect())
}

/// `--all`: checks the gateway once, then every cluster.
async fn diagnose_all(args: &Args, view: &HubView<'_>, gateway: &Gateway, report: &mut Report) -> Result<(), Finding> {
    let hub = view.hub;
    report.pass("gateway", gateway.server.to_string());
    let client = connect_gateway(hub, gateway, &gateway.origin(), report).await?;
    let (clusters, client) = (all_clusters(view, gateway).await?, &client);
    let reader = report.reader;
    let checks = clusters.into_iter().map(|(cluster, spoke)| async move {
        let mut report = Report::for_cluster(cluster.as_str(), reader);
        let checks = async {
            let server = gateway.server_for(&cluster);
            let client = match gateway.addressing {
                Addressing::Path => client.clone(),
                Addressing::Host => client_for(hub, gateway, &server)?,
            };
            let probe = Probe { client, server, cluster };
            let caller = check_cluster(hub, &probe, async { spoke }, &mut report).await?;
            admins::check(&probe, &mut report).await?;
            check_access(args, &probe, &caller, &mut report).await
        };
        if let Err(finding) = checks.await {
            report.fail(view.or_hub_outage(finding).await);
        }
        report
    });
    report.begin_clusters();
    let mut reports = stream::iter(checks).buffered(CONCURRENCY);
    while let Some(cluster) = reports.next().await {
        report.add_cluster(cluster);
    }
    Ok(())
}
