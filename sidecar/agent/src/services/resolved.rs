//! Resolved Services: the input of the agent's filter and Envoy configuration.

use std::{net::SocketAddr, sync::Arc};

use spokegate_types::config::ResolvedService;

use crate::tokens::Account;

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
    /// The account whose token every request carries.
    pub token: Option<Account>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UpstreamTls {
    pub server_name: String,
    pub roots_pem: Arc<str>,
    /// If the roots are leaves, their SHA-256 digests.
    pub pinned: Vec<String>,
}
