//! Names of clusters, and the hosts and certificate roles derived from them.

use std::{borrow::Borrow, fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// First path segments of an API server. A client that drops the path of its server URL asks for these, so no cluster
/// may be named so.
pub const RESERVED_CLUSTER_NAMES: &[&str] =
    &["api", "apis", "healthz", "livez", "logs", "metrics", "openapi", "openid", "readyz", "version"];

const PROXY_DOMAIN: &str = "open-cluster-management.proxy";
const ROLE_PREFIX: &str = "spiffe://spokegate.io/";

/// The server name of the control channel. It is the same for every agent, because the agent's listener must never
/// change; the hub checks the [`Role`] in the certificate instead.
pub const CONTROL_SERVER_NAME: &str = "control.spokegate.invalid";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("a cluster name is 1 to 63 lower-case letters, digits and hyphens, with no hyphen at either end")]
    Malformed,
    #[error("\"{0}\" is a path of the Kubernetes API, so it cannot name a cluster")]
    Reserved(String),
    #[error("an enrolment id is 32 lower-case hexadecimal digits")]
    Enrolment,
}

/// Whether `text` is an RFC 1123 label in lower case.
pub fn is_label(text: &str) -> bool {
    text.len() <= 63 && has_label_shape(text)
}

/// Whether Kubernetes takes `text` as the name of an object such as a ServiceAccount.
pub fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(has_label_shape)
}

/// The key of a Kubernetes label.
pub fn is_label_key(key: &str) -> bool {
    let name = key.split_once('/').filter(|(prefix, _)| is_subdomain(prefix)).map_or(key, |(_, name)| name);
    !name.is_empty() && is_label_value(name)
}

pub fn is_label_value(text: &str) -> bool {
    let is_punctuation = |character: char| "-_.".contains(character);
    text.len() <= 63
        && text.trim_matches(is_punctuation) == text
        && text.chars().all(|character| character.is_ascii_alphanumeric() || is_punctuation(character))
}

fn has_label_shape(text: &str) -> bool {
    !text.is_empty()
        && !text.starts_with('-')
        && !text.ends_with('-')
        && text.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

macro_rules! checked_string {
    ($name:ident) => {
        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }
        impl TryFrom<String> for $name {
            type Error = NameError;
            fn try_from(text: String) -> Result<Self, NameError> {
                text.parse()
            }
        }
        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

/// The name of a Spoke, and the `<cluster>` of URLs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ClusterName(String);

checked_string!(ClusterName);

impl FromStr for ClusterName {
    type Err = NameError;
    fn from_str(text: &str) -> Result<Self, NameError> {
        if !is_label(text) {
            Err(NameError::Malformed)
        } else if RESERVED_CLUSTER_NAMES.contains(&text) {
            Err(NameError::Reserved(text.into()))
        } else {
            Ok(Self(text.into()))
        }
    }
}

impl ClusterName {
    /// The host by which cluster-proxy's clients know the agent's Envoy.
    pub fn service_proxy_host(&self) -> String {
        format!("{}.{PROXY_DOMAIN}", hashed("cluster-", &self.0, 56))
    }

    /// The SNI of user traffic, and the DNS name that the agent's certificate must have.
    pub fn data_server_name(&self, enrolment: &EnrolmentId) -> String {
        format!("{enrolment}.{}", self.service_proxy_host())
    }

    /// The host by which cluster-proxy's clients know a Service that a resolver names.
    pub fn resolver_host(&self, namespace: &str, service: &str) -> String {
        hashed("cluster-proxy-", &format!("{self} {namespace} {service}"), 63)
    }
}

fn hashed(prefix: &str, text: &str, length: usize) -> String {
    let mut name = format!("{prefix}{}", hex::encode(Sha256::digest(text)));
    name.truncate(length);
    name
}

/// Random for each join, so that recreating a Spoke does not make its old certificates valid again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct EnrolmentId(String);

checked_string!(EnrolmentId);

impl From<[u8; 16]> for EnrolmentId {
    fn from(random: [u8; 16]) -> Self {
        Self(hex::encode(random))
    }
}

impl FromStr for EnrolmentId {
    type Err = NameError;
    fn from_str(text: &str) -> Result<Self, NameError> {
        let valid = text.len() == 32 && text.bytes().all(|b| matches!(b, b'a'..=b'f' | b'0'..=b'9'));
        valid.then(|| Self(text.into())).ok_or(NameError::Enrolment)
    }
}

/// What a certificate of the fleet CA is for. It is the certificate's only URI SAN.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// Hub Envoy, as it asserts a caller's identity to an agent.
    HubData,
    /// The hub sidecar, as it accepts tunnels and opens control channels.
    HubControl,
    /// The hub sidecar, towards other replicas.
    HubPeer,
    Agent(ClusterName, EnrolmentId),
    /// Valid only for having the agent's own key signed.
    Join(ClusterName, EnrolmentId),
}

impl Role {
    pub fn uri(&self) -> String {
        match self {
            Self::HubData => format!("{ROLE_PREFIX}hub/data"),
            Self::HubControl => format!("{ROLE_PREFIX}hub/control"),
            Self::HubPeer => format!("{ROLE_PREFIX}hub/peer"),
            Self::Agent(cluster, id) => format!("{ROLE_PREFIX}agent/{cluster}/{id}"),
            Self::Join(cluster, id) => format!("{ROLE_PREFIX}join/{cluster}/{id}"),
        }
    }

    pub fn from_uri(uri: &str) -> Option<Self> {
        let parts: Vec<&str> = uri.strip_prefix(ROLE_PREFIX)?.split('/').collect();
        match parts.as_slice() {
            ["hub", "data"] => Some(Self::HubData),
            ["hub", "control"] => Some(Self::HubControl),
            ["hub", "peer"] => Some(Self::HubPeer),
            ["agent", cluster, id] => Some(Self::Agent(cluster.parse().ok()?, id.parse().ok()?)),
            ["join", cluster, id] => Some(Self::Join(cluster.parse().ok()?, id.parse().ok()?)),
            _ => None,
        }
    }
}
