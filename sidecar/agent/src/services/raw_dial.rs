//! Authorizes raw TCP dials: the host must match an agent identifier, and the agent's settings must allow it.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use ipnet::IpNet;
use spokegate_api::settings::AgentSettings;
use spokegate_services::{Identifier, Identifiers, ServiceName, ServicePolicy};
use spokegate_types::config::Access;

use super::{
    network::{DnsError, is_link_local},
    resolve::ResolveError,
};

#[derive(Debug, thiserror::Error)]
#[error("the agent does not dial {host:?}: {reason}")]
pub struct RawDialError {
    pub(super) host: String,
    pub(super) reason: DenyReason,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum DenyReason {
    #[error("it is no host name or address")]
    InvalidHost,
    #[error("its enableKubeApiProxy is off")]
    ApiProxyDisabled,
    #[error("it is not among the identifiers of this cluster")]
    NoIdentifier,
    #[error("it is not in the agent's allowedRawDestinations")]
    NotAllowed,
    #[error("{}, or has no address", Self::NotAllowed)]
    NoAllowedAddress,
    #[error("that is a port of the agent itself")]
    AgentPort,
    #[error("raw TCP checks no caller, and the agent's services.loosestAccess requires a check")]
    AuthenticationRequired,
    #[error("Service {0} is not exposed")]
    NotExposed(ServiceName),
    #[error("Service {0}: {1}")]
    Unresolved(ServiceName, ResolveError),
    #[error("Service {0} has no open TCP port {1}")]
    PortNotExposed(ServiceName, u16),
    #[error(transparent)]
    Dns(#[from] DnsError),
}

/// The endpoints of each port of a Service that a resolver names, or why it has none.
pub(super) type RawService = Result<BTreeMap<u16, Vec<SocketAddr>>, ResolveError>;

#[derive(Debug, Default)]
pub(super) struct RawRoutes {
    pub service_policy: ServicePolicy,
    pub services: BTreeMap<ServiceName, RawService>,
}

#[derive(Debug, PartialEq)]
pub(super) enum RawTarget {
    ApiServer,
    Endpoints(Vec<SocketAddr>),
    /// The host itself, at those of its addresses that [`is_allowed_destination`] allows.
    Host,
}

impl RawRoutes {
    pub fn target(&self, host: &str, port: u16, settings: &AgentSettings) -> Result<RawTarget, DenyReason> {
        let host = Identifier::of_host(host).ok_or(DenyReason::InvalidHost)?;
        if let Identifier::Host(name) = &host {
            if self.service_policy.api_server_hosts.contains(name) {
                // Clients dial the port that their URL implies, which says nothing about the API server's.
                let allowed = settings.enable_kube_api_proxy.then_some(RawTarget::ApiServer);
                return allowed.ok_or(DenyReason::ApiProxyDisabled);
            }
            if let Some(service) = self.service_policy.service_hosts.get(name) {
                return self.service(service, port, settings).map(RawTarget::Endpoints);
            }
        }
        let mut extras =
            self.service_policy.extra_identifiers.iter().flat_map(|text| Identifiers::parse_each(text)).flatten();
        if !extras.any(|identifier| identifier.covers(&host)) {
            Err(DenyReason::NoIdentifier)
        } else if settings.allowed_raw_destinations.is_empty() {
            Err(DenyReason::NotAllowed)
        } else {
            Ok(RawTarget::Host)
        }
    }

    fn service(&self, name: &ServiceName, port: u16, settings: &AgentSettings) -> Result<Vec<SocketAddr>, DenyReason> {
        if settings.services.loosest_access != Access::Open {
            return Err(DenyReason::AuthenticationRequired);
        }
        let ports = self.services.get(name).ok_or_else(|| DenyReason::NotExposed(name.clone()))?;
        let ports = ports.as_ref().map_err(|error| DenyReason::Unresolved(name.clone(), error.clone()))?;
        let endpoints = ports.get(&port).filter(|endpoints| !endpoints.is_empty());
        endpoints.cloned().ok_or_else(|| DenyReason::PortNotExposed(name.clone(), port))
    }
}

/// Whether the agent's settings allow `address`, which `host` has resolved to.
pub(super) fn is_allowed_destination(host: &str, address: IpAddr, settings: &AgentSettings) -> bool {
    let names = [Identifier::of_host(host), Some(Identifier::Address(address))];
    settings.allowed_raw_destinations.iter().any(|rule| match rule.parse::<IpNet>() {
        // A wide CIDR does not imply link-local addresses (node credentials) or the pod's loopback.
        Ok(net) if is_link_local(address) => is_link_local(net.network()) && net.contains(&address),
        Ok(net) if address.is_loopback() || address.is_unspecified() => {
            net.network().is_loopback() && net.contains(&address)
        }
        Ok(net) => net.contains(&address),
        Err(_) => Identifier::of_host(rule).is_some_and(|rule| names.contains(&Some(rule))),
    })
}
