//! Authenticates an agent by the certificate that it presents on a tunnel or on the control channel.

use std::time::SystemTime;

use rustls::pki_types::CertificateDer;
use spokegate_pki::{
    issue::IssuedCertificate,
    mtls::{TrustRoots, VerifyError},
};
use spokegate_storage::fleet_ca::FleetCa;
use spokegate_tunnel::{AgentIdentity, TunnelScope};
use spokegate_types::names::Role;

use super::index::FleetIndex;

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
    ) -> Result<AgentIdentity, String> {
        // Only the leaf: agents have no intermediates, and a cross-certificate would chain a retired CA's leaf to a
        // trusted CA.
        let chain = chain.get(..1).unwrap_or_default();
        let leaf = chain.first().and_then(|leaf| IssuedCertificate::from_der(leaf).ok());
        match leaf.as_ref().and_then(|leaf| Some((leaf.role.clone()?, &leaf.public_key))) {
            Some((Role::Agent(cluster, enrolment), key)) => {
                let again = format!("run `spokegate join {cluster}` for a new join bundle");
                let scope = match self.trusted.verify(chain, now) {
                    Ok(_) => TunnelScope::Full,
                    Err(VerifyError::UnknownIssuer) if self.known.verify(chain, now).is_ok() => TunnelScope::Renewal,
                    Err(error @ VerifyError::NotYetValid(_)) => return Err(format!("the agent's certificate {error}")),
                    Err(error) => return Err(format!("the agent's certificate {error}; {again}")),
                };
                let entry =
                    index.entries.get(&cluster).ok_or_else(|| format!("there is no Spoke {cluster}; {again}"))?;
                if entry.enrolment().is_none() && entry.own_enrolment().is_some_and(|stored| stored.id == enrolment) {
                    return Err(format!("the certificate is void, since the Spoke {cluster} has named another key"));
                }
                if !entry.enrolment().is_some_and(|stored| stored.id == enrolment && stored.key == *key) {
                    return Err(format!(
                        "the Spoke {cluster} was made anew or joined again since this agent joined; {again}"
                    ));
                }
                Ok(AgentIdentity { cluster, enrolment, scope })
            }
            Some((Role::Join(cluster, enrolment), key)) => {
                let entry = index.entries.get(&cluster);
                if enrolment.as_str() == key.id() {
                    if entry.and_then(|entry| entry.key.as_ref()) != Some(key) {
                        return Err(format!("no Spoke {cluster} names this agent's key in spec.agentPublicKey"));
                    }
                } else {
                    self.known.verify(chain, now).map_err(|error| format!("the join bundle {error}"))?;
                    let entry =
                        entry.ok_or_else(|| format!("the join bundle is wrong: there is no Spoke {cluster}"))?;
                    if !entry.pending_join().is_some_and(|pending_join| pending_join.certificate.der() == &chain[0]) {
                        let used = entry.enrolment().is_some_and(|stored| stored.id == enrolment);
                        let fate = if used { "has been used" } else { "has been used or replaced" };
                        return Err(format!(
                            "the join bundle {fate}; run `spokegate join {cluster} --again` for a new one"
                        ));
                    }
                }
                Ok(AgentIdentity { cluster, enrolment, scope: TunnelScope::Join })
            }
            _ => Err("the certificate is neither an agent's nor a join bundle's".into()),
        }
    }
}
