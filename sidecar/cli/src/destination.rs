//! Where the selected context leads: to an API server, or through the gateway to a managed cluster.

use anyhow::Result;
use http::Request;
use spokegate_types::names::{ClusterName, NameError};

use crate::{
    client::{ApiError, Retry, connect, status_code},
    client_config::Server,
    hub::Hub,
};

/// A malformed Service URL. The gateway refuses it before it authenticates or forwards anything, so no managed
/// cluster can pass for the hub by answering it, and then name another server as the gateway.
const PROBE_PATH: &str = "/api/v1/namespaces/-/services/-/proxy-service";
/// Of every URL that the hub answers itself.
pub const FLEET_PREFIX: &str = "/_fleet/";
/// Discovery, which every user may read.
const SPOKE_API: &str = "/apis/spokegate.io/v1alpha1";

#[derive(Clone, Copy, PartialEq)]
pub enum Destination {
    ApiServer,
    Gateway(Addressing),
}

/// How a URL of the gateway names its cluster.
#[derive(Clone, Copy, PartialEq)]
pub enum Addressing {
    Path,
    Host,
}

#[derive(Debug, thiserror::Error)]
pub enum NotTheHub {
    #[error(
        "this needs the hub's API server, and the context {context:?} leads to the gateway, at {server}; name the \
         hub's context with --context"
    )]
    Gateway { context: String, server: String },
    #[error(
        "this needs the hub's API server, and the context {context:?} leads to {server}, which has no Spoke CRD; name \
         the hub's context with --context, or install the hub chart first"
    )]
    OtherCluster { context: String, server: String },
}

impl NotTheHub {
    pub fn gateway(hub: &Hub) -> Self {
        Self::Gateway { context: hub.config.context.clone(), server: hub.config.server.to_string() }
    }
}

async fn get(hub: &Hub, path: &str) -> Result<()> {
    hub.request(hub.client()?.request_text(Request::get(path).body(Vec::new())?)).await.map(drop)
}

impl Destination {
    pub async fn of(hub: &Hub) -> Result<Self> {
        let server = &hub.config.server;
        // The fleet query is served on every host name, so only the root of the URL tells how clusters are named.
        let is_fleet = server.path.starts_with(FLEET_PREFIX);
        let client =
            if is_fleet { connect(&server.origin(), &hub.config.cluster, None, Retry::Never)? } else { hub.client()? };
        let probe = client.request_text(Request::get(PROBE_PATH).body(Vec::new())?);
        let Err(error) = hub.request(probe).await else { return Ok(Self::ApiServer) };
        match error.downcast_ref::<ApiError>() {
            Some(refusal) if refusal.is_from_gateway => {
                let names_no_cluster = refusal.message.contains(&NameError::Reserved("api".into()).to_string());
                let is_by_path = names_no_cluster || !(is_fleet || server.path.is_empty());
                Ok(Self::Gateway(if is_by_path { Addressing::Path } else { Addressing::Host }))
            }
            Some(refusal) if [401, 403, 404].contains(&refusal.code) => Ok(Self::ApiServer),
            _ => Err(error),
        }
    }

    /// For a server that does not answer: the gateway, if the URL is like those that `kubeconfig` writes.
    pub fn presumed(server: &Server, cluster: Option<&ClusterName>) -> Option<Self> {
        match server.path.strip_prefix('/') {
            _ if !server.is_https => None,
            _ if server.path.starts_with(FLEET_PREFIX) => Some(Self::Gateway(Addressing::Path)),
            Some(segment) => segment.parse::<ClusterName>().is_ok().then_some(Self::Gateway(Addressing::Path)),
            None => server.host.starts_with(&format!("{}.", cluster?)).then_some(Self::Gateway(Addressing::Host)),
        }
    }
}

/// Fails unless the context's server has Spokes. A hub that manages itself may be reached through its gateway.
pub async fn require_hub(hub: &Hub) -> Result<()> {
    let Err(error) = get(hub, SPOKE_API).await else { return Ok(()) };
    let Some(code) = status_code(&error) else { return Err(error) };
    let (context, server) = (hub.config.context.clone(), hub.config.server.to_string());
    match (Destination::of(hub).await, code) {
        (Ok(Destination::Gateway(_)), _) => Err(NotTheHub::Gateway { context, server }.into()),
        (_, 404) => Err(NotTheHub::OtherCluster { context, server }.into()),
        // The command's own calls need different permissions, and report their own 403.
        (_, 403) => Ok(()),
        _ => Err(error),
    }
}

/// For a command that sends the hub's keys or withdraws access. A managed cluster that serves a Spoke CRD must neither
/// get those keys, nor make the command seem to have worked.
pub async fn require_no_gateway(hub: &Hub) -> Result<()> {
    match Destination::of(hub).await? {
        Destination::ApiServer => Ok(()),
        Destination::Gateway(_) => Err(NotTheHub::gateway(hub).into()),
    }
}
