//! The agent's side: narrows what the hub exposes, and finds it in the cluster.

mod backend;
mod follow;
mod narrowing;
mod network;
mod observer;
mod raw;
mod resolve;
mod roots;

use std::{net::SocketAddr, sync::Arc};

use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
pub use raw::RawRefusal;
use raw::{RawRoutes, RawTarget};
use spokegate_policy::config::ResolvedService;
use spokegate_settings::AgentSettings;
use tokio::sync::watch;

use crate::Directive;

pub struct AgentInputs {
    pub client: kube::Client,
    pub settings: Arc<AgentSettings>,
    /// The host and port at which the sidecar reaches its API server.
    pub api_server: (String, u16),
    pub cluster_ca_pem: String,
    /// The ports that the agent's pod listens on.
    pub own_ports: Vec<u16>,
    pub directive: watch::Receiver<Option<Arc<Directive>>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resolved {
    pub services: Vec<ResolvedService>,
    pub upstreams: Vec<Upstream>,
    /// Why the agent refuses the entries that it refuses.
    pub problems: Vec<String>,
    /// Every entry of a directive has been looked up. A pod that starts should wait for that.
    pub settled: bool,
}

/// One Envoy cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upstream {
    pub cluster: String,
    /// Never empty. Names are resolved here, so that the address that was checked is the one dialled.
    pub endpoints: Vec<SocketAddr>,
    pub tls: Option<UpstreamTls>,
    pub token: Option<UpstreamToken>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UpstreamTls {
    pub server_name: String,
    pub roots_pem: Arc<str>,
}

/// The token that every request to an upstream carries. The account is in the agent's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UpstreamToken {
    pub service_account: String,
    pub audiences: Vec<String>,
}

#[derive(Clone)]
pub struct AgentServices {
    pub resolved: watch::Receiver<Arc<Resolved>>,
    raw_routes: watch::Receiver<Arc<RawRoutes>>,
    settings: Arc<AgentSettings>,
    api_server: (String, u16),
    own_ports: Vec<u16>,
}

pub fn start_agent(inputs: AgentInputs, registry: &mut Registry) -> AgentServices {
    let outputs =
        follow::Outputs { resolved: Default::default(), raw_routes: Default::default(), refused: Gauge::default() };
    registry.register("refused_services", "Entries of the hub that this agent refuses", outputs.refused.clone());
    let services = AgentServices {
        resolved: outputs.resolved.subscribe(),
        raw_routes: outputs.raw_routes.subscribe(),
        settings: inputs.settings.clone(),
        api_server: inputs.api_server.clone(),
        own_ports: inputs.own_ports.clone(),
    };
    tokio::spawn(follow::run(inputs, outputs));
    services
}

impl AgentServices {
    /// The addresses to try, in order, for a raw dial from the hub.
    pub async fn raw_dial(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>, RawRefusal> {
        let refuse = |reason: String| RawRefusal::new(host, reason);
        let target = self.raw_routes.borrow().target(host, port, &self.settings).map_err(refuse)?;
        match target {
            RawTarget::Endpoints(endpoints) => Ok(endpoints),
            RawTarget::ApiServer => network::sockets_of(&self.api_server.0, self.api_server.1).await.map_err(refuse),
            RawTarget::Host => {
                // A name that does not resolve is refused in the same words, so that dials cannot map the cluster's DNS.
                let mut sockets = network::sockets_of(host, port).await.unwrap_or_default();
                sockets.retain(|socket| raw::may_reach(host, socket.ip(), &self.settings));
                if sockets.is_empty() {
                    Err(refuse(format!("{}, or has no address", raw::NOT_ALLOWED)))
                } else if self.own_ports.contains(&port) && sockets.iter().any(|socket| network::is_local(socket.ip()))
                {
                    Err(refuse("that is a port of the agent itself".into()))
                } else {
                    Ok(sockets)
                }
            }
        }
    }
}

#[cfg(test)]
mod tests;
