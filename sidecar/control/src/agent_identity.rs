//! What an agent keeps from its hub, and how orders change it.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use spokegate_api::{address::Address, cluster_uid::ClusterUid};
use spokegate_pki::{
    issue::{Certificate, PublicKey},
    mtls::Roots,
};
use spokegate_storage::fleet_ca;
use spokegate_types::names::{ClusterName, EnrolmentId, Role};

use crate::messages::Orders;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub certificate: Certificate,
    /// The latest, without their certificate.
    pub orders: Orders,
    /// The list before the latest. It is dialled too, so that a typo on the hub strands nobody.
    #[serde(default)]
    pub former_addresses: Vec<Address>,
    /// A join bundle made before this is spent.
    #[serde(with = "humantime_serde")]
    pub invited: SystemTime,
    /// The ids of the CAs in `hub.ca` that the hub has taken charge of. The value stays in Git after
    /// a rotation, and must not bring a dropped CA back.
    #[serde(rename = "spentCAs", default)]
    pub spent_cas: Vec<String>,
    /// The cluster in which the hub last accepted this agent. A copy in another one does not serve.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_uid: Option<ClusterUid>,
}

impl Identity {
    pub fn enrolment(&self) -> Option<(&ClusterName, &EnrolmentId)> {
        match &self.certificate.role {
            Some(Role::Agent(cluster, id)) => Some((cluster, id)),
            _ => None,
        }
    }

    /// Whether connections from the time of `earlier` must end: the agent has joined anew, or a CA was dropped by force.
    pub fn revokes(&self, earlier: Option<&Self>) -> bool {
        let is_dropped = |id: String| {
            !self.orders.retired_cas.contains(&id) && self.orders.trust.iter().all(|ca| fleet_ca::id(ca) != id)
        };
        earlier.is_none_or(|earlier| {
            // A staged rotation always leaves a retired CA, so only force empties the list.
            let retired_are_dropped = self.orders.retired_cas.is_empty() && !earlier.orders.retired_cas.is_empty();
            earlier.enrolment() != self.enrolment()
                || retired_are_dropped
                || earlier.orders.trust.iter().map(fleet_ca::id).any(is_dropped)
        })
    }

    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.orders.addresses.iter().chain(&self.former_addresses)
    }
}

/// The agent that orders are for.
pub struct Recipient<'a> {
    pub cluster: &'a ClusterName,
    pub cluster_uid: Option<ClusterUid>,
    pub key: PublicKey,
    pub held: Option<&'a Identity>,
    /// The ids of the CAs in `hub.ca`.
    pub configured_cas: Vec<String>,
    /// If the orders come to a join certificate: when it was made, and the addresses that came with it.
    pub joining: Option<(SystemTime, &'a [Address])>,
}

impl Recipient<'_> {
    /// The identity after `orders`, unless they would leave the agent unable to work.
    pub fn obey(&self, mut orders: Orders) -> Result<Identity, &'static str> {
        let renewable = self.held.filter(|_| self.joining.is_none());
        let certificate = orders.certificate.take().or_else(|| Some(renewable?.certificate.clone()));
        let certificate = certificate.ok_or("the orders of a join bring no certificate")?;
        if !matches!(&certificate.role, Some(Role::Agent(cluster, _)) if cluster == self.cluster) {
            return Err("the certificate is not for this cluster");
        }
        if certificate.public_key != self.key {
            return Err("the certificate is not for this agent's key");
        }
        if Roots::new(&orders.trust).verify(std::slice::from_ref(certificate.der()), certificate.not_before).is_err() {
            return Err("the certificate is not signed by a CA of the same orders");
        }

        let (invited, addresses, mut former_addresses) = match (self.joining, self.held) {
            (Some((invited, addresses)), _) => (invited, addresses, Vec::new()),
            (None, Some(held)) => (held.invited, &held.orders.addresses[..], held.former_addresses.clone()),
            (None, None) => return Err("this agent has not joined"),
        };
        if orders.addresses.is_empty() {
            orders.addresses = addresses.to_vec();
        } else if orders.addresses != addresses {
            former_addresses = addresses.to_vec();
        }
        let is_spent = |id: &&String| {
            self.joining.is_some()
                || self.held.is_some_and(|held| held.spent_cas.contains(id))
                || (self.held.iter().flat_map(|held| &held.orders.trust).chain(&orders.trust))
                    .any(|ca| ca.public_key.id() == **id)
        };
        let spent_cas = self.configured_cas.iter().filter(is_spent).cloned().collect();
        Ok(Identity {
            certificate,
            orders,
            former_addresses,
            invited,
            spent_cas,
            cluster_uid: self.cluster_uid.clone(),
        })
    }
}
