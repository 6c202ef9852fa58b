//! Inputs of the reconciler of exposed Services.

use std::sync::Arc;

use spokegate_api::settings::AgentSettings;
use spokegate_services::ServicePolicy;
use tokio::sync::watch;

pub struct ServiceInputs {
    pub client: kube::Client,
    pub settings: Arc<AgentSettings>,
    /// The host and port at which the sidecar reaches its API server.
    pub api_server: (String, u16),
    pub cluster_ca_pem: String,
    /// The ports that the agent's pod listens on.
    pub own_ports: Vec<u16>,
    pub service_policy: watch::Receiver<Option<Arc<ServicePolicy>>>,
}
