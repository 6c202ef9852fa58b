//! Authenticates an agent by the certificate that it presents on a tunnel or on the control channel.

use std::time::SystemTime;

use rustls::pki_types::CertificateDer;
use spokegate_pki::{
    issue::IssuedCertificate,
    mtls::{TrustRoots, VerifyError},
};
use spokegate_storage::fleet_ca::FleetCa;
use spokegate_tunnel::{AgentIdentity, TunnelScope};
use spokegate_types::names::{ClusterName, Role};

use super::index::FleetIndex;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum AdmissionError {
    #[error("the certificate is neither an agent's nor a join bundle's")]
    WrongRole,
    #[error("the agent's certificate {0}")]
    NotYetValid(VerifyError),
    #[error("the agent's certificate {1}; {advice}", advice = rejoin_advice(.0))]
    InvalidCertificate(ClusterName, VerifyError),
    #[error("there is no Spoke {0}; {advice}", advice = rejoin_advice(.0))]
    SpokeNotFound(ClusterName),
    #[error("the certificate is void, since the Spoke {0} has named another key")]
    VoidEnrolment(ClusterName),
    #[error("the Spoke {0} was made anew or joined again since this agent joined; {advice}", advice = rejoin_advice(.0))]
    StaleEnrolment(ClusterName),
    #[error(
        "the Spoke {0} was made anew or joined again since this agent joined, and takes no join bundle; put this \
         agent's key in its spec.agentPublicKey, and give the agent chart hub.addresses and hub.ca"
    )]
    StaleEnrolmentByKey(ClusterName),
    #[error("no Spoke {0} names this agent's key in spec.agentPublicKey")]
    UnknownKey(ClusterName),
    #[error("the join bundle {0}")]
    InvalidBundle(VerifyError),
    #[error("the join bundle is wrong: there is no Spoke {0}")]
    BundleSpokeNotFound(ClusterName),
    #[error("the join bundle has been used; run `spokegate join {0} --again` for a new one")]
    BundleUsed(ClusterName),
    #[error("the join bundle has been used or replaced; run `spokegate join {0} --again` for a new one")]
    BundleNotPending(ClusterName),
}

/// Without the flag, `join` refuses a Spoke that has an agent.
fn rejoin_advice(cluster: &ClusterName) -> String {
    format!("run `spokegate join {cluster} --again` for a new join bundle")
}

pub struct Admission {
    trusted: TrustRoots,
    /// `trusted` plus the retired CAs.
    known: TrustRoots,
}

impl Admission {
    pub fn new(ca: &FleetCa) -> Self {
        Self { trusted: TrustRoots::new(&ca.trust()), known: TrustRoots::new(&ca.known_cas()) }
    }

    /// The error is sent to the agent. It reveals fleet state only to a client whose certificate is valid.
    pub fn identify(
        &self,
        index: &FleetIndex,
        chain: &[CertificateDer<'_>],
        now: SystemTime,
    ) -> Result<AgentIdentity, AdmissionError> {
        // Only the leaf: agents have no intermediates, and a cross-certificate would chain a retired CA's leaf to a
        // trusted CA.
        let chain = chain.get(..1).unwrap_or_default();
        let leaf = chain.first().and_then(|leaf| IssuedCertificate::from_der(leaf).ok());
        match leaf.as_ref().and_then(|leaf| Some((leaf.role.clone()?, &leaf.public_key))) {
            Some((Role::Agent(cluster, enrolment), key)) => {
                let scope = match self.trusted.verify(chain, now) {
                    Ok(_) => TunnelScope::Full,
                    Err(VerifyError::UnknownIssuer) if self.known.verify(chain, now).is_ok() => TunnelScope::Renewal,
                    Err(error @ VerifyError::NotYetValid(_)) => return Err(AdmissionError::NotYetValid(error)),
                    Err(error) => return Err(AdmissionError::InvalidCertificate(cluster, error)),
                };
                let entry =
                    index.entries.get(&cluster).ok_or_else(|| AdmissionError::SpokeNotFound(cluster.clone()))?;
                if entry.enrolment().is_none() && entry.own_enrolment().is_some_and(|stored| stored.id == enrolment) {
                    return Err(AdmissionError::VoidEnrolment(cluster));
                }
                if !entry.enrolment().is_some_and(|stored| stored.id == enrolment && stored.key == *key) {
                    return Err(match entry.key {
                        Some(_) => AdmissionError::StaleEnrolmentByKey(cluster),
                        None => AdmissionError::StaleEnrolment(cluster),
                    });
                }
                Ok(AgentIdentity { cluster, enrolment, scope })
            }
            Some((Role::Join(cluster, enrolment), key)) => {
                let entry = index.entries.get(&cluster);
                if enrolment.as_str() == key.id() {
                    if entry.and_then(|entry| entry.key.as_ref()) != Some(key) {
                        return Err(AdmissionError::UnknownKey(cluster));
                    }
                } else {
                    self.known.verify(chain, now).map_err(AdmissionError::InvalidBundle)?;
                    let entry = entry.ok_or_else(|| AdmissionError::BundleSpokeNotFound(cluster.clone()))?;
                    if !entry.pending_join().is_some_and(|pending_join| pending_join.certificate.der() == &chain[0]) {
                        let used = entry.enrolment().is_some_and(|stored| stored.id == enrolment);
                        return Err(if used {
                            AdmissionError::BundleUsed(cluster)
                        } else {
                            AdmissionError::BundleNotPending(cluster)
                        });
                    }
                }
                Ok(AgentIdentity { cluster, enrolment, scope: TunnelScope::Join })
            }
            _ => Err(AdmissionError::WrongRole),
        }
    }
}
