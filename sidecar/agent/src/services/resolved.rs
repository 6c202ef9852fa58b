//! Resolved Services: the input of the agent's filter and Envoy configuration.

use std::{net::SocketAddr, sync::Arc};

use spokegate_types::config::ResolvedService;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resolved {
    pub services: Vec<ResolvedService>,
    pub upstreams: Vec<Upstream>,
    /// One message for each refused entry.
    pub problems: Vec<String>,
    /// Every entry of the service policy has been looked up. A starting pod waits for that.
    pub synced: bool,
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

/// The token that every request to an upstream carries. The ServiceAccount is in the agent's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UpstreamToken {
    pub service_account: String,
    pub audiences: Vec<String>,
}
