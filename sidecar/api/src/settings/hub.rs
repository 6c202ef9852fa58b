//! The hub sidecar's configuration.

use std::{collections::BTreeSet, time::Duration};

use serde::Deserialize;
use spokegate_types::config::{JwtAuthenticator, Limits};

use super::{Audit, CaSource, Envoy, Recording, Sidecar, TlsConfig};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct HubSettings {
    pub namespace: String,
    /// Gives each cluster the identifiers that lead to its API server as raw TCP.
    pub enable_kube_api_proxy: bool,
    /// Serves Service URLs.
    pub enable_service_proxy: bool,
    /// Lets users that the hub authenticates reach API servers. Without it only a cluster's own tokens do.
    pub enable_impersonation: bool,
    pub spoke_addon_namespace: String,
    pub exposed_services_config_map_name: String,
    pub user_server: UserServer,
    pub proxy_server: ProxyServer,
    pub authentication: Authentication,
    /// Callers need the verb `connect` on the Spoke.
    pub gate: Switch,
    pub fleet: FleetApi,
    #[serde(rename = "clientCA")]
    pub client_ca: ClientCa,
    pub tls_config: TlsConfig,
    pub certificates: Certificates,
    pub compression: Compression,
    pub konnectivity: Konnectivity,
    pub audit: Audit,
    pub recording: Recording,
    pub tracing: Tracing,
    pub limits: Limits,
    pub envoy: Envoy,
    pub sidecar: Sidecar,
}

