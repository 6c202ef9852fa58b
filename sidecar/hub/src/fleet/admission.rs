//! Authenticates an agent by the certificate that it presents on a tunnel or on the control channel.

use std::{sync::Arc, time::SystemTime};

use rustls::pki_types::CertificateDer;
use spokegate_pki::{
    issue::{IssuedCertificate, PublicKey},
    mtls::{TrustRoots, VerifyError},
};
use spokegate_storage::fleet_ca::{self, FleetCa};
use spokegate_tunnel::{AgentIdentity, TunnelScope};
use spokegate_types::names::{ClusterName, Role};

use super::index::FleetIndex;
use crate::agent_issuer::{self, AgentIssuer, Expected, KeyCache, TokenError};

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
    #[error(
        "the Spoke {0} was made anew or joined again since this agent joined; with hub.ca, it joins again by a token"
    )]
    StaleEnrolmentByIssuer(ClusterName),
    #[error(
        "no Spoke {0} names this agent's key in spec.agentPublicKey, or has in spec.agentIssuer a key that signed its \
         token; if the hub cannot fetch those keys, an Event of the Spoke says why"
    )]
    UnknownKey(ClusterName),
    #[error("the agent's token {0}")]
    InvalidToken(TokenError),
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
    known_ids: Vec<String>,
    issuer_keys: Arc<KeyCache>,
}

impl Admission {
    pub fn new(ca: &FleetCa, issuer_keys: Arc<KeyCache>) -> Self {
        let known = ca.known_cas();
        let known_ids = known.iter().map(fleet_ca::id).collect();
        Self { trusted: TrustRoots::new(&ca.trust()), known: TrustRoots::new(&known), known_ids, issuer_keys }
    }

    /// Checks the join token of an agent that has proved that it holds `key`. Without a valid signature, the error is
    /// the one for a Spoke that does not exist.
    pub fn verify_token(
        &self,
        cluster: &ClusterName,
        issuer: &AgentIssuer,
        key: &PublicKey,
        token: Option<&str>,
        now: SystemTime,
    ) -> Result<(), AdmissionError> {
        let token = token.filter(|token| self.issuer_keys.has_signed(cluster, &issuer.keys, token));
        let token = token.ok_or_else(|| AdmissionError::UnknownKey(cluster.clone()))?;
        let expected = Expected { issuer, hubs: &self.known_ids, cluster: cluster.as_str(), key: &key.id() };
        agent_issuer::verify(token, &expected, now).map_err(AdmissionError::InvalidToken)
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
                        None if entry.issuer.is_some() => AdmissionError::StaleEnrolmentByIssuer(cluster),
                        None => AdmissionError::StaleEnrolment(cluster),
                    });
                }
                Ok(AgentIdentity { cluster, enrolment, scope })
            }
            Some((Role::Join(cluster, enrolment), key)) => {
                let entry = index.entries.get(&cluster);
                if enrolment.as_str() == key.id() {
                    if let Some(issuer) = entry.and_then(|entry| entry.issuer.as_ref()) {
                        let token = leaf.as_ref().and_then(IssuedCertificate::description);
                        self.verify_token(&cluster, issuer, key, token.as_deref(), now)?;
                        return Ok(AgentIdentity {
                            cluster,
                            enrolment: issuer.join_id.clone(),
                            scope: TunnelScope::Join,
                        });
                    }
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
