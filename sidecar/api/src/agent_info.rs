//! What an agent reports of itself and its cluster. The hub routes by it, and stores it in the enrolment.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize, de::IntoDeserializer};
use spokegate_types::config::Capability;

use crate::{cluster_uid::ClusterUid, signing_key::SigningKey};

/// Incremented in each release. A hub serves agents of the release before its own.
pub const RELEASE: u32 = 2;

/// A rotation needs two or three. Managed services that rotate often list about ten.
pub const MAX_KEYS: usize = 32;
/// As JSON. Keys and patterns together use at most half of [`MAX_STATUS_BYTES`].
const MAX_KEY_BYTES: usize = 20 * 1024;
/// About 200 patterns. They go into every hub Envoy's configuration.
const MAX_PATTERN_BYTES: usize = 8 * 1024;
const MAX_VERSION_CHARS: usize = 64;
const MAX_PROBLEM_CHARS: usize = 400;

/// A typical agent status is about 1 KiB, and its error messages are truncated to fit.
pub const MAX_STATUS_BYTES: usize = 64 * 1024;

/// Assumed for an agent that reports no release number.
pub const FIRST_RELEASE: u32 = 1;

/// The default represents an agent of the first release, which reports none of this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AgentInfo {
    pub release: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_uid: Option<ClusterUid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes_version: Option<String>,
    /// Strings, since a newer agent may report one that is not known here.
    pub capabilities: BTreeSet<String>,
    /// Present even if the agent's configuration allows no token, so that no other cluster can claim its keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pass_through: Option<ReportedPassThrough>,
}

/// The agent's `passThrough` values, and the keys that verify tokens.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ReportedPassThrough {
    pub service_accounts: Vec<String>,
    pub all: bool,
    pub keys: BTreeSet<SigningKey>,
    /// The agent has not been able to read the JWKS since it started, so the hub keeps the stored keys.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keys_unread: bool,
    /// Why keys or patterns are missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

