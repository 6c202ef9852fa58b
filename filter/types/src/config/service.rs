//! Exposed Services: as the allowlist names them, and as the agent has resolved them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A validated allowlist entry. It is also sent to agents, which reject an entry with an unknown field, since that may
/// be a restriction. So unset fields are never serialized.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ExposedService {
    pub namespace: String,
    pub service: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<Port>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Scheme>,
    #[serde(default)]
    pub access: Access,
    /// A managed cluster's own token reaches the Service.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub forward_token: bool,
    /// Responses get no CSP sandbox, so the Service's scripts run in the gateway's origin.
    #[serde(default, rename = "trustedUI", skip_serializing_if = "std::ops::Not::not")]
    pub trusted_ui: bool,
    /// In upper case. Empty allows all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub methods: Vec<String>,
    /// Whole segments, from the leading slash. Empty allows all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub path_prefixes: Vec<String>,
    /// PEM that verifies the Service, in place of the Service roots.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server_name: Option<String>,
    /// The agent attaches a token of this ServiceAccount, which its own values must name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_account: Option<String>,
    /// From a resolver: only the Spokes of this cluster set have the entry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_set: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Port {
    Number(u16),
    Name(String),
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    Http,
    Https,
}

/// From the strictest to the loosest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    #[default]
    Rbac,
    Authenticated,
    Open,
}

/// An entry that the agent has looked up in its cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ResolvedService {
    pub entry: ExposedService,
    pub resolution: Resolution,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Resolution {
    /// Every TCP port of the Service, exposed or not: a URL may omit the port only if there is one.
    Ports(Vec<ServicePort>),
    /// Why the agent will not serve it: a 403.
    Refused(String),
    /// Why it cannot be reached now: a 503.
    Unavailable(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ServicePort {
    pub number: u16,
    pub name: Option<String>,
    /// The Envoy cluster for each scheme, if the entry exposes this port so. It speaks HTTP/1.1; [`grpc_cluster`] names
    /// its HTTP/2 counterpart.
    pub http: Option<String>,
    pub https: Option<String>,
}

/// The prefix of every Service's Envoy cluster. The agent routes by header to no other cluster.
pub const SERVICE_CLUSTER_PREFIX: &str = "service/";

pub fn grpc_cluster(cluster: &str) -> String {
    format!("{cluster}/grpc")
}
