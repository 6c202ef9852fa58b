//! Turns the entries that the agent takes into routes for its filter and upstreams for its Envoy.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
};

use sha2::{Digest, Sha256};
use spokegate_api::settings::AgentSettings;
use spokegate_services::ServiceName;
use spokegate_types::config::{
    ExposedService, Port, Resolution, ResolvedService, SERVICE_CLUSTER_PREFIX, Scheme, ServicePort,
};

use super::{
    backend::{BackendPort, Observed},
    narrowing::Narrowed,
    network::is_link_local,
    resolved::{Resolved, Upstream, UpstreamTls, UpstreamToken},
    watcher::Observation,
};

/// All that the agent knows of its cluster.
pub(super) struct Surroundings {
    pub settings: Arc<AgentSettings>,
    pub own_ports: Vec<u16>,
    /// Where the sidecar itself reaches the API server.
    pub api_server: Vec<SocketAddr>,
    pub roots_pem: Arc<str>,
    pub observations: BTreeMap<ServiceName, Observation>,
}

impl Surroundings {
    pub fn resolve(&self, entries: &[Narrowed], mut problems: Vec<String>) -> Resolved {
        let mut upstreams = BTreeMap::new();
        let mut services = Vec::new();
        for Narrowed { entry, verdict } in entries {
            let ports = verdict.clone().map_err(Resolution::Refused).and_then(|token| Ok((self.ports(entry)?, token)));
            let resolution = match ports {
                Ok((ports, token)) => Resolution::Ports(
                    ports.iter().map(|port| self.route(entry, port, &token, &mut upstreams)).collect(),
                ),
                Err(resolution) => resolution,
            };
            if let Resolution::Refused(reason) = &resolution {
                problems.push(format!("the Service {} is refused: {reason}", ServiceName::from(entry)));
            }
            services.push(ResolvedService { entry: entry.clone(), resolution });
        }
        problems.dedup();
        Resolved { services, upstreams: upstreams.into_values().collect(), problems, settled: false }
    }

    /// Every TCP port of the entry's Service. Those that the entry does not open have no endpoints.
    pub fn ports(&self, entry: &ExposedService) -> Result<Vec<BackendPort>, Resolution> {
        let name = ServiceName::from(entry);
        let unavailable = |why: &str| Resolution::Unavailable(format!("it {why}"));
        let refused = |why: &str| Resolution::Refused(why.into());
        let observed = self.observed(&name).map_err(|why| unavailable(&why))?;
        let api_server = self.api_server_sockets().map_err(|why| unavailable(&why))?;
        if observed.service.is_none() {
            return Err(unavailable("does not exist in this cluster; create it, or correct its entry"));
        }
        let dns_names = observed.dns_names();
        if !dns_names.is_empty() && !self.settings.allow_external_name {
            return Err(refused("it points at a DNS name, and the agent's allowExternalName is off"));
        }

        let number = if let Some(Port::Number(number)) = entry.port { Some(number) } else { None };
        let mut ports = observed.ports(number);
        if !ports.iter().any(|port| selects(entry, port)) {
            return Err(unavailable(&match &entry.port {
                Some(port) => format!("has no TCP port {port}; correct its entry in the allowlist"),
                None => "lists no TCP port; add one to the Service".into(),
            }));
        }
        let mut refusal = None;
        for port in &mut ports {
            let forbidden = port.reaches.iter().find_map(|to| self.forbidden(&name, observed, &api_server, to));
            if !selects(entry, port) {
                port.endpoints.clear();
            } else if forbidden.is_some() {
                port.endpoints.clear();
                refusal = forbidden;
            }
        }
        match (refusal, dns_names.first()) {
            _ if ports.iter().any(|port| !port.endpoints.is_empty()) => Ok(ports),
            (Some(why), _) => Err(refused(why)),
            (None, Some(host)) if observed.addresses.is_empty() => {
                Err(unavailable(&format!("points at {host}, for which the agent finds no address")))
            }
            (None, _) => Err(unavailable("has no ready endpoint; check its pods")),
        }
    }

    fn observed(&self, name: &ServiceName) -> Result<&Observed, String> {
        match self.observations.get(name) {
            Some(Ok(observed)) => Ok(observed),
            Some(Err(error)) => Err(format!("cannot be looked up; check the agent's RBAC and API server: {error}")),
            None => Err("is being looked up; try again".into()),
        }
    }

    fn api_server_sockets(&self) -> Result<BTreeSet<SocketAddr>, String> {
        let behind_service = self.observed(&ServiceName::api_server())?.ports(None).into_iter().flat_map(|p| p.reaches);
        Ok(behind_service.chain(self.api_server.iter().copied()).collect())
    }

    fn forbidden(
        &self,
        name: &ServiceName,
        observed: &Observed,
        api_server: &BTreeSet<SocketAddr>,
        to: &SocketAddr,
    ) -> Option<&'static str> {
        let local = observed.local.contains(&to.ip());
        // Another replica of the agent can be selected only from the agent's own namespace.
        let agent = local || name.namespace == self.settings.namespace;
        let same_host = |api: &SocketAddr| api.ip() == to.ip() || (local && api.ip().is_loopback());
        if api_server.iter().any(|api| api.port() == to.port() && same_host(api)) {
            Some("it leads to the API server, which is served at /<cluster>/")
        } else if agent && self.own_ports.contains(&to.port()) {
            Some("it leads to a port of the agent itself")
        } else {
            is_link_local(to.ip()).then_some("it leads to a link-local address")
        }
    }

    fn route(
        &self,
        entry: &ExposedService,
        port: &BackendPort,
        token: &Option<UpstreamToken>,
        upstreams: &mut BTreeMap<String, Upstream>,
    ) -> ServicePort {
        let mut upstream = |scheme, tls: Option<UpstreamTls>| {
            let cluster = cluster_name(entry, port.number, scheme);
            let endpoints = port.endpoints.clone();
            upstreams
                .insert(cluster.clone(), Upstream { cluster: cluster.clone(), endpoints, tls, token: token.clone() });
            cluster
        };
        let open = !port.endpoints.is_empty();
        // The caller picks the scheme, and must not be the one to send our token in the clear.
        let http = entry.protocol.map_or(token.is_none(), |scheme| scheme == Scheme::Http);
        let tls = UpstreamTls {
            server_name: (entry.server_name.clone()).unwrap_or(format!("{}.{}.svc", entry.service, entry.namespace)),
            roots_pem: entry.ca.as_deref().map_or_else(|| self.roots_pem.clone(), Arc::from),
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
