//! The checks of each hop: the hub, the gateway, the cluster and the caller's rights there.

use k8s_openapi::jiff::Timestamp;
use spokegate_api::spoke::Spoke;

use super::{
    access::Right,
    args::Args,
    cluster, credential, discovery,
    identity::Identity,
    network,
    probe::{self, Probe},
    report::{Cause, Fault, Report},
};
use crate::{
    gateway::Gateway,
    hub::{Hub, NoCredential, Unreachable, code, connect},
};

pub(super) async fn check_access(
    args: &Args,
    probe: &Probe,
    caller: &Identity,
    report: &mut Report,
) -> Result<(), Fault> {
    let asked = args.verb.is_some() || args.resource.is_some() || args.within.is_some();
    if asked || (args.service.is_none() && !args.all) {
        let resource = match &args.resource {
            Some(typed) => discovery::full_name(probe, typed, report).await?,
            None => "pods".into(),
        };
        let verb = args.verb.as_deref().unwrap_or("list");
        match Right::new(verb, &resource, args.within.as_deref().unwrap_or("")).check(probe, caller).await {
            Ok(detail) => report.pass("rbac", detail),
            Err(fault) if asked => return Err(fault),
            // Many users have rights in a few namespaces only, and are meant to.
            Err(fault) => {
                report.warn(Fault { fix: format!("ask about one namespace with --in, or {}", fault.fix), ..fault })
            }
        }
    }
    if let Some(service) = &args.service {
        report.pass("service", service.check(probe, caller).await?);
    }
    Ok(())
}

pub(super) fn hub_fault(hub: &Hub, error: &anyhow::Error) -> Fault {
    let message = format!("{error:#}");
    match code(error) {
        Some(401) => credential::rejected(&hub.config.auth_info, &message, false),
        Some(400) if message.contains(probe::OUR_MARK) => Cause::Kubeconfig
            .fault(message, "this context leads to the gateway, with no cluster; name the hub's with --context"),
        None if error.is::<NoCredential>() => no_credential(error),
        code if error.is::<Unreachable>() || code.is_some_and(|code| code >= 500) => {
            Cause::HubUnreachable.fault(message, "check that the context leads to the hub, and that kubectl reaches it")
        }
        _ => {
            Cause::GatewayUnknown.fault(message, "check the hub's namespace (-n), --server and --certificate-authority")
        }
    }
}

pub(super) fn unusable(error: &anyhow::Error) -> Fault {
    Cause::Kubeconfig
        .fault(format!("{error:#}"), "check KUBECONFIG, --kubeconfig and --context; they must name the hub")
}

fn no_credential(error: &anyhow::Error) -> Fault {
    let fix = "sign in to the hub again; kubectl must work with this context";
    Cause::CredentialRejected.fault(format!("{error:#}"), fix)
}

/// One client for all clusters, since each new one runs the user's exec plugin again.
pub(super) async fn reach_gateway(hub: &Hub, gateway: &Gateway, report: &mut Report) -> Result<kube::Client, Fault> {
    let mut config = hub.config_for(&gateway.url()).await.map_err(|error| unusable(&error))?;
    // A proxy looks up and dials the gateway itself.
    if config.proxy_url.is_none() {
        network::check(gateway, report).await?;
    }
    config.root_cert = gateway.roots_pem().map(|_| gateway.roots.iter().map(|root| root.der().into()).collect());
    // A 503 is the finding.
    config.default_retry = false;
    connect(config).map_err(|error| no_credential(&error))
}

/// Asks the cluster who the caller is, which takes every hop there is.
pub(super) async fn reach_cluster(
    hub: &Hub,
    probe: &Probe,
    spoke: impl Future<Output = Option<Spoke>>,
    report: &mut Report,
) -> Result<Identity, Fault> {
    let name = &probe.cluster;
    let answer = probe.review("authentication.k8s.io", "SelfSubjectReview", None).await?;
    // Only a refusal is dated by the gateway, and anything else by the managed cluster.
    let far = if answer.refusal().is_some() { "the gateway" } else { name.as_str() };
    let ahead = answer.date.map_or(0, |date| Timestamp::now().as_second() - date.as_second());
    let spoke = spoke.await;
    let agent_ahead = spoke.as_ref().and_then(|spoke| spoke.status.as_ref()?.clock_skew_seconds).unwrap_or(0);
    let skews = [cluster::skew(ahead, "this machine", far), cluster::skew(agent_ahead, "the agent", "the hub")];
    skews.into_iter().flatten().for_each(|fault| report.warn(fault));

    if let (401, Some(why)) = (answer.code, answer.refusal()) {
        return Err(credential::rejected(&hub.config.auth_info, why, true));
    }
    if !answer.is_success() {
        return Err(cluster::fault(name, &answer, spoke.as_ref()));
    }
    let caller: Identity = serde_json::from_value(answer.body["status"]["userInfo"].clone()).unwrap_or_default();
    report.pass("cluster", format!("the gateway takes your credential, and the API server of {name} answers"));
    report.pass("identity", format!("there you are {:?}, in the groups {}", caller.username, caller.groups.join(", ")));
    report.identity = Some(caller.clone());
    Ok(caller)
}
