//! Builds Envoy clusters: endpoints, protocol, TLS and credential.

use std::{
    net::{IpAddr, SocketAddr},
    path::Path,
};

use serde_json::{Value, json};
use spokegate_k8s::ApiServerConfig;
use spokegate_types::{header_names, upstreams};

use crate::{
    resources::{POD_TOKEN, secret_source},
    state_dir::StateDir,
    template,
};

/// The HTTP/2 stream window for a server in the same Kubernetes cluster.
const LOCAL_STREAM_WINDOW: u32 = 1 << 20;
/// The window for agents. Half of it moves per round trip, so 4 MiB falls just short of 20 MB/s at 100 ms.
const FLEET_STREAM_WINDOW: u32 = 5 << 20;
/// How long a busy agent or API server may take to answer an HTTP/2 PING.
const PING_TIMEOUT: &str = "9s";

/// The agent's internal listener for framed upgrades.
pub const UPGRADES_LISTENER: &str = "upgrades";

/// The Lua in `agent/upgrades-http.yaml` makes the same name.
pub fn upgrade_cluster(cluster: &str) -> String {
    format!("{cluster}/upgrade")
}

#[derive(Clone, Copy, Default)]
pub enum Protocol {
    #[default]
    Http1,
    Http2,
}

#[derive(Clone, Default)]
pub struct EnvoyCluster {
    name: String,
    addresses: Vec<Value>,
    uses_dns: bool,
    protocol: Protocol,
    /// A gRPC server closes the connection on frequent PINGs, so this is off for Services.
    http2_keepalive: bool,
    tls: Option<Value>,
    /// Upstream HTTP filters.
    filters: Vec<Value>,
    /// Set for the clusters that reach all agents. A change drains their connection pools.
    fleet_generation: Option<u64>,
    /// Set for a cluster that routes through the internal listener to the cluster of this name.
    upgrades_to: Option<String>,
}

pub(crate) fn socket_address(host: &str, port: u16) -> Value {
    json!({"socket_address": {"address": host, "port_value": port}})
}

impl EnvoyCluster {
    pub fn at_socket(name: &str, path: &Path) -> Self {
        Self { name: name.into(), addresses: vec![json!({"pipe": {"path": path}})], ..Self::default() }
    }

    pub fn at_host(name: &str, host: &str, port: u16) -> Self {
        let uses_dns = host.parse::<IpAddr>().is_err();
        Self { name: name.into(), addresses: vec![socket_address(host, port)], uses_dns, ..Self::default() }
    }

    pub fn at_endpoints(name: &str, endpoints: &[SocketAddr]) -> Self {
        let addresses =
            endpoints.iter().map(|endpoint| socket_address(&endpoint.ip().to_string(), endpoint.port())).collect();
        Self { name: name.into(), addresses, ..Self::default() }
    }

    pub fn at_api_server(name: &str, api: &ApiServerConfig) -> Self {
        let cluster = Self::at_host(name, &api.host, api.port).with_tls(&api.server_name, &api.roots_pem);
        Self { http2_keepalive: true, ..cluster }
    }

    pub fn for_auth_reviews(state: &StateDir, api: &ApiServerConfig) -> Self {
        Self::at_api_server(upstreams::LOCAL_API_SERVER, api)
            .with_protocol(Protocol::Http2)
            .with_token(state, POD_TOKEN)
    }

    /// One cluster serves the whole fleet. It has a pool for each server name that the filter writes,
    /// and requires that name of the agent's certificate.
    pub fn to_agents(name: &str, socket: &Path, key_pair: Value, roots_pem: &str, generation: u64) -> Self {
        let tls = template!("upstream-tls", {
            "sni": null,
            "tls_params": template!("tls-params", {}),
            "certificates": [key_pair],
            "roots": roots_pem,
            "names": null,
        });
        let cluster = Self::at_socket(name, socket);
        Self { tls: Some(tls), http2_keepalive: true, fleet_generation: Some(generation), ..cluster }
    }

    pub fn with_framing_alpn(mut self) -> Self {
        if let Some(tls) = &mut self.tls {
            tls["typed_config"]["common_tls_context"]["alpn_protocols"] = json!(upstreams::UPGRADE_PROTOCOLS);
        }
        self
    }

    /// This cluster, and the one that carries framed upgrades to it with the same credential.
    pub fn with_upgrade_cluster(self) -> [Self; 2] {
        let for_upgrades = Self {
            name: upgrade_cluster(&self.name),
            addresses: vec![json!({"envoy_internal_address": {"server_listener_name": UPGRADES_LISTENER}})],
            tls: Some(template!("agent/upgrades-transport", {})),
            filters: self.filters.clone(),
            upgrades_to: Some(self.name.clone()),
            ..Self::default()
        };
        [self, for_upgrades]
    }

