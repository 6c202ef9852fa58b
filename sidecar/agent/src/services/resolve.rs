//! Resolves entries into routes for the agent's filter and upstream clusters for its Envoy.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
};

use sha2::{Digest, Sha256};
use spokegate_api::settings::AgentSettings;
use spokegate_k8s::SyncState;
use spokegate_pki::bundle::{Certificate, read_chain};
use spokegate_services::ServiceName;
use spokegate_types::config::{
    ExposedService, Port, Resolution, ResolvedService, SERVICE_CLUSTER_PREFIX, Scheme, ServicePort,
};

use super::{
    backend::{BackendPort, ObservedService},
    local_policy::{CheckedEntry, PolicyError},
    network::is_link_local,
    resolved::{Resolved, Upstream, UpstreamTls},
};
use crate::tokens::Account;

/// Why an entry has no upstream.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum ResolveError {
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error("it points at a DNS name, and the agent's allowExternalName is off")]
    ExternalName,
    #[error("it leads to the API server, which is served at /<cluster>/")]
    ApiServer,
    #[error("it leads to a port of the agent itself")]
    AgentPort,
    #[error("it leads to a link-local address")]
    LinkLocal,
    #[error("it {0}")]
    Unavailable(#[from] Unavailable),
}

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Unavailable {
    #[error("is being looked up; try again")]
    NotSynced,
    #[error("cannot be looked up; check the agent's RBAC and API server: {0}")]
    WatchFailed(String),
    #[error("does not exist in this cluster; create it, or correct its entry")]
    NotFound,
    #[error("has no TCP port {0}; correct its entry in the allowlist")]
    UnknownPort(Port),
    #[error("lists no TCP port; add one to the Service")]
    NoPorts,
    #[error("points at {0}, for which the agent finds no address")]
    NoAddress(String),
    #[error("has no ready endpoint; check its pods")]
    NoEndpoints,
}

/// The settings and observed state against which entries are resolved.
pub(super) struct ClusterState {
    pub settings: Arc<AgentSettings>,
    pub own_ports: Vec<u16>,
    /// Where the sidecar itself reaches the API server.
    pub api_server: Vec<SocketAddr>,
    pub roots_pem: Arc<str>,
    pub services: BTreeMap<ServiceName, SyncState<Arc<ObservedService>>>,
}

impl ClusterState {
    pub fn resolve(&self, entries: &[CheckedEntry], mut problems: Vec<String>) -> Resolved {
        let mut upstreams = BTreeMap::new();
        let mut services = Vec::new();
        for CheckedEntry { entry, decision } in entries {
            let ports = decision.clone().map_err(ResolveError::from).and_then(|token| Ok((self.ports(entry)?, token)));
            let resolution = match ports {
                Ok((ports, token)) => Resolution::Ports(
                    ports.iter().map(|port| self.route(entry, port, &token, &mut upstreams)).collect(),
                ),
                Err(error @ ResolveError::Unavailable(_)) => Resolution::Unavailable(error.to_string()),
                Err(error) => Resolution::Refused(error.to_string()),
            };
            if let Resolution::Refused(reason) = &resolution {
                problems.push(format!("the Service {} is refused: {reason}", ServiceName::from(entry)));
            }
            services.push(ResolvedService { entry: entry.clone(), resolution });
        }
        problems.dedup();
        Resolved { services, upstreams: upstreams.into_values().collect(), problems, synced: false }
    }

    /// Every TCP port of the entry's Service. Those that the entry does not expose have no endpoints.
    pub fn ports(&self, entry: &ExposedService) -> Result<Vec<BackendPort>, ResolveError> {
        let name = ServiceName::from(entry);
        let observed = self.observed(&name)?;
        let api_server = self.api_server_sockets()?;
        if observed.service.is_none() {
            return Err(Unavailable::NotFound.into());
        }
        let dns_names = observed.dns_names();
        if !dns_names.is_empty() && !self.settings.allow_external_name {
            return Err(ResolveError::ExternalName);
        }

        let number = if let Some(Port::Number(number)) = entry.port { Some(number) } else { None };
        let mut ports = observed.ports(number);
        if !ports.iter().any(|port| selects(entry, port)) {
            return Err(entry.port.clone().map_or(Unavailable::NoPorts, Unavailable::UnknownPort).into());
        }
        let mut denial = None;
        for port in &mut ports {
            let forbidden = port.destinations.iter().find_map(|to| self.forbidden(&name, observed, &api_server, to));
            if !selects(entry, port) {
                port.endpoints.clear();
            } else if forbidden.is_some() {
                port.endpoints.clear();
                denial = forbidden;
            }
        }
        match (denial, dns_names.first()) {
            _ if ports.iter().any(|port| !port.endpoints.is_empty()) => Ok(ports),
            (Some(error), _) => Err(error),
            (None, Some(host)) if observed.addresses.is_empty() => Err(Unavailable::NoAddress((*host).into()).into()),
            (None, _) => Err(Unavailable::NoEndpoints.into()),
        }
    }

