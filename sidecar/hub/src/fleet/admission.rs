//! Who an agent is, by the certificate that it shows on a tunnel or on control.

use std::time::SystemTime;

use rustls::pki_types::CertificateDer;
use spokegate_pki::{
    issue::IssuedCertificate,
    mtls::{TrustRoots, VerifyError},
};
use spokegate_storage::fleet_ca::FleetCa;
use spokegate_tunnel::{AgentIdentity, TunnelScope};
use spokegate_types::names::Role;

use super::index::Roster;

pub struct Admission {
    trusted: TrustRoots,
    /// The retired CAs too.
    known: TrustRoots,
}

impl Admission {
    pub fn new(ca: &FleetCa) -> Self {
        Self { trusted: TrustRoots::new(&ca.trust()), known: TrustRoots::new(&ca.known_cas()) }
    }

    /// The refusal is for the agent's log. It tells of the fleet only to one whose certificate is good.
    pub fn identify(
        &self,
        roster: &Roster,
        chain: &[CertificateDer<'_>],
        now: SystemTime,
    ) -> Result<AgentIdentity, String> {
        // We issue no intermediates to agents, and a link would lead a retired leaf to a trusted CA.
        let chain = chain.get(..1).unwrap_or_default();
        let leaf = chain.first().and_then(|leaf| IssuedCertificate::from_der(leaf).ok());
        match leaf.as_ref().and_then(|leaf| Some((leaf.role.clone()?, &leaf.public_key))) {
            Some((Role::Agent(cluster, enrolment), key)) => {
                let again = format!("run `spokegate join {cluster}` for a new join bundle");
                let scope = match self.trusted.verify(chain, now) {
                    Ok(_) => TunnelScope::Full,
                    Err(VerifyError::UnknownIssuer) if self.known.verify(chain, now).is_ok() => TunnelScope::Renewal,
                    Err(why @ VerifyError::NotYetValid(_)) => return Err(format!("the agent's certificate {why}")),
                    Err(why) => return Err(format!("the agent's certificate {why}; {again}")),
                };
                let member =
                    roster.members.get(&cluster).ok_or_else(|| format!("there is no Spoke {cluster}; {again}"))?;
                if member.enrolment().is_none() && member.own_enrolment().is_some_and(|held| held.id == enrolment) {
                    return Err(format!("the certificate is void, since the Spoke {cluster} has named another key"));
                }
                if !member.enrolment().is_some_and(|held| held.id == enrolment && held.key == *key) {
                    return Err(format!(
                        "the Spoke {cluster} was made anew or joined again since this agent joined; {again}"
                    ));
                }
                Ok(AgentIdentity { cluster, enrolment, scope })
            }
            Some((Role::Join(cluster, enrolment), key)) => {
                let member = roster.members.get(&cluster);
                if enrolment.as_str() == key.id() {
                    if member.and_then(|member| member.key.as_ref()) != Some(key) {
                        return Err(format!("no Spoke {cluster} names this agent's key in spec.agentPublicKey"));
                    }
                } else {
                    self.known.verify(chain, now).map_err(|why| format!("the join bundle {why}"))?;
                    let member =
                        member.ok_or_else(|| format!("the join bundle is wrong: there is no Spoke {cluster}"))?;
                    if !member.pending_join().is_some_and(|pending_join| pending_join.certificate.der() == &chain[0]) {
                        let used = member.enrolment().is_some_and(|held| held.id == enrolment);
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
