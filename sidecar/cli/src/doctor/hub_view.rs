//! What the hub's API server adds to a diagnosis, for a reader who may ask it. No check depends on that.

use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use kube::{Api, api::PostParams};
use serde_json::{Value, json};
use spokegate_api::spoke::Spoke;
use spokegate_types::names::ClusterName;
use tokio::sync::OnceCell;

use super::{
    credential,
    finding::{Cause, Finding, Reader},
    gateway_state::hub_unavailable,
};
use crate::{
    client::{CredentialError, Unreachable, status_code},
    hub::{Hub, UnusableContext},
    replicas::Serving,
};

pub(super) struct HubView<'a> {
    pub hub: &'a Hub,
    /// False if the context leads through the gateway, where a managed cluster would answer in the hub's place.
    pub is_api_server: bool,
    serving: OnceCell<Serving>,
}

impl<'a> HubView<'a> {
    pub fn new(hub: &'a Hub, is_api_server: bool) -> Self {
        Self { hub, is_api_server, serving: OnceCell::new() }
    }

    fn client(&self) -> Option<kube::Client> {
        self.is_api_server.then(|| self.hub.client().ok())?
    }

    pub async fn reader(&self) -> Reader {
        let in_namespace = json!({"verb": "*", "group": "*", "resource": "*", "namespace": self.hub.namespace});
        let on_spokes = json!({"verb": "patch", "group": "spokegate.io", "resource": "spokes"});
        let is_admin = self.may(in_namespace).await == Some(true) && self.may(on_spokes).await == Some(true);
        if is_admin { Reader::HubAdmin } else { Reader::User }
    }

    async fn may(&self, attributes: Value) -> Option<bool> {
        let review = serde_json::from_value(json!({"spec": {"resourceAttributes": attributes}})).ok()?;
        let api = Api::<SelfSubjectAccessReview>::all(self.client()?);
        Some(self.hub.request(api.create(&PostParams::default(), &review)).await.ok()?.status?.allowed)
    }

    pub async fn spoke(&self, cluster: &ClusterName) -> Option<Spoke> {
        self.hub.request(Api::<Spoke>::all(self.client()?).get(cluster.as_str())).await.ok()
    }

    /// A hub with no ready replica looks like a closed port, or like a cluster that is offline.
    pub async fn or_hub_outage(&self, finding: Finding) -> Finding {
        let causes = [Cause::GatewayUnreachable, Cause::Tls, Cause::Offline, Cause::Unavailable];
        if !self.is_api_server || !causes.contains(&finding.cause) {
            return finding;
        }
        match self.serving.get_or_init(|| Serving::check(self.hub)).await {
            Serving::No(cause) => hub_unavailable(&format!("no hub replica can serve: {cause}")),
            Serving::Yes | Serving::Unknown(_) => finding,
        }
    }
}

/// For an error from the context's own server.
pub(super) fn hub_finding(hub: &Hub, error: &anyhow::Error) -> Finding {
    let message = format!("{error:#}");
    match status_code(error) {
        Some(400 | 401) if !hub.config.server.is_https => invalid_kubeconfig(error),
        Some(401) => credential::rejected_by_hub(&hub.config.user, &message),
        None if error.is::<CredentialError>() => {
            Cause::CredentialRejected.finding(message, "sign in again; kubectl must work with this context")
        }
        None if error.is::<UnusableContext>() => invalid_kubeconfig(error),
        code if error.is::<Unreachable>() || code.is_some_and(|code| code >= 500) => Cause::HubUnreachable.finding(
            message,
            "check that kubectl works with this context; if the hub is down, pass a cluster's context with --context",
        ),
        _ => Cause::GatewayUnknown.finding(
            message,
            "check --context and the hub's namespace (-n), or ask an admin of the hub for the values of --server and \
             --certificate-authority",
        ),
    }
}

pub(super) fn invalid_kubeconfig(error: &anyhow::Error) -> Finding {
    let fix = "check KUBECONFIG, --kubeconfig and --context; they must name the hub, or a cluster through the gateway";
    Cause::Kubeconfig.finding(format!("{error:#}"), fix)
}
