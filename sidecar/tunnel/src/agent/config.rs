//! Configuration of the agent's transport.

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use futures::future::BoxFuture;
use rustls::ClientConfig;
use spokegate_api::Address;
use spokegate_pki::mtls::BoxError;
use tokio::sync::watch;

use super::proxy::Proxy;
use crate::{hello::Hello, stream::ReceiveBudget};

/// Resolves a raw address that the hub requests to the addresses to dial, or to the reason for denying it.
pub type RawDialPolicy = Arc<dyn Fn(Address) -> BoxFuture<'static, Result<Vec<Address>, BoxError>> + Send + Sync>;

#[derive(Clone)]
pub struct AgentTransportConfig {
    /// It must verify the hub by role, not by name. A new value replaces the tunnels without closing open streams.
    pub tls: watch::Receiver<Option<Arc<ClientConfig>>>,
    /// If empty, the agent opens no tunnel: the hub uses another transport.
    pub addresses: watch::Receiver<Arc<Vec<Address>>>,
    /// Read for each new tunnel.
    pub hello: watch::Receiver<Hello>,
    pub proxy: Proxy,
    /// Where the agent's Envoy listens.
    pub data: SocketAddr,
    /// The Unix socket of the control server.
    pub control: PathBuf,
    pub raw: RawDialPolicy,
    pub receive_budget: ReceiveBudget,
}