impl Default for AgentInfo {
    fn default() -> Self {
        Self {
            release: FIRST_RELEASE,
            cluster_uid: None,
            kubernetes_version: None,
            capabilities: BTreeSet::new(),
            pass_through: None,
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("its agent is of release {agent}, more than one before the hub's release {hub}; upgrade the agent")]
pub struct AgentTooOld {
    agent: u32,
    hub: u32,
}

pub fn check_release(hub: u32, agent: u32) -> Result<(), AgentTooOld> {
    if hub.saturating_sub(agent) > 1 { Err(AgentTooOld { agent, hub }) } else { Ok(()) }
}

fn capability(name: &str) -> Option<Capability> {
    Capability::deserialize(IntoDeserializer::<serde::de::value::Error>::into_deserializer(name)).ok()
}

pub fn json_size(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(usize::MAX, |json| json.len())
}

impl AgentInfo {
    pub fn new(uid: ClusterUid, capabilities: &[Capability], pass_through: Option<ReportedPassThrough>) -> Self {
        let name = |capability| Some(serde_json::to_value(capability).ok()?.as_str()?.to_owned());
        let capabilities = capabilities.iter().filter_map(name).collect();
        Self { release: RELEASE, cluster_uid: Some(uid), kubernetes_version: None, capabilities, pass_through }
            .sanitized()
    }

    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn known_capabilities(&self) -> BTreeSet<Capability> {
        self.capabilities.iter().filter_map(|name| capability(name)).collect()
    }

    /// Drops unknown, unusable and oversized values. The hub applies it again to what it receives.
    pub fn sanitized(mut self) -> Self {
        self.capabilities.retain(|name| capability(name).is_some());
        // kubectl prints it on a terminal.
        let printable = |text: String| text.chars().filter(char::is_ascii_graphic).take(MAX_VERSION_CHARS).collect();
        self.kubernetes_version = self.kubernetes_version.map(printable);
        // Without a UID, a key could not be tied to one cluster.
        self.pass_through.take_if(|_| self.cluster_uid.is_none());
        if let Some(reported) = &mut self.pass_through {
            reported.keys.retain(|key| key.fingerprint().is_some());
            reported.problem = reported.problem.take().map(|text| text.chars().take(MAX_PROBLEM_CHARS).collect());
            if reported.keys.len() > MAX_KEYS || json_size(&reported.keys) > MAX_KEY_BYTES {
                reported.keys.clear();
                reported.problem = Some(format!("the cluster's JWKS exceeds {MAX_KEYS} keys or {MAX_KEY_BYTES} bytes"));
            }
            if json_size(&reported.service_accounts) > MAX_PATTERN_BYTES {
                reported.service_accounts.clear();
                reported.problem = Some(format!("passThrough.serviceAccounts exceeds {MAX_PATTERN_BYTES} bytes"));
            }
        }
        self
    }

    /// What every replica supports if one runs the release `oldest`, since a request may reach any of them.
    pub fn limited_to_release(self, oldest: Option<u32>) -> Self {
        match oldest.filter(|oldest| *oldest < self.release) {
            Some(release) => Self { release, cluster_uid: self.cluster_uid, ..Self::default() },
            None => self,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};
    use serde_json::json;

    use super::*;
    use crate::fixtures::{reporting, seeded, signing_key};

    #[test]
    fn only_agents_more_than_one_release_behind_are_rejected() {
        let served = |hub| (0..=5).filter(|agent| check_release(hub, *agent).is_ok()).collect::<Vec<_>>();
        assert_eq!((served(2), served(3)), (vec![1, 2, 3, 4, 5], vec![2, 3, 4, 5]));
        assert_eq!(check_release(RELEASE, u32::MAX), Ok(()));
        assert_eq!(AgentInfo::default().release, 1);
    }

    #[test]
    fn an_unknown_capability_is_ignored() {
        let info: AgentInfo = serde_json::from_value(json!({"capabilities": ["locks", "tokenScopes"]})).unwrap();
        assert_eq!(info.known_capabilities(), [Capability::TokenScopes].into());
        assert_eq!(info.sanitized().capabilities, ["tokenScopes".to_owned()].into());
    }

    #[test]
    fn a_kubernetes_version_is_short_and_printable() {
        let kubernetes_version = Some(format!("v1\u{1b}[2J\n{}", "é0".repeat(100)));
        let sanitized = AgentInfo { kubernetes_version, ..AgentInfo::default() }.sanitized();
        assert_eq!(sanitized.kubernetes_version, Some(format!("v1[2J{}", "0".repeat(59))));
    }

    #[test]
    fn an_older_replica_disables_capabilities_and_pass_through() {
        let info = reporting("a", &[1]);
        for oldest in [None, Some(RELEASE), Some(RELEASE + 1)] {
            assert_eq!(info.clone().limited_to_release(oldest), info);
        }
        let limited = AgentInfo { cluster_uid: info.cluster_uid.clone(), ..AgentInfo::default() };
        assert_eq!(info.limited_to_release(Some(1)), limited);
    }

    proptest! {
        #![proptest_config(seeded(100))]

        #[test]
        fn oversized_keys_and_patterns_are_dropped_with_a_reason(
            keys in 0..60u8, patterns in vec("[a-z]{60}/\\*", 0..200),
        ) {
            let is_small = usize::from(keys) <= MAX_KEYS && json_size(&patterns) <= MAX_PATTERN_BYTES;
            let keys = (1..=keys).map(signing_key).collect();
            let reported = ReportedPassThrough { service_accounts: patterns, keys, ..Default::default() };
            let info = AgentInfo { pass_through: Some(reported), ..reporting("a", &[]) };
            let sanitized = info.clone().sanitized();
            prop_assert!(json_size(&sanitized) < MAX_STATUS_BYTES / 2);
            prop_assert_eq!(sanitized == info, is_small);
            prop_assert_eq!(sanitized.pass_through.unwrap().problem.is_none(), is_small);
        }
    }
}
