//! The agent sidecar's configuration, which the managed cluster's owner controls.

use serde::{Deserialize, Serialize};
use spokegate_types::config::{Access, Limits, Mapping, PassThrough, matches_pattern};

use super::{CaSource, Envoy, Sidecar};

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct AgentSettings {
    pub namespace: String,
    pub cluster_name: String,
    pub hub: Hub,
    /// The Secret that holds the join bundle. It is ignored after the join.
    pub join_secret: String,
    /// The Secret in which the agent stores its key, its certificate and the last configuration from the hub.
    pub identity_secret: String,
    /// The ServiceAccount that can impersonate and do nothing else.
    pub impersonator: String,
    /// Lets the hub's konnectivity clients reach the API server as raw TCP.
    pub enable_kube_api_proxy: bool,
    pub enable_service_proxy: bool,
    pub enable_impersonation: bool,
    pub identity: Mapping,
    pub pass_through: PassThrough,
    pub access: AllowedRoles,
    pub cache_seconds: u64,
    pub allow_external_name: bool,
    pub services: Services,
    /// Hosts, addresses and CIDRs that a Spoke's extra identifiers may reach as raw TCP.
    pub allowed_raw_destinations: Vec<String>,
    pub proxy: Proxy,
    pub limits: Limits,
    pub envoy: Envoy,
    pub sidecar: Sidecar,
}

impl Default for AgentSettings {
    fn default() -> Self {
        Self {
            namespace: "spokegate-agent".into(),
            cluster_name: String::new(),
            hub: Hub::default(),
            join_secret: "spokegate-agent-join".into(),
            identity_secret: "spokegate-agent-identity".into(),
            impersonator: "spokegate-impersonator".into(),
            enable_kube_api_proxy: true,
            enable_service_proxy: true,
            enable_impersonation: true,
            identity: Mapping::default(),
            pass_through: PassThrough::default(),
            access: AllowedRoles::default(),
            cache_seconds: 10,
            allow_external_name: false,
            services: Services::default(),
            allowed_raw_destinations: Vec::new(),
            proxy: Proxy::default(),
            limits: Limits::default(),
            envoy: Envoy::default(),
            sidecar: Sidecar::default(),
        }
    }
}

/// What the agent may bind the groups of AccessPolicies to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct AllowedRoles {
    pub cluster_roles: Vec<String>,
    /// Where `cluster_roles` may be bound. A trailing `*` matches any suffix.
    pub namespaces: Vec<String>,
    pub cluster_wide_roles: Vec<String>,
}

impl AllowedRoles {
    pub fn allows_role_bindings(&self) -> bool {
        !self.cluster_roles.is_empty() && !self.namespaces.is_empty()
    }

    /// The `kube-` namespaces hold the control plane's credentials, so no `*` matches them.
    pub fn lists_namespace(&self, namespace: &str) -> bool {
        let is_system = namespace.starts_with("kube-");
        self.namespaces.iter().any(|it| it == namespace || !is_system && matches_pattern(it, namespace))
    }
}

/// Nothing here is secret.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Hub {
    /// Each `host:port` to dial, besides those of the join bundle and those received over the control channel.
    pub addresses: Vec<String>,
    /// The fleet CA as PEM, for an agent that joins by its public key and so has no bundle.
    pub ca: Option<String>,
}

impl Hub {
    /// A blank value counts as unset.
    pub fn ca_pem(&self) -> Option<&str> {
        self.ca.as_deref().filter(|pem| !pem.trim().is_empty())
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Services {
    /// `namespace/name` or `namespace/*`. If not empty, the hub can expose only these.
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    /// An entry with looser access is tightened to this.
    pub loosest_access: Access,
    /// Roots for Services, besides the cluster's CA and OpenShift's service CA.
    #[serde(rename = "extraCAs")]
    pub extra_cas: Vec<CaSource>,
    pub tokens: Vec<ServiceToken>,
}

impl Default for Services {
    fn default() -> Self {
        Self {
            allow: Vec::new(),
            deny: Vec::new(),
            loosest_access: Access::Open,
            extra_cas: Vec::new(),
            tokens: Vec::new(),
        }
    }
}

/// A ServiceAccount of the agent's namespace whose token an entry may attach.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ServiceToken {
    pub service_account: String,
    /// The only Services that may receive the token, as `namespace/name`.
    pub services: Vec<String>,
    #[serde(default)]
    pub audiences: Vec<String>,
}

/// The agent's egress proxy. Each field falls back on the environment variable of its name.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Proxy {
    /// The chart sets the variable instead, from a Secret, since the URL may hold a password.
    pub https_proxy: Option<String>,
    pub no_proxy: Option<String>,
    /// PEM that verifies an `https://` proxy, besides the system's roots.
    pub ca: Option<String>,
}
