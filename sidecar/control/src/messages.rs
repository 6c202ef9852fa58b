//! Control channel messages: the hub polls for an [`AgentStatus`], and sends an [`AgentConfigUpdate`] if it is stale.
//!
//! It is HTTP/1.1 on mutual TLS between the two sidecars. The hub is always the client.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use spokegate_api::{Address, AgentInfo, format};
use spokegate_pki::issue::IssuedCertificate;
use spokegate_storage::fleet_ca::{self, FleetCa};

use crate::{
    join_token::JoinToken,
    roles::{HeldRoles, Roles},
};

/// `GET` returns the [`AgentStatus`]. `PUT` takes an [`AgentConfigUpdate`], and returns the status once it is stored.
pub const PATH: &str = "/control";
/// The ALPN protocols by which the hub selects the agent's certificate.
pub const ENROLLED_ALPN: &[u8] = b"spokegate-member";
pub const JOIN_ALPN: &[u8] = b"spokegate-join";

/// An update is stored in a Secret, which holds 1 MiB.
pub const MAX_CONFIG_BYTES: usize = 768 * 1024;

/// Counts one agent's updates. The agent accepts only the next one, so an update that was overtaken by another is
/// refused. The count lives with the agent alone: the hub stores nothing that a restore could set back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConfigVersion(u64);

impl ConfigVersion {
    /// It wraps, so that no stored value can leave an agent unable to take updates.
    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentConfigUpdate {
    /// The hub's digest of all fields but the version, the roles and the certificate. The agent only echoes it.
    pub digest: String,
    /// The one after the version that the agent reported. A 0.1.0 hub sends none.
    #[serde(rename = "configVersion", default, skip_serializing_if = "Option::is_none")]
    pub version: Option<ConfigVersion>,
    pub trust: Vec<IssuedCertificate>,
    /// If empty, the agent keeps its current addresses.
    pub addresses: Vec<Address>,
    /// Whether user traffic needs the agent's tunnels.
    pub tunnelled: bool,
    /// Stored unparsed, so that fields unknown to this agent take effect after an upgrade.
    #[serde(rename = "directive")]
    pub service_policy: serde_json::Value,
    /// The Spoke names the agent's key, so the agent can join again with it, even without `hub.ca`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub joins_by_key: bool,
    /// The ids of the CAs that a staged rotation has replaced. Any other that leaves `trust` was dropped by force.
    #[serde(rename = "retiredCAs", default, skip_serializing_if = "Vec::is_empty")]
    pub retired_cas: Vec<String>,
    /// Only for an agent whose status has `roles`.
    #[serde(default, skip_serializing_if = "Roles::is_empty")]
    pub roles: Roles,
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
            version: None,
            trust: ca.trust(),
            addresses,
            tunnelled,
            service_policy,
            joins_by_key,
            retired_cas: ca.retired.iter().map(|retired| fleet_ca::id(&retired.certificate)).collect(),
            roles: Roles::default(),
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
    /// The digest of the agent's stored configuration.
    #[serde(rename = "orders")]
    pub config_digest: Option<String>,
    /// The version of the agent's stored configuration. A 0.1.0 agent reports none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_version: Option<ConfigVersion>,
    #[serde(with = "humantime_serde")]
    pub clock: SystemTime,
    /// The parts of the service policy that the agent rejects or does not recognize.
    #[serde(default)]
    pub problems: Vec<String>,
    /// Why the responding replica cannot serve requests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unready: Option<String>,
    #[serde(default, skip_serializing_if = "UnreadyReason::is_pod")]
    pub unready_reason: UnreadyReason,
    #[serde(default, skip_serializing_if = "AgentInfo::is_default")]
    pub agent: AgentInfo,
    /// A 0.1.0 agent reports none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub roles: Option<HeldRoles>,
    /// Only in a session that the hub has opened to join the agent. Any client can see the certificate of that
    /// session, so the token is not in it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub join_token: Option<JoinToken>,
}

/// What keeps an agent from serving.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum UnreadyReason {
    ApiServer,
    Impersonation,
    /// Its own Envoy or sidecar. Also stands for a reason that only a later release knows.
    #[default]
    #[serde(other)]
    Pod,
}

impl UnreadyReason {
    fn is_pod(&self) -> bool {
        *self == Self::Pod
    }
}