    pub fn with_protocol(self, protocol: Protocol) -> Self {
        Self { protocol, ..self }
    }

    pub fn with_tls(self, server_name: &str, roots_pem: &str) -> Self {
        let is_ip = server_name.parse::<IpAddr>().is_ok();
        let tls = template!("upstream-tls", {
            "sni": (!is_ip).then_some(server_name),
            "tls_params": template!("tls-params", {}),
            "certificates": null,
            "roots": roots_pem,
            "names": [{"san_type": if is_ip { "IP_ADDRESS" } else { "DNS" }, "matcher": {"exact": server_name}}],
        });
        Self { tls: Some(tls), ..self }
    }

    /// The server must present a certificate with one of these SHA-256 digests, if there are any. BoringSSL takes each
    /// root for a CA, so a leaf among them would otherwise verify whatever its key signs.
    pub fn with_pinned_certificates(mut self, digests: &[String]) -> Self {
        if let Some(tls) = self.tls.as_mut().filter(|_| !digests.is_empty()) {
            tls["typed_config"]["common_tls_context"]["validation_context"]["verify_certificate_hash"] = json!(digests);
        }
        self
    }

    pub fn with_token(self, state: &StateDir, secret: &str) -> Self {
        self.with_filter(template!("credential", {"secret": secret_source(state, secret)}))
    }

    pub fn with_filter(mut self, filter: Value) -> Self {
        self.filters.push(filter);
        self
    }

    /// As an xDS resource.
    pub fn into_resource(self) -> Value {
        let to_fleet = self.fleet_generation.is_some();
        let http2 = template!("upstream-http2", {
            "stream_window": if to_fleet { FLEET_STREAM_WINDOW } else { LOCAL_STREAM_WINDOW },
            // Detects a hung peer or a broken path within 15 s, on any transport.
            "keepalive": self.http2_keepalive.then(|| json!({"interval": "5s", "timeout": PING_TIMEOUT})),
        });
        let protocol = match self.protocol {
            Protocol::Http1 => json!({"http_protocol_options": {"enable_trailers": true}}),
            Protocol::Http2 => json!({"http2_protocol_options": http2}),
        };
        let by_header = json!({"auto_sni": true, "auto_san_validation": true, "override_auto_sni_header": header_names::SERVER_NAME});
        let is_tcp = self.addresses.iter().all(|address| address.get("socket_address").is_some());
        let metadata = self.fleet_generation.map(|n| json!({"generation": n}));
        let metadata = metadata.or(self.upgrades_to.as_ref().map(|name| json!({"cluster": name})));
        // For connections without PINGs: detects a dead peer 14 s after its last packet.
        let tcp_keepalive =
            json!({"tcp_keepalive": {"keepalive_time": 5, "keepalive_interval": 3, "keepalive_probes": 3}});
        let filters =
            (!self.filters.is_empty()).then(|| [self.filters, vec![template!("upstream-codec", {})]].concat());
        template!("cluster", {
            "name": self.name,
            "discovery": if self.uses_dns { "STRICT_DNS" } else { "STATIC" },
            "endpoints": self.addresses.iter().map(|address| json!({"endpoint": {"address": address}})).collect::<Value>(),
            "metadata": metadata.map(|fields| json!({"filter_metadata": {"spokegate": fields}})),
            // The half-close filter tracks only the first response on a connection.
            "max_requests": self.upgrades_to.is_some().then_some(1),
            // In a burst, an agent or an API server may be as slow with a handshake as with a ping.
            // For a Service, the one retry still gives the caller a 503 within 5 s.
            "connect_timeout": if self.http2_keepalive { PING_TIMEOUT } else { "2.3s" },
            "tls": self.tls,
            "connection_options": is_tcp.then_some(tcp_keepalive),
            // Over a minute, so that a briefly idle client needs no new handshake, and under the API server's idle
            // timeout of 90 s.
            "idle_timeout": if to_fleet { "300s" } else { "80s" },
            "server_name_from_header": to_fleet.then_some(by_header),
            "protocol": protocol,
            "filters": filters,
        })
    }

    /// As a part of the bootstrap.
    pub fn into_static(self) -> Value {
        let mut resource = self.into_resource();
        resource.as_object_mut().map(|fields| fields.remove("@type"));
        resource
    }
}
