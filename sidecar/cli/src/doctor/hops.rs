//! The checks of each hop: the gateway, the cluster and the caller's permissions there.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use spokegate_api::spoke::Spoke;
use spokegate_types::feed::MAX_SILENCE;
use tokio::time::{Instant, sleep_until};

use super::{
    access::{ResourceAttributes, ServiceCall},
    args::Args,
    cluster, credential, discovery,
    finding::{Cause, Finding},
    gateway_state,
    hub_view::hub_finding,
    network,
    probe::{Probe, Response},
    report::{Report, UserInfo},
};
use crate::{
    client::{Retry, TlsSettings, connect, proxy_for},
    client_config::Server,
    gateway::Gateway,
    hub::{Hub, UnusableContext},
    terminal::progress,
};

/// A failure that takes longer comes from a timeout. The wait for a lost tunnel is shorter.
const SLOW_FAILURE: Duration = Duration::from_secs(3);

pub(super) async fn check_access(
    args: &Args,
    probe: &Probe,
    caller: &UserInfo,
    report: &mut Report,
) -> Result<(), Finding> {
    let is_explicit = args.verb.is_some() || args.resource.is_some() || args.target_namespace.is_some();
    if is_explicit || (args.service.is_none() && !args.all) {
        let resource = match &args.resource {
            Some(input) => discovery::full_name(probe, input, report).await?,
            None => "pods".into(),
        };
        let verb = args.verb.as_deref().unwrap_or("list");
        let attributes = ResourceAttributes::new(verb, &resource, args.target_namespace.as_deref().unwrap_or(""));
        match attributes.check(probe, caller).await {
            Ok(detail) => report.pass("rbac", detail),
            Err(finding) if is_explicit => return Err(finding),
            // Only a warning: many users are deliberately limited to a few namespaces.
            Err(finding) => report
                .warn(Finding { fix: format!("ask about one namespace with --in, or {}", finding.fix), ..finding }),
        }
    }
    if let Some(service) = &args.service {
        report.pass("service", ServiceCall(service).check(probe, caller).await?);
    }
    Ok(())
}

/// A client for the origin of `server`, which with `--all` serves every cluster.
pub(super) async fn connect_gateway(
    hub: &Hub,
    gateway: &Gateway,
    server: &Server,
    report: &mut Report,
) -> Result<kube::Client, Finding> {
    let entry = gateway.cluster_entry(server);
    let unusable = |error| unusable(hub, error);
    // A proxy looks up and dials the gateway itself.
    if proxy_for(server, &entry).map_err(|error| unusable(error.into()))?.is_none() {
        network::check(server, &TlsSettings::new(&entry).map_err(|error| unusable(error.into()))?, report).await?;
    }
    client_for(hub, gateway, server)
}

/// The same, with no check of the network.
pub(super) fn client_for(hub: &Hub, gateway: &Gateway, server: &Server) -> Result<kube::Client, Finding> {
    let entry = gateway.cluster_entry(server);
    let client = connect(&server.origin(), &entry, Some(hub.credentials.for_cluster(&entry)), Retry::Never);
    client.map_err(|error| unusable(hub, error))
}

fn unusable(hub: &Hub, error: anyhow::Error) -> Finding {
    hub_finding(hub, &error.context(UnusableContext(hub.config.context.clone())))
}

/// A hub sidecar that has just frozen looks like an agent that does not answer, until its Envoy misses the feed. So
/// after a timeout this asks again, once that must have happened.
async fn review_self(probe: &Probe) -> Result<Response, Finding> {
    let (start, review) = (Instant::now(), || probe.create_review("authentication.k8s.io", "SelfSubjectReview", None));
    let first = review().await;
    let is_conclusive = |response: &Response| response.code != 503 || gateway_state::finding(response).is_some();
    if start.elapsed() < SLOW_FAILURE || first.as_ref().is_ok_and(is_conclusive) {
        return first;
    }
    progress("Waiting to ask again", sleep_until(start + MAX_SILENCE + Duration::from_secs(1))).await;
    review().await
}

/// Creates a SelfSubjectReview on the cluster, which exercises every hop.
pub(super) async fn check_cluster(
    hub: &Hub,
    probe: &Probe,
    spoke: impl Future<Output = Option<Spoke>>,
    report: &mut Report,
) -> Result<UserInfo, Finding> {
    let name = &probe.cluster;
    let (response, spoke) = (review_self(probe).await, spoke.await);
    let response = response.map_err(|finding| {
        let unready = spoke.as_ref().filter(|_| finding.cause == Cause::Unavailable).and_then(cluster::unready);
        unready.unwrap_or(finding)
    })?;
    // The gateway sets `Date` on its own errors; otherwise the managed cluster does.
    let date_source = if response.gateway_error().is_some() { "the gateway" } else { name.as_str() };
    let ahead = response.date.map_or(0, |date| Timestamp::now().as_second() - date.as_second());
    let agent_ahead = spoke.as_ref().and_then(|spoke| spoke.status.as_ref()?.clock_skew_seconds).unwrap_or(0);
    let skews = [cluster::skew(ahead, "this machine", date_source), cluster::skew(agent_ahead, "the agent", "the hub")];
    skews.into_iter().flatten().for_each(|finding| report.warn(finding));

    if let (401, Some(reason)) = (response.code, response.gateway_error()) {
        return Err(credential::rejected_by_gateway(&hub.config.user, &reason));
    }
    if let Some(finding) = gateway_state::finding(&response) {
        return Err(finding);
    }
    if !(200..300).contains(&response.code) {
        return Err(cluster::finding(name, &response, spoke.as_ref()));
    }
    let caller: UserInfo = serde_json::from_value(response.body["status"]["userInfo"].clone()).unwrap_or_default();
    report.pass("cluster", format!("the gateway accepts your credential, and the API server of {name} answers"));
    report.pass("identity", format!("there you are {:?}, in the groups {}", caller.username, caller.groups.join(", ")));
    report.identity = Some(caller.clone());
    Ok(caller)
}
