//! One set of tunnels to the hub, which follows a certificate and a list of addresses.

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use futures::future::BoxFuture;
use prometheus_client::registry::Registry;
use rustls::ClientConfig;
use spokegate_api::address::Address;
use spokegate_supervisor::channel::publish;
use spokegate_tunnel::{AgentTransport, AgentTransportConfig, Hello, Proxy};
use tokio::sync::watch;

use crate::enrolment::state::Papers;

/// Says what to dial for a raw `host:port` that the hub asks for, or why not.
pub type RawDial = Arc<dyn Fn(Address) -> BoxFuture<'static, Result<Vec<Address>, String>> + Send + Sync>;

#[derive(Clone)]
pub struct Wiring {
    pub hello: watch::Receiver<Hello>,
    pub proxy: Proxy,
    pub data: SocketAddr,
    pub control: PathBuf,
    pub raw: RawDial,
}

pub struct Dialler {
    pub tunnels: AgentTransport,
    pub status: watch::Receiver<Result<(), String>>,
    papers: Option<Papers>,
    tls: watch::Sender<Option<Arc<ClientConfig>>>,
    addresses: watch::Sender<Arc<Vec<Address>>>,
}

impl Dialler {
    pub fn start(wiring: Wiring, registry: &mut Registry) -> Self {
        let (tls, addresses) = (watch::Sender::new(None), watch::Sender::default());
        let Wiring { hello, proxy, data, control, raw } = wiring;
        let config = AgentTransportConfig {
            tls: tls.subscribe(),
            addresses: addresses.subscribe(),
            hello,
            proxy,
            data,
            control,
            raw,
        };
        let tunnels = AgentTransport::start(config, registry);
        Self { status: tunnels.status(), tunnels, papers: None, tls, addresses }
    }

    /// Each call replaces the tunnels, as a new certificate would, and cuts no stream.
    pub fn redialler(&self) -> impl Fn() + use<> {
        let tls = self.tls.clone();
        // The tunnels tell configurations apart by their address.
        move || tls.send_modify(|config| *config = config.as_deref().cloned().map(Arc::new))
    }

    pub fn follow(&mut self, papers: Option<&Papers>, addresses: Vec<Address>) -> Result<(), rustls::Error> {
        publish(&self.addresses, Arc::new(addresses));
        if self.papers.as_ref() != papers {
            let config = papers.map(|papers| papers.shown()?.client_config(papers.hub())).transpose()?;
            self.tls.send_replace(config.map(Arc::new));
            self.papers = papers.cloned();
        }
        Ok(())
    }
}
