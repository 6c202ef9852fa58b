//! Configuration of the hub's transport.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use rustls::{ClientConfig, ServerConfig, pki_types::CertificateDer};
use spokegate_api::Address;
use spokegate_pki::mtls::BoxError;
use tokio::{net::TcpListener, sync::watch};

use crate::{
    route::{AgentIdentity, Routes},
    stream::ReceiveBudget,
};

/// Authenticates an agent's certificate chain. The error message is sent to the agent.
pub type Identify = Arc<dyn Fn(&[CertificateDer<'static>]) -> Result<AgentIdentity, BoxError> + Send + Sync>;

pub struct HubTls {
    /// It must check that the client holds its certificate's key. The chain is for `identify`.
    pub tunnels: Arc<ServerConfig>,
    /// Both must require the role of a peer.
    pub peer_server: Arc<ServerConfig>,
    pub peer_client: Arc<ClientConfig>,
    pub identify: Identify,
}

pub struct HubTransportConfig {
    pub tunnels: TcpListener,
    pub peers: TcpListener,
    /// The Unix socket on which the hub's Envoy starts its connections to agents.
    pub upstream: PathBuf,
    /// Every connection to `tunnels` starts with a PROXY header.
    pub proxy_protocol: bool,
    pub tls: watch::Receiver<Option<Arc<HubTls>>>,
    pub routes: watch::Receiver<Option<Routes>>,
    /// Every replica, ready or not. It may include this one.
    pub peer_addresses: watch::Receiver<Arc<BTreeSet<Address>>>,
    pub receive_budget: ReceiveBudget,
}
