//! How each cluster is reached, and which tunnel may carry what.

use std::sync::Arc;

use rustls::ClientConfig;
use serde::{Deserialize, Serialize};
use spokegate_api::{Address, ClusterUid, WrongCluster};
use spokegate_supervisor::DeltaMap;
use spokegate_types::names::{ClusterName, EnrolmentId};

use crate::hello::Hello;

/// What a dial reaches in a managed cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DialTarget {
    /// The agent's Envoy.
    Data,
    /// The sidecar of an agent that has joined.
    Control,
    /// The sidecar of an agent that presents a join certificate.
    Join,
    /// A TCP address, if the agent allows it.
    Raw(Address),
}

impl DialTarget {
    pub(crate) fn is_control(&self) -> bool {
        matches!(self, Self::Control | Self::Join)
    }
}

/// The dial targets that a tunnel's certificate authorizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TunnelScope {
    Join,
    /// Control channel only, so that an agent which missed a CA rotation can get a new certificate.
    Renewal,
    Full,
}

impl TunnelScope {
    pub(crate) fn allows(self, target: &DialTarget) -> bool {
        match target {
            DialTarget::Data | DialTarget::Raw(_) => self == Self::Full,
            DialTarget::Control => self != Self::Join,
            DialTarget::Join => self == Self::Join,
        }
    }
}

/// The identity in an agent's certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AgentIdentity {
    pub cluster: ClusterName,
    pub enrolment: EnrolmentId,
    pub scope: TunnelScope,
}

pub type Routes = DeltaMap<ClusterName, Route>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Route {
    /// The id that an agent's certificate must have.
    pub enrolment: Option<EnrolmentId>,
    /// The id that a join certificate must have, until it is used.
    pub join: Option<EnrolmentId>,
    /// The cluster that the enrolment is pinned to.
    pub cluster_uid: Option<ClusterUid>,
    pub suspended: bool,
    pub transport: Transport,
}

impl Route {
    /// The id that a join or agent certificate must currently have. `None` while suspended.
    pub(crate) fn active_id(&self, joining: bool) -> Option<&EnrolmentId> {
        (if joining { &self.join } else { &self.enrolment }).as_ref().filter(|_| !self.suspended)
    }

    pub(crate) fn admits(&self, enrolment: &EnrolmentId, scope: TunnelScope) -> bool {
        self.active_id(scope == TunnelScope::Join) == Some(enrolment)
    }

    /// A join may replace the pinned UID, so it is checked on the control channel instead.
    pub(crate) fn check_cluster(
        &self,
        name: &ClusterName,
        scope: TunnelScope,
        hello: &Hello,
    ) -> Result<(), WrongCluster> {
        let pinned = self.cluster_uid.as_ref().filter(|_| scope != TunnelScope::Join);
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

/// Why the hub refuses a valid certificate. The agent reports the message in its readiness.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum AdmissionError {
    #[error("there is no Spoke named {0}; run `spokegate join {0}` for a new join bundle")]
    Unknown(ClusterName),
    #[error("the Spoke {0} is suspended; clear its spec.suspended to let the cluster back in")]
    Suspended(ClusterName),
    #[error(
        "the join bundle was already used, or a newer one replaced it; run `spokegate join {0} --again` for a new one"
    )]
    UsedJoin(ClusterName),
    #[error(
        "the certificate is from an earlier enrolment of {0}; run `spokegate join {0} --again` for a new join bundle"
    )]
    OldEnrolment(ClusterName),
    #[error("{0} has too many tunnels to this hub replica; run fewer agent replicas")]
    TooManyTunnels(ClusterName),
    #[error(transparent)]
    WrongCluster(#[from] WrongCluster),
}

pub(crate) fn admit(route: Option<&Route>, agent: &AgentIdentity) -> Result<(), AdmissionError> {
    let error = match route {
        Some(route) if route.admits(&agent.enrolment, agent.scope) => return Ok(()),
        None => AdmissionError::Unknown,
        Some(route) if route.suspended => AdmissionError::Suspended,
        Some(_) if agent.scope == TunnelScope::Join => AdmissionError::UsedJoin,
        Some(_) => AdmissionError::OldEnrolment,
    };
    Err(error(agent.cluster.clone()))
}

#[cfg(test)]
mod tests {
    use proptest::{option, prelude::*, sample::select};

    use super::*;

    fn id() -> impl Strategy<Value = EnrolmentId> {
        (0u8..2).prop_map(|n| [n; 16].into())
    }

    proptest! {
        #![proptest_config(crate::proptest_config())]

        #[test]
        fn user_traffic_needs_the_current_enrolment_of_an_unsuspended_spoke(
            enrolment in option::of(id()),
            join in option::of(id()),
            suspended: bool,
            presented in id(),
            scope in select(vec![TunnelScope::Join, TunnelScope::Renewal, TunnelScope::Full]),
        ) {
            let expected = !suspended && scope == TunnelScope::Full && enrolment.as_ref() == Some(&presented);
            let route = Route { enrolment, join, suspended, ..Route::default() };
            let agent = AgentIdentity { cluster: "edge".parse().unwrap(), enrolment: presented, scope };
            for target in [DialTarget::Data, DialTarget::Raw("edge:443".parse().unwrap())] {
                prop_assert_eq!(admit(Some(&route), &agent).is_ok() && scope.allows(&target), expected);
            }
            prop_assert_eq!(admit(None, &agent), Err(AdmissionError::Unknown(agent.cluster.clone())));
        }
    }
}
