//! Starts the reconciler of exposed Services, and authorizes raw dials from its state.

use std::{net::SocketAddr, sync::Arc};

use prometheus_client::registry::Registry;
use spokegate_api::settings::AgentSettings;
use spokegate_services::truncate;
use spokegate_supervisor::spawn;
use tokio::sync::watch;

use super::{
    network,
    raw_dial::{self, DenyReason, RawDialError, RawRoutes, RawTarget},
    reconciler::{self, Outputs, ServiceInputs},
    resolved::Resolved,
};

#[derive(Clone)]
pub struct ServicesHandle {
    pub resolved: watch::Receiver<Arc<Resolved>>,
    raw_routes: watch::Receiver<Arc<RawRoutes>>,
    settings: Arc<AgentSettings>,
    api_server: (String, u16),
    own_ports: Vec<u16>,
}

pub fn start(inputs: ServiceInputs, registry: &mut Registry) -> ServicesHandle {
    let outputs = Outputs::default();
    registry.register("refused_services", "Entries of the hub that this agent refuses", outputs.refused.clone());
    let services = ServicesHandle {
        resolved: outputs.resolved.subscribe(),
        raw_routes: outputs.raw_routes.subscribe(),
        settings: inputs.settings.clone(),
        api_server: inputs.api_server.clone(),
        own_ports: inputs.own_ports.clone(),
    };
    spawn("Service reconciler", reconciler::run(inputs, outputs));
    services
}

impl ServicesHandle {
    /// The addresses to try, in order, for a raw dial from the hub.
    pub async fn raw_dial(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>, RawDialError> {
        self.authorize(host, port).await.map_err(|reason| RawDialError { host: truncate(host), reason })
    }

    async fn authorize(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>, DenyReason> {
        let target = self.raw_routes.borrow().target(host, port, &self.settings)?;
        match target {
            RawTarget::Endpoints(endpoints) => Ok(endpoints),
            RawTarget::ApiServer => Ok(network::lookup_sockets(&self.api_server.0, self.api_server.1).await?),
            RawTarget::Host => {
                // A name that does not resolve gets the same error, so that dials cannot enumerate the cluster's DNS.
                let mut sockets = network::lookup_sockets(host, port).await.unwrap_or_default();
                sockets.retain(|socket| raw_dial::is_allowed_destination(host, socket.ip(), &self.settings));
                if sockets.is_empty() {
                    Err(DenyReason::NoAllowedAddress)
                } else if self.own_ports.contains(&port) && sockets.iter().any(|to| network::is_local(to.ip())) {
                    Err(DenyReason::AgentPort)
                } else {
                    Ok(sockets)
                }
            }
        }
    }
}
