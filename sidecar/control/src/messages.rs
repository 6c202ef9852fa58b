//! Control: the hub asks for a [`AgentStatus`], and sends [`AgentConfigUpdate`] if the agent's are out of date.
//!
//! It is HTTP/1.1 on mutual TLS between the two sidecars. Only the hub starts it.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use spokegate_api::{address::Address, agent_info::AgentInfo, format};
use spokegate_pki::issue::IssuedCertificate;
use spokegate_storage::fleet_ca::{self, FleetCa};

/// `GET` answers with the report. `PUT` takes orders, and answers with the report once they are stored.
pub const PATH: &str = "/control";
/// The ALPN names by which the hub says which of the agent's certificates it expects.
pub const ENROLLED_ALPN: &[u8] = b"spokegate-member";
pub const JOIN_ALPN: &[u8] = b"spokegate-join";

/// Orders end up in a Secret, which holds 1 MiB.
pub const MAX_CONFIG_BYTES: usize = 768 * 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentConfigUpdate {
    /// The hub's name for all of this but the certificate. The agent only repeats it.
    pub digest: String,
    pub trust: Vec<IssuedCertificate>,
    /// If there is none, the agent keeps those that it has.
    pub addresses: Vec<Address>,
    /// Whether user traffic needs the agent's tunnels.
    pub tunnelled: bool,
    /// Kept as it came, so that an agent upgraded later finds what it did not understand before.
    #[serde(rename = "directive")]
    pub service_policy: serde_json::Value,
    /// The Spoke names the agent's key, so the agent can join again with it, even without `hub.ca`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub joins_by_key: bool,
    /// The ids of the CAs that a staged rotation has replaced. Any other that leaves `trust` was dropped by force.
    #[serde(rename = "retiredCAs", default, skip_serializing_if = "Vec::is_empty")]
    pub retired_cas: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate: Option<IssuedCertificate>,
}

impl AgentConfigUpdate {
    pub fn new(
        ca: &FleetCa,
        addresses: Vec<Address>,
        tunnelled: bool,
        joins_by_key: bool,
        service_policy: serde_json::Value,
    ) -> Self {
        let mut config = Self {
            digest: String::new(),
            trust: ca.trust(),
            addresses,
            tunnelled,
            service_policy,
            joins_by_key,
            retired_cas: ca.retired.iter().map(|retired| fleet_ca::id(&retired.certificate)).collect(),
            certificate: None,
        };
        config.digest = hex::encode(&Sha256::digest(format::write(&config))[..16]);
        config
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentStatus {
    pub agent_version: String,
    pub signing_request: String,
    /// The digest of the orders that it holds.
    #[serde(rename = "orders")]
    pub config_digest: Option<String>,
    #[serde(with = "humantime_serde")]
    pub clock: SystemTime,
    /// What it refuses of its directive, or does not understand.
    #[serde(default)]
    pub problems: Vec<String>,
    /// Why the replica that answers cannot serve requests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unready: Option<String>,
    #[serde(default, skip_serializing_if = "AgentInfo::is_default")]
    pub agent: AgentInfo,
}
