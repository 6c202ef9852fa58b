//! How each cluster is reached, and which tunnel may carry what.

use std::{collections::BTreeMap, sync::Arc};

use rustls::ClientConfig;
use serde::{Deserialize, Serialize};
use spokegate_api::{
    address::Address,
    cluster_uid::{ClusterUid, WrongCluster},
};
use spokegate_types::names::{ClusterName, EnrolmentId};

use crate::hello::Hello;

/// What a dial reaches in a managed cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// The agent's Envoy.
    Data,
    /// The sidecar of an agent that has joined.
    Control,
    /// The sidecar of an agent that shows a join certificate.
    Join,
    /// A TCP address, if the agent allows it.
    Raw(Address),
}

impl Target {
    pub(crate) fn is_control(&self) -> bool {
        matches!(self, Self::Control | Self::Join)
    }
}

/// What a tunnel's certificate is good for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grant {
    Join,
    /// Control only, so that an agent which missed a CA rotation can get a new certificate.
    Renewal,
    Full,
}

impl Grant {
    pub(crate) fn carries(self, target: &Target) -> bool {
        match target {
            Target::Data | Target::Raw(_) => self == Self::Full,
            Target::Control => self != Self::Join,
            Target::Join => self == Self::Join,
        }
    }
}

/// Who is at the far end of a tunnel, by its certificate alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AgentIdentity {
    pub cluster: ClusterName,
    pub enrolment: EnrolmentId,
    pub grant: Grant,
}

pub type Routes = BTreeMap<ClusterName, Route>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Route {
    /// The id that an agent's certificate must bear.
    pub enrolment: Option<EnrolmentId>,
    /// The id that a join certificate must bear, until it is spent.
    pub join: Option<EnrolmentId>,
    /// The cluster that the enrolment is pinned to.
    pub cluster_uid: Option<ClusterUid>,
    pub suspended: bool,
    pub transport: Transport,
}

impl Route {
    /// The id under which a certificate of this kind counts now.
    pub(crate) fn id_in_force(&self, joining: bool) -> Option<&EnrolmentId> {
        (if joining { &self.join } else { &self.enrolment }).as_ref().filter(|_| !self.suspended)
    }

    pub(crate) fn admits(&self, enrolment: &EnrolmentId, grant: Grant) -> bool {
        self.id_in_force(grant == Grant::Join) == Some(enrolment)
    }

    /// A join may replace the pin, so the control channel judges that one.
    pub(crate) fn check_cluster(&self, name: &ClusterName, grant: Grant, hello: &Hello) -> Result<(), WrongCluster> {
        let pinned = self.cluster_uid.as_ref().filter(|_| grant != Grant::Join);
        WrongCluster::check(name, pinned, hello.cluster_uid.as_ref())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Transport {
    #[default]
    Builtin,
    /// The agent's Envoy is reachable at this address.
    Direct(Address),
    Konnectivity(KonnectivityProxy),
    /// The chosen transport is misconfigured. No other is used in its place.
    Unusable,
}

/// An apiserver-network-proxy server that has a tunnel to the cluster.
#[derive(Clone, Debug)]
pub struct KonnectivityProxy {
    pub address: Address,
    pub mode: KonnectivityMode,
    /// The name in its certificate, if that is not the host of `address`.
    pub server_name: Option<String>,
    pub tls: Arc<ClientConfig>,
}

impl PartialEq for KonnectivityProxy {
    fn eq(&self, other: &Self) -> bool {
        (&self.address, self.mode, &self.server_name) == (&other.address, other.mode, &other.server_name)
            && Arc::ptr_eq(&self.tls, &other.tls)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KonnectivityMode {
    Grpc,
    HttpConnect,
}

/// Why the hub turns a genuine certificate away. The agent shows the text in its readiness.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("there is no Spoke named {0}; run `spokegate join {0}` for a new join bundle")]
    Unknown(ClusterName),
    #[error("the Spoke {0} is suspended; clear its spec.suspended to let the cluster back in")]
    Suspended(ClusterName),
    #[error("the join bundle was already used, or a newer one replaced it; run `spokegate join {0}` for a new one")]
    SpentJoin(ClusterName),
    #[error("the certificate is from an earlier enrolment of {0}; run `spokegate join {0}` for a new join bundle")]
    OldEnrolment(ClusterName),
    #[error("{0} has too many tunnels to this hub replica; run fewer agent replicas")]
    Crowded(ClusterName),
    #[error(transparent)]
    WrongCluster(#[from] WrongCluster),
}

pub(crate) fn admit(route: Option<&Route>, agent: &AgentIdentity) -> Result<(), Refusal> {
    let refusal = match route {
        Some(route) if route.admits(&agent.enrolment, agent.grant) => return Ok(()),
        None => Refusal::Unknown,
        Some(route) if route.suspended => Refusal::Suspended,
        Some(_) if agent.grant == Grant::Join => Refusal::SpentJoin,
        Some(_) => Refusal::OldEnrolment,
    };
    Err(refusal(agent.cluster.clone()))
}

#[cfg(test)]
mod tests {
    use proptest::{option, prelude::*, sample::select};

    use super::*;

    fn id() -> impl Strategy<Value = EnrolmentId> {
        (0u8..2).prop_map(|n| [n; 16].into())
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn only_the_current_agent_of_an_active_spoke_carries_traffic(
            enrolment in option::of(id()),
            join in option::of(id()),
            suspended: bool,
            shown in id(),
            grant in select(vec![Grant::Join, Grant::Renewal, Grant::Full]),
        ) {
            let expected = !suspended && grant == Grant::Full && enrolment.as_ref() == Some(&shown);
            let route = Route { enrolment, join, suspended, ..Route::default() };
            let agent = AgentIdentity { cluster: "edge".parse().unwrap(), enrolment: shown, grant };
            for target in [Target::Data, Target::Raw("edge:443".parse().unwrap())] {
                prop_assert_eq!(admit(Some(&route), &agent).is_ok() && grant.carries(&target), expected);
            }
            prop_assert_eq!(admit(None, &agent), Err(Refusal::Unknown(agent.cluster.clone())));
        }
    }
}
