//! The endpoints of each port of a Service, from its spec, its EndpointSlices and DNS.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
};

use k8s_openapi::api::{
    core::v1::{Service, ServiceSpec},
    discovery::v1::{Endpoint, EndpointSlice},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ObservedService {
    pub service: Option<Service>,
    pub slices: Vec<EndpointSlice>,
    /// The addresses of each of [`Self::dns_names`] that has any.
    pub addresses: BTreeMap<String, Vec<IpAddr>>,
    /// Which of the Service's addresses are this pod's.
    pub local: BTreeSet<IpAddr>,
}

#[derive(Debug, PartialEq)]
pub(super) struct BackendPort {
    pub number: u16,
    pub name: Option<String>,
    /// The addresses to dial.
    pub endpoints: Vec<SocketAddr>,
    /// `endpoints` and, for a ClusterIP, the pods behind it.
    pub destinations: Vec<SocketAddr>,
}

impl ObservedService {
    fn spec(&self) -> Option<&ServiceSpec> {
        self.service.as_ref()?.spec.as_ref()
    }

    fn external_name(&self) -> Option<&str> {
        self.spec().filter(|spec| spec.type_.as_deref() == Some("ExternalName"))?.external_name.as_deref()
    }

    fn cluster_ip(&self) -> Option<IpAddr> {
        self.spec()?.cluster_ip.as_ref()?.parse().ok()
    }

    /// The Service's ExternalName, or its FQDN endpoints.
    pub fn dns_names(&self) -> BTreeSet<&str> {
        if self.service.is_none() || self.cluster_ip().is_some() {
            return BTreeSet::new();
        }
        if let Some(name) = self.external_name() {
            return [name].into();
        }
        let named = self.slices.iter().filter(|slice| slice.address_type == "FQDN");
        named.flat_map(|slice| &slice.endpoints).flat_map(|e| e.addresses.first()).map(String::as_str).collect()
    }

    /// Every TCP port. An ExternalName Service need list none, and then has `default_port`.
    pub fn ports(&self, default_port: Option<u16>) -> Vec<BackendPort> {
        let listed = self.spec().and_then(|spec| spec.ports.as_deref()).unwrap_or_default();
        let default_port = default_port.filter(|_| listed.is_empty() && self.external_name().is_some());
        (listed.iter())
            .filter(|port| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP"))
            .filter_map(|port| Some((u16::try_from(port.port).ok()?, port.name.clone().filter(|n| !n.is_empty()))))
            .chain(default_port.map(|number| (number, None)))
            .map(|(number, name)| self.port(number, name))
            .collect()
    }

    fn port(&self, number: u16, name: Option<String>) -> BackendPort {
        let pods = |include| self.pods(name.as_deref(), include);
        let mut endpoints = match (self.external_name(), self.cluster_ip()) {
            (Some(host), _) => self.sockets(host, number),
            (None, Some(address)) => vec![SocketAddr::new(address, number)],
            (None, None) => pods(|endpoint| endpoint.conditions.as_ref().is_none_or(|c| c.ready != Some(false))),
        };
        endpoints.sort();
        endpoints.dedup();
        let destinations = [endpoints.clone(), pods(|_| true)].concat();
        BackendPort { number, name, endpoints, destinations }
    }

    /// Slices give a port the name that it has in the Service, and the number that it has in the pods.
    fn pods(&self, name: Option<&str>, include: fn(&Endpoint) -> bool) -> Vec<SocketAddr> {
        let mut sockets = Vec::new();
        for slice in &self.slices {
            let port = slice.ports.iter().flatten().find(|port| port.name.as_deref().filter(|n| !n.is_empty()) == name);
            let Some(number) = port.and_then(|port| u16::try_from(port.port?).ok()) else { continue };
            for host in slice.endpoints.iter().filter(|endpoint| include(endpoint)).flat_map(|e| e.addresses.first()) {
                sockets.extend(self.sockets(host, number));
            }
        }
        sockets
    }

    fn sockets(&self, host: &str, port: u16) -> Vec<SocketAddr> {
        let addresses =
            host.parse().map_or_else(|_| self.addresses.get(host).cloned().unwrap_or_default(), |a| vec![a]);
        addresses.into_iter().map(|address: IpAddr| SocketAddr::new(address.to_canonical(), port)).collect()
    }
}
