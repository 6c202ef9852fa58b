//! The checks of each hop: the hub, the gateway, the cluster and the caller's permissions there.

use k8s_openapi::jiff::Timestamp;
use spokegate_api::spoke::Spoke;

use super::{
    access::ResourceAttributes,
    args::Args,
    cluster, credential, discovery, network,
    probe::{self, Probe},
    report::{Cause, Finding, Report, UserInfo},
};
use crate::{
    gateway::Gateway,
    hub::{Hub, NoCredential, Unreachable, connect, status_code},
};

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
        report.pass("service", service.check(probe, caller).await?);
    }
    Ok(())
}

pub(super) fn hub_finding(hub: &Hub, error: &anyhow::Error) -> Finding {
    let message = format!("{error:#}");
    match status_code(error) {
        Some(401) => credential::rejected(&hub.config.auth_info, &message, false),
        Some(400) if message.contains(probe::GATEWAY_ERROR_PREFIX) => Cause::Kubeconfig
            .finding(message, "this context leads to the gateway, with no cluster; name the hub's with --context"),
        None if error.is::<NoCredential>() => no_credential(error),
        code if error.is::<Unreachable>() || code.is_some_and(|code| code >= 500) => Cause::HubUnreachable
            .finding(message, "check that the context leads to the hub, and that kubectl reaches it"),
        _ => Cause::GatewayUnknown
            .finding(message, "check the hub's namespace (-n), --server and --certificate-authority"),
    }
}

pub(super) fn invalid_kubeconfig(error: &anyhow::Error) -> Finding {
    Cause::Kubeconfig
        .finding(format!("{error:#}"), "check KUBECONFIG, --kubeconfig and --context; they must name the hub")
}

fn no_credential(error: &anyhow::Error) -> Finding {
    let fix = "sign in to the hub again; kubectl must work with this context";
    Cause::CredentialRejected.finding(format!("{error:#}"), fix)
}

/// One client for all clusters, since each new one runs the user's exec plugin again.
pub(super) async fn connect_gateway(
    hub: &Hub,
    gateway: &Gateway,
    report: &mut Report,
) -> Result<kube::Client, Finding> {
    let mut config = hub.config_for(&gateway.url()).await.map_err(|error| invalid_kubeconfig(&error))?;
    // A proxy looks up and dials the gateway itself.
    if config.proxy_url.is_none() {
        network::check(gateway, report).await?;
    }
    config.root_cert = gateway.roots_pem().map(|_| gateway.roots.iter().map(|root| root.der().into()).collect());
    // A 503 must be reported, not retried.
    config.default_retry = false;
    connect(config).map_err(|error| no_credential(&error))
}

/// Creates a SelfSubjectReview on the cluster, which exercises every hop.
pub(super) async fn check_cluster(
    hub: &Hub,
    probe: &Probe,
    spoke: impl Future<Output = Option<Spoke>>,
    report: &mut Report,
) -> Result<UserInfo, Finding> {
    let name = &probe.cluster;
    let response = probe.create_review("authentication.k8s.io", "SelfSubjectReview", None).await?;
    // The gateway sets `Date` on its own errors; otherwise the managed cluster does.
    let date_source = if response.gateway_error().is_some() { "the gateway" } else { name.as_str() };
    let ahead = response.date.map_or(0, |date| Timestamp::now().as_second() - date.as_second());
    let spoke = spoke.await;
    let agent_ahead = spoke.as_ref().and_then(|spoke| spoke.status.as_ref()?.clock_skew_seconds).unwrap_or(0);
    let skews = [cluster::skew(ahead, "this machine", date_source), cluster::skew(agent_ahead, "the agent", "the hub")];
    skews.into_iter().flatten().for_each(|finding| report.warn(finding));

    if let (401, Some(reason)) = (response.code, response.gateway_error()) {
        return Err(credential::rejected(&hub.config.auth_info, reason, true));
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
