//! Checks the path to one cluster, or to all.

use std::process::ExitCode;

use futures::{StreamExt, stream};
use kube::ResourceExt;
use spokegate_types::names::ClusterName;

use super::{
    admins,
    args::Args,
    finding::{Cause, Finding},
    hops::{check_access, check_cluster, connect_gateway},
    hub_view::{HubView, hub_finding, invalid_kubeconfig},
    probe::Probe,
    report::Report,
};
use crate::{
    client::{REQUEST_TIMEOUT, Unreachable, status_code},
    destination::{Destination, NotTheHub},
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
    let outcome = match (&args.cluster, destination) {
        (Some(cluster), _) => diagnose_one(args, &view, &gateway, cluster, report).await,
        (None, Some(Destination::Gateway(_))) => {
            let message = format!("--all lists the Spokes; {}", NotTheHub::gateway(hub));
            Err(Cause::Kubeconfig.finding(message, "pass --context, or name a cluster: spokegate doctor <cluster>"))
        }
        (None, _) => diagnose_all(args, &view, &gateway, report).await,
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

/// `--all`: checks the gateway once, then every cluster.
async fn diagnose_all(args: &Args, view: &HubView<'_>, gateway: &Gateway, report: &mut Report) -> Result<(), Finding> {
    let hub = view.hub;
    report.pass("gateway", gateway.server.to_string());
    let client = connect_gateway(hub, gateway, &gateway.server, report).await?;
    let spokes = hub.spokes(None).await.map_err(|error| match status_code(&error) {
        Some(403) => Cause::Refused.finding("you may not list Spokes", "name a cluster: spokegate doctor <cluster>"),
        _ => hub_finding(hub, &error),
    })?;
    let reader = report.reader;
    let checks = spokes.iter().filter_map(|spoke| {
        let cluster = spoke.name_any().parse().ok()?;
        let probe = Probe { client: client.clone(), server: gateway.server_for(&cluster), cluster };
        Some(async move {
            let mut report = Report::for_cluster(probe.cluster.as_str(), reader);
            let checks = async {
                let caller = check_cluster(hub, &probe, async { Some(spoke.clone()) }, &mut report).await?;
                admins::check(&probe, &mut report).await?;
                check_access(args, &probe, &caller, &mut report).await
            };
            if let Err(finding) = checks.await {
                report.fail(view.or_hub_outage(finding).await);
            }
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