    fn observed(&self, name: &ServiceName) -> Result<&ObservedService, Unavailable> {
        match self.services.get(name) {
            Some(SyncState::Synced(observed)) => Ok(observed),
            Some(SyncState::Failed(error)) => Err(Unavailable::WatchFailed(error.clone())),
            Some(SyncState::Pending) | None => Err(Unavailable::NotSynced),
        }
    }

    fn api_server_sockets(&self) -> Result<BTreeSet<SocketAddr>, Unavailable> {
        let behind_service =
            self.observed(&ServiceName::api_server())?.ports(None).into_iter().flat_map(|p| p.destinations);
        Ok(behind_service.chain(self.api_server.iter().copied()).collect())
    }

    fn forbidden(
        &self,
        name: &ServiceName,
        observed: &ObservedService,
        api_server: &BTreeSet<SocketAddr>,
        to: &SocketAddr,
    ) -> Option<ResolveError> {
        let local = observed.local.contains(&to.ip());
        // Another replica of the agent can be selected only from the agent's own namespace.
        let agent = local || name.namespace == self.settings.namespace;
        let same_host = |api: &SocketAddr| api.ip() == to.ip() || (local && api.ip().is_loopback());
        if api_server.iter().any(|api| api.port() == to.port() && same_host(api)) {
            Some(ResolveError::ApiServer)
        } else if agent && self.own_ports.contains(&to.port()) {
            Some(ResolveError::AgentPort)
        } else {
            is_link_local(to.ip()).then_some(ResolveError::LinkLocal)
        }
    }

    fn route(
        &self,
        entry: &ExposedService,
        port: &BackendPort,
        token: &Option<Account>,
        upstreams: &mut BTreeMap<String, Upstream>,
    ) -> ServicePort {
        let mut upstream = |scheme, tls: Option<UpstreamTls>| {
            let cluster = cluster_name(entry, port.number, scheme);
            let (endpoints, token) = (port.endpoints.clone(), token.clone());
            upstreams.insert(cluster.clone(), Upstream { cluster: cluster.clone(), endpoints, tls, token });
            cluster
        };
        let open = !port.endpoints.is_empty();
        // The caller picks the scheme, and must not be able to send the injected token in plaintext.
        let http = entry.protocol.map_or(token.is_none(), |scheme| scheme == Scheme::Http);
        let tls = UpstreamTls {
            server_name: (entry.server_name.clone()).unwrap_or(format!("{}.{}.svc", entry.service, entry.namespace)),
            roots_pem: entry.ca.as_deref().map_or_else(|| self.roots_pem.clone(), Arc::from),
            pinned: entry.ca.as_deref().map(leaf_digests).unwrap_or_default(),
        };
        let https = entry.protocol != Some(Scheme::Http) && !tls.roots_pem.is_empty();
        ServicePort {
            number: port.number,
            name: port.name.clone(),
            http: (open && http).then(|| upstream("http", None)),
            https: (open && https).then(|| upstream("https", Some(tls))),
        }
    }
}

fn leaf_digests(pem: &str) -> Vec<String> {
    let certificates = read_chain(pem).unwrap_or_default();
    certificates.iter().filter(|certificate| !certificate.is_ca()).map(Certificate::fingerprint).collect()
}

fn selects(entry: &ExposedService, port: &BackendPort) -> bool {
    match &entry.port {
        None => true,
        Some(Port::Number(number)) => *number == port.number,
        Some(Port::Name(name)) => Some(name) == port.name.as_ref(),
    }
}

/// It does not depend on other entries, so editing those leaves this one's connections alone.
fn cluster_name(entry: &ExposedService, port: u16, scheme: &str) -> String {
    let name = format!("{SERVICE_CLUSTER_PREFIX}{}/{}/{port}/{scheme}", entry.namespace, entry.service);
    let options = [&entry.ca, &entry.server_name, &entry.service_account];
    if options.iter().all(|option| option.is_none()) {
        return name;
    }
    format!("{name}/{}", hex::encode(&Sha256::digest(serde_json::json!(options).to_string())[..16]))
}
