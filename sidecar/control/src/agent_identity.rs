//! The agent's stored identity, and how an `AgentConfigUpdate` from the hub changes it.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use spokegate_api::{Address, ClusterUid};
use spokegate_pki::{
    issue::{IssuedCertificate, PublicKey},
    mtls::TrustRoots,
};
use spokegate_storage::fleet_ca;
use spokegate_types::names::{ClusterName, EnrolmentId, Role};

use crate::messages::{AgentConfigUpdate, ConfigVersion};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredIdentity {
    pub certificate: IssuedCertificate,
    /// The latest update, without its certificate.
    #[serde(rename = "orders")]
    pub config: AgentConfigUpdate,
    /// The previous address list. It is dialled too, so that a typo on the hub does not disconnect agents for good.
    #[serde(rename = "formerAddresses", default)]
    pub previous_addresses: Vec<Address>,
    /// A join bundle issued before this is obsolete.
    #[serde(rename = "invited", with = "humantime_serde")]
    pub join_issued_at: SystemTime,
    /// The ids of the CAs in `hub.ca` that the hub now manages. The value stays in Git after
    /// a rotation, and must not restore a dropped CA.
    #[serde(rename = "spentCAs", default)]
    pub superseded_cas: Vec<String>,
    /// The cluster in which the hub last accepted this agent. A copy in another one does not serve.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_uid: Option<ClusterUid>,
}

impl StoredIdentity {
    pub fn enrolment(&self) -> Option<(&ClusterName, &EnrolmentId)> {
        match &self.certificate.role {
            Some(Role::Agent(cluster, id)) => Some((cluster, id)),
            _ => None,
        }
    }

    /// Whether connections made under `earlier` must close: the agent has rejoined, or a CA was dropped by force.
    pub fn invalidates_connections(&self, earlier: Option<&Self>) -> bool {
        let is_dropped = |id: String| {
            !self.config.retired_cas.contains(&id) && self.config.trust.iter().all(|ca| fleet_ca::id(ca) != id)
        };
        earlier.is_none_or(|earlier| {
            // A staged rotation always leaves a retired CA, so only force empties the list.
            let retired_are_dropped = self.config.retired_cas.is_empty() && !earlier.config.retired_cas.is_empty();
            earlier.enrolment() != self.enrolment()
                || retired_are_dropped
                || earlier.config.trust.iter().map(fleet_ca::id).any(is_dropped)
        })
    }

    pub fn config_version(identity: Option<&Self>) -> ConfigVersion {
        identity.and_then(|identity| identity.config.version).unwrap_or_default()
    }

    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.config.addresses.iter().chain(&self.previous_addresses)
    }
}

/// The state of the agent that an update is applied to.
pub struct ApplyContext<'a> {
    pub cluster: &'a ClusterName,
    pub cluster_uid: Option<ClusterUid>,
    pub key: PublicKey,
    pub current: Option<&'a StoredIdentity>,
    /// The ids of the CAs in `hub.ca`.
    pub configured_cas: Vec<String>,
    /// Set if the update arrives under a join certificate: its issue time, and the addresses that came with it.
    pub joining: Option<(SystemTime, &'a [Address])>,
}

impl ApplyContext<'_> {
    /// The identity after applying `config`, or an error if it is outdated or would leave the agent unable to work.
    pub fn apply(&self, mut config: AgentConfigUpdate) -> Result<StoredIdentity, &'static str> {
        let next = StoredIdentity::config_version(self.current).next();
        // An update with no version is from a hub that was rolled back to 0.1.0.
        if config.version.replace(next).is_some_and(|version| version != next) {
            return Err("the configuration update is outdated: this agent has stored another since it was made");
        }
        let renewable = self.current.filter(|_| self.joining.is_none());
        let certificate = config.certificate.take().or_else(|| Some(renewable?.certificate.clone()));
        let certificate = certificate.ok_or("the configuration update for a join has no certificate")?;
        if !matches!(&certificate.role, Some(Role::Agent(cluster, _)) if cluster == self.cluster) {
            return Err("the certificate is not for this cluster");
        }
        if certificate.public_key != self.key {
            return Err("the certificate is not for this agent's key");
        }
        let chain = std::slice::from_ref(certificate.der());
        if TrustRoots::new(&config.trust).verify(chain, certificate.not_before).is_err() {
            return Err("the certificate is not signed by a CA in the same configuration update");
        }

        let (join_issued_at, addresses, mut previous_addresses) = match (self.joining, self.current) {
            (Some((join_issued_at, addresses)), _) => (join_issued_at, addresses, Vec::new()),
            (None, Some(current)) => {
                (current.join_issued_at, &current.config.addresses[..], current.previous_addresses.clone())
            }
            (None, None) => return Err("this agent has not joined"),
        };
        if config.addresses.is_empty() {
            config.addresses = addresses.to_vec();
        } else if config.addresses != addresses {
            previous_addresses = addresses.to_vec();
        }
        let is_superseded = |id: &&String| {
            self.joining.is_some()
                || self.current.is_some_and(|current| current.superseded_cas.contains(id))
                || (self.current.iter().flat_map(|current| &current.config.trust).chain(&config.trust))
                    .any(|ca| ca.public_key.id() == **id)
        };
        let superseded_cas = self.configured_cas.iter().filter(is_superseded).cloned().collect();
        Ok(StoredIdentity {
            certificate,
            config,
            previous_addresses,
            join_issued_at,
            superseded_cas,
            cluster_uid: self.cluster_uid.clone(),
        })
    }
}
