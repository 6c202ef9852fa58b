//! Raw TCP dials: the agent makes only those that its identifiers stand for and its own values allow.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use ipnet::IpNet;
use spokegate_api::settings::AgentSettings;
use spokegate_services::{Identifier, Identifiers, ServiceName, ServicePolicy, truncate};
use spokegate_types::config::Access;

use super::network::is_link_local;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the agent does not dial {host:?}: {reason}")]
pub struct RawRefusal {
    host: String,
    reason: String,
}

impl RawRefusal {
    pub(super) fn new(host: &str, reason: impl Into<String>) -> Self {
        Self { host: truncate(host), reason: reason.into() }
    }
}

/// The endpoints of each port of a Service that a resolver names, or why it has none.
pub(super) type RawService = Result<BTreeMap<u16, Vec<SocketAddr>>, String>;

#[derive(Debug, Default)]
pub(super) struct RawRoutes {
    pub service_policy: ServicePolicy,
    pub services: BTreeMap<ServiceName, RawService>,
}

#[derive(Debug, PartialEq)]
pub(super) enum RawTarget {
    ApiServer,
    Endpoints(Vec<SocketAddr>),
    /// The host itself, at those of its addresses that [`may_reach`] allows.
    Host,
}

impl RawRoutes {
    pub fn target(&self, host: &str, port: u16, settings: &AgentSettings) -> Result<RawTarget, String> {
        let host = Identifier::of_host(host).ok_or("it is no host name or address")?;
        if let Identifier::Host(name) = &host {
            if self.service_policy.api_server_hosts.contains(name) {
                // Clients dial the port that their URL implies, which says nothing about ours.
                let allowed = settings.enable_kube_api_proxy.then_some(RawTarget::ApiServer);
                return allowed.ok_or("its enableKubeApiProxy is off".into());
            }
            if let Some(service) = self.service_policy.service_hosts.get(name) {
                return self.service(service, port, settings).map(RawTarget::Endpoints);
            }
        }
        let mut extras =
            self.service_policy.extra_identifiers.iter().flat_map(|text| Identifiers::parse_each(text)).flatten();
        if !extras.any(|identifier| identifier.covers(&host)) {
            Err("it is not among the identifiers of this cluster".into())
        } else if settings.allowed_raw_destinations.is_empty() {
            Err(NOT_ALLOWED.into())
        } else {
            Ok(RawTarget::Host)
        }
    }

    fn service(&self, name: &ServiceName, port: u16, settings: &AgentSettings) -> Result<Vec<SocketAddr>, String> {
        if settings.services.loosest_access != Access::Open {
            return Err("raw TCP checks no caller, and the agent's services.loosestAccess requires a check".into());
        }
        let ports = self.services.get(name).ok_or_else(|| format!("Service {name} is not exposed"))?;
        let ports = ports.as_ref().map_err(|why| format!("Service {name}: {why}"))?;
        let endpoints = ports.get(&port).filter(|endpoints| !endpoints.is_empty());
        endpoints.cloned().ok_or_else(|| format!("Service {name} has no open TCP port {port}"))
    }
}

pub(super) const NOT_ALLOWED: &str = "it is not in the agent's allowedRawDestinations";

/// Whether the agent's values allow `address`, which `host` has resolved to.
pub(super) fn may_reach(host: &str, address: IpAddr, settings: &AgentSettings) -> bool {
    let names = [Identifier::of_host(host), Some(Identifier::Address(address))];
    settings.allowed_raw_destinations.iter().any(|rule| match rule.parse::<IpNet>() {
        // Whoever allows a wide network is not thinking of the node's credentials or the pod's loopback.
        Ok(net) if is_link_local(address) => is_link_local(net.network()) && net.contains(&address),
        Ok(net) if address.is_loopback() || address.is_unspecified() => {
            net.network().is_loopback() && net.contains(&address)
        }
        Ok(net) => net.contains(&address),
        Err(_) => Identifier::of_host(rule).is_some_and(|rule| names.contains(&Some(rule))),
    })
}
