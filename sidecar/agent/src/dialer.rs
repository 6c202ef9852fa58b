//! One set of tunnels to the hub, for one certificate and list of addresses.

use std::sync::Arc;

use prometheus_client::registry::Registry;
use rustls::ClientConfig;
use spokegate_api::Address;
use spokegate_supervisor::{Readiness, publish};
use spokegate_tunnel::{AgentTransport, AgentTransportConfig};
use tokio::sync::watch;

use crate::enrolment::state::AgentCredentials;

pub struct Dialer {
    pub tunnels: AgentTransport,
    pub status: Readiness,
    credentials: Option<AgentCredentials>,
    tls: watch::Sender<Option<Arc<ClientConfig>>>,
    addresses: watch::Sender<Arc<Vec<Address>>>,
}

impl Dialer {
    /// The `tls` and `addresses` of `template` are replaced by channels that [`Self::update`] feeds.
    pub fn start(template: AgentTransportConfig, registry: &mut Registry) -> Self {
        let (tls, addresses) = (watch::Sender::new(None), watch::Sender::default());
        let config = AgentTransportConfig { tls: tls.subscribe(), addresses: addresses.subscribe(), ..template };
        let tunnels = AgentTransport::start(config, registry);
        Self { status: tunnels.status(), tunnels, credentials: None, tls, addresses }
    }

    /// Each call replaces the tunnels, as a new certificate would, and resets no stream.
    pub fn redial_fn(&self) -> impl Fn() + use<> {
        let tls = self.tls.clone();
        // The tunnels compare configurations by pointer.
        move || tls.send_modify(|config| *config = config.as_deref().cloned().map(Arc::new))
    }

    pub fn update(
        &mut self,
        credentials: Option<&AgentCredentials>,
        addresses: Vec<Address>,
    ) -> Result<(), rustls::Error> {
        publish(&self.addresses, Arc::new(addresses));
        if self.credentials.as_ref() != credentials {
            let config = credentials
                .map(|credentials| credentials.tls_identity()?.client_config(credentials.hub_verifier()))
                .transpose()?;
            self.tls.send_replace(config.map(Arc::new));
            self.credentials = credentials.cloned();
        }
        Ok(())
    }
}