impl Default for HubSettings {
    fn default() -> Self {
        Self {
            namespace: "spokegate".into(),
            enable_kube_api_proxy: true,
            enable_service_proxy: true,
            enable_impersonation: true,
            spoke_addon_namespace: "open-cluster-management-cluster-proxy".into(),
            exposed_services_config_map_name: "cluster-proxy-exposed-services".into(),
            user_server: UserServer::default(),
            proxy_server: ProxyServer::default(),
            authentication: Authentication::default(),
            gate: Switch { enabled: false },
            fleet: FleetApi::default(),
            client_ca: ClientCa::default(),
            tls_config: TlsConfig::default(),
            certificates: Certificates::default(),
            compression: Compression::default(),
            konnectivity: Konnectivity::default(),
            audit: Audit::default(),
            recording: Recording::default(),
            tracing: Tracing::default(),
            limits: Limits::default(),
            envoy: Envoy::default(),
            sidecar: Sidecar::default(),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Compression {
    /// More resources whose reads may be compressed, as `resource` or `resource.group`.
    pub extra_resources: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Switch {
    pub enabled: bool,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct FleetApi {
    /// Serves `/_fleet/`, from the fleet API's container.
    pub enabled: bool,
    /// Open requests under `/_fleet/` of one caller, per Envoy worker.
    pub requests_per_caller: u32,
    /// Open requests to clusters that the fleet API makes for one caller.
    pub streams_per_caller: u32,
}

impl Default for FleetApi {
    fn default() -> Self {
        // Twenty watches of 250 clusters each, or five lists of 1,000 at once.
        Self { enabled: true, requests_per_caller: 128, streams_per_caller: 5_000 }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct UserServer {
    pub enabled: bool,
    /// The gateway's external URL. It is published for the CLI, and its host is in the serving certificate.
    pub url: Option<String>,
    /// Its in-cluster names and load balancer addresses are in the serving certificate.
    pub service_name: String,
    #[serde(rename = "additionalSANs")]
    pub additional_sans: Vec<String>,
    /// Also serve each cluster as `<cluster>.<domain>`.
    pub domain: Option<String>,
    /// Where the sidecar keeps the serving certificate that it issues.
    pub serving_secret_name: String,
    /// An externally managed TLS Secret, served instead of the certificate that the sidecar issues.
    pub existing_secret: Option<String>,
    pub proxy_protocol: bool,
}

impl Default for UserServer {
    fn default() -> Self {
        Self {
            enabled: true,
            url: None,
            service_name: "spokegate".into(),
            additional_sans: Vec::new(),
            domain: None,
            serving_secret_name: "spokegate-serving-cert".into(),
            existing_secret: None,
            proxy_protocol: false,
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct ProxyServer {
    /// Each `host:port` at which agents reach the hub. Defaults to the load balancer addresses
    /// of the tunnel Service, else its in-cluster name.
    pub addresses: Vec<String>,
    pub service_name: String,
    /// The headless Service whose EndpointSlices list the replicas.
    pub peer_service_name: String,
    pub proxy_protocol: bool,
}

impl Default for ProxyServer {
    fn default() -> Self {
        Self {
            addresses: Vec::new(),
            service_name: "spokegate-tunnels".into(),
            peer_service_name: "spokegate-peers".into(),
            proxy_protocol: false,
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Authentication {
    pub cache_seconds: u64,
    /// How long a stream outlives its expired credential, from when its user last authenticated.
    #[serde(with = "humantime_serde")]
    pub expired_stream_grace: Duration,
    pub token_audiences: Vec<String>,
    pub jwt: Vec<JwtAuthenticator>,
    pub login: Vec<LoginClient>,
}

impl Default for Authentication {
    fn default() -> Self {
        Self {
            cache_seconds: 10,
            expired_stream_grace: Duration::from_hours(4),
            token_audiences: Vec::new(),
            jwt: Vec::new(),
            login: Vec::new(),
        }
    }
}

/// A public OIDC client, with which `spokegate login` signs in.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LoginClient {
    pub issuer: String,
    #[serde(rename = "clientID")]
    pub client_id: String,
    /// Some providers give a public client a secret too. Anyone can read it.
    pub public_client_secret: Option<String>,
    #[serde(default = "default_scopes")]
    pub scopes: Vec<String>,
}

fn default_scopes() -> Vec<String> {
    ["openid", "email", "profile", "offline_access"].map(String::from).into()
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClientCa {
    /// Sources by name, besides those selected by label.
    pub sources: Vec<CaSource>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Certificates {
    #[serde(with = "humantime_serde")]
    pub ca_lifetime: Duration,
    #[serde(with = "humantime_serde")]
    pub hub_lifetime: Duration,
    #[serde(with = "humantime_serde")]
    pub agent_lifetime: Duration,
    #[serde(with = "humantime_serde")]
    pub join_lifetime: Duration,
    #[serde(with = "humantime_serde")]
    pub serving_ca_lifetime: Duration,
    #[serde(with = "humantime_serde")]
    pub serving_lifetime: Duration,
    /// How long a stage of a CA rotation waits for the last agent.
    #[serde(with = "humantime_serde")]
    pub stage_deadline: Duration,
    /// A TLS Secret that holds the user's own fleet CA.
    #[serde(rename = "existingCASecret")]
    pub existing_ca_secret: Option<String>,
}

impl Default for Certificates {
    fn default() -> Self {
        Self {
            ca_lifetime: 3650 * DAY,
            hub_lifetime: 30 * DAY,
            agent_lifetime: 365 * DAY,
            join_lifetime: DAY,
            serving_ca_lifetime: 3650 * DAY,
            serving_lifetime: 90 * DAY,
            stage_deadline: 7 * DAY,
            existing_ca_secret: None,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Konnectivity {
    /// Serves apiserver-network-proxy's client protocols.
    pub enabled: bool,
    /// A Secret whose `ca.crt` verifies those clients.
    #[serde(rename = "clientCASecret")]
    pub client_ca_secret: Option<String>,
    /// A TLS Secret to present to those clients instead of the serving certificate.
    pub serving_secret: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Tracing {
    /// `host:port` of an OpenTelemetry collector that accepts OTLP over gRPC.
    pub otlp_endpoint: Option<String>,
    /// Defaults to 1.
    pub sample_percent: Option<f64>,
}
