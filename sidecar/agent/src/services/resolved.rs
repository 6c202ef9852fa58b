//! Exposed Services as the agent has found them, for its filter and its Envoy.

use std::{net::SocketAddr, sync::Arc};

use spokegate_types::config::ResolvedService;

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
