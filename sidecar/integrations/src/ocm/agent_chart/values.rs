//! The agent chart's values that the add-on supports, with the chart's defaults and checks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use spokegate_api::settings::AllowedRoles;
use spokegate_types::config::{Mapping, PassThrough};

use super::release::{IMPERSONATOR, NAME};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ValuesError {
    #[error("{0}")]
    Unreadable(String),
    #[error("identity.impersonateOnly needs both users and groups, or identity.prefix")]
    HalfNarrowed,
    #[error("services.tokens would hand the agent's own credential {0} to a Service: name another ServiceAccount")]
    OwnToken(String),
}

/// From `ocm.agentValues`.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct AgentValues {
    pub enable_kube_api_proxy: bool,
    pub enable_service_proxy: bool,
    pub enable_impersonation: bool,
    pub allow_external_name: bool,
    pub identity: Mapping,
    pub pass_through: PassThrough,
    pub access: AllowedRoles,
    pub services: Services,
    pub bindings: Vec<Binding>,
}

impl Default for AgentValues {
    fn default() -> Self {
        Self {
            enable_kube_api_proxy: true,
            enable_service_proxy: true,
            enable_impersonation: true,
            allow_external_name: false,
            identity: Mapping::default(),
            pass_through: PassThrough::default(),
            access: AllowedRoles::default(),
            services: Services::default(),
            bindings: Vec::new(),
        }
    }
}

impl AgentValues {
    pub fn read(values: Value) -> Result<Self, ValuesError> {
        let values: Self = serde_json::from_value(values).map_err(|it| ValuesError::Unreadable(it.to_string()))?;
        let only = &values.identity.impersonate_only;
        if only.users.is_empty() != only.groups.is_empty() && values.identity.prefix.is_empty() {
            return Err(ValuesError::HalfNarrowed);
        }
        if let Some(own) = values.token_accounts().find(|account| [NAME, IMPERSONATOR].contains(account)) {
            return Err(ValuesError::OwnToken(own.into()));
        }
        Ok(values)
    }

    /// The ServiceAccounts whose tokens the agent may send to Services.
    pub fn token_accounts(&self) -> impl Iterator<Item = &str> {
        self.services.tokens.iter().filter(|_| self.enable_service_proxy).map(|token| token.service_account.as_str())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Services {
    allow: Vec<String>,
    deny: Vec<String>,
    pub loosest_access: String,
    #[serde(rename = "extraCAs")]
    pub extra_cas: Vec<CaSource>,
    tokens: Vec<ServiceToken>,
    /// True if absent.
    #[serde(skip_serializing)]
    pub create_service_accounts: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CaSource {
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ServiceToken {
    service_account: String,
    services: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    audiences: Option<Vec<String>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Binding {
    pub cluster_role: String,
    pub namespace: Option<String>,
    #[serde(default)]
    pub users: Vec<String>,
    #[serde(default)]
    pub groups: Vec<String>,
}

/// From the fleet CA's ConfigMap.
#[derive(Clone, Debug, PartialEq)]
pub struct HubValues {
    pub addresses: Vec<String>,
    pub ca: String,
}

/// From an AddOnDeploymentConfig.
#[derive(Clone, Debug)]
pub struct PodValues {
    pub image: String,
    pub pull_policy: String,
    pub pull_secret: Option<String>,
    pub replicas: u16,
    pub log_level: String,
    pub json_logs: bool,
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Value>,
    pub https_proxy: Option<String>,
    pub no_proxy: Option<String>,
    pub proxy_ca: Option<String>,
    pub envoy: Container,
    pub sidecar: Container,
}

impl PodValues {
    pub fn new(image: String, pull_policy: String) -> Self {
        let container = |request: &str, limit: u64| Container {
            resources: json!({"requests": {"cpu": "10m", "memory": request}, "limits": {"memory": format!("{limit}Mi")}}),
            memory_limit: limit << 20,
        };
        Self {
            image,
            pull_policy,
            pull_secret: None,
            replicas: 1,
            log_level: "info".into(),
            json_logs: false,
            node_selector: BTreeMap::new(),
            tolerations: Vec::new(),
            https_proxy: None,
            no_proxy: None,
            proxy_ca: None,
            envoy: container("64Mi", 512),
            sidecar: container("16Mi", 256),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Container {
    pub resources: Value,
    /// In bytes, or 0 if there is none.
    pub memory_limit: u64,
}

impl Container {
    /// `None` if the memory limit has an unknown unit.
    pub fn new(resources: Value) -> Option<Self> {
        let memory_limit = match &resources["limits"]["memory"] {
            Value::Null => 0,
            Value::String(quantity) => bytes(quantity)?,
            number => number.as_u64()?,
        };
        Some(Self { resources, memory_limit })
    }
}

fn bytes(quantity: &str) -> Option<u64> {
    let number = quantity.trim_end_matches(|it: char| it.is_ascii_alphabetic());
    let unit = &quantity[number.len()..];
    let power = |base: f64, units: [&str; 5]| Some(base.powi(units.iter().position(|it| *it == unit)? as i32));
    let factor = power(1000.0, ["", "k", "M", "G", "T"]).or(power(1024.0, ["", "Ki", "Mi", "Gi", "Ti"]))?;
    Some((number.parse::<f64>().ok()? * factor) as u64)
}
