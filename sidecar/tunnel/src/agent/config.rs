//! What the agent's end is given.

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use futures::future::BoxFuture;
use rustls::ClientConfig;
use spokegate_api::address::Address;
use tokio::sync::watch;

use super::proxy::Proxy;
use crate::hello::Hello;

/// Turns an address that the hub asks for into those to dial, or says why it is not allowed.
pub type RawDialPolicy = Arc<dyn Fn(Address) -> BoxFuture<'static, Result<Vec<Address>, String>> + Send + Sync>;

pub struct AgentTransportConfig {
    /// It must verify the hub by role, not by name. A new value moves the tunnels, and cuts no stream.
    pub tls: watch::Receiver<Option<Arc<ClientConfig>>>,
    /// With none, the agent does not dial: the hub has another way in.
    pub addresses: watch::Receiver<Arc<Vec<Address>>>,
    /// Read for each new tunnel.
    pub hello: watch::Receiver<Hello>,
    pub proxy: Proxy,
    /// Where the agent's Envoy listens.
    pub data: SocketAddr,
    /// The Unix socket of the control server.
    pub control: PathBuf,
    pub raw: RawDialPolicy,
}
