//! A Spoke's status, as a pure function of what the leader knows.

use std::time::SystemTime;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use spokegate_api::{
    agent_info::AgentInfo,
    cluster_uid::WrongCluster,
    spoke::{
        CA_CURRENT, CONNECTED, ENROLMENT_ANNOTATION, IDENTIFIERS_ACCEPTED, JOINED, PASS_THROUGH_ACCEPTED, READY,
        SERVICES_ACCEPTED, SpokeStatus, WRONG_CLUSTER,
    },
    timestamp::{rfc3339, timestamp},
};
use spokegate_k8s::status::condition;
use spokegate_storage::{
    fleet_ca::{self, FleetCa},
    join_bundle,
};

use crate::fleet::{index::Member, pass_through::PassThroughProblem};

/// An agent chooses some of this text, and must not fill the hub's storage with it.
const MAX_MESSAGE_CHARS: usize = 2000;
const MAX_VERSION_CHARS: usize = 64;

/// What a control session found.
#[derive(Clone, Debug, PartialEq)]
pub struct Sighting {
    pub version: String,
    pub expiry: SystemTime,
    pub renew_at: SystemTime,
    pub issuer: String,
    pub trusted_cas: Vec<String>,
    pub skew_seconds: i64,
    pub problems: Vec<String>,
    pub unready: Option<String>,
    pub agent: AgentInfo,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Contact {
    /// The leader is new, and the agent may be about to come back.
    Unknown,
    Absent(String),
    WrongCluster(WrongCluster),
    /// There is a tunnel for user traffic, but control fails on it.
    Faulty(String),
    /// Control works, and says that the agent cannot serve.
    Unready(String),
    Present,
}

pub struct Facts<'a> {
    pub member: &'a Member,
    pub ca: &'a FleetCa,
    pub identifiers: &'a str,
    pub identifier_problems: &'a [String],
    pub sighting: Option<&'a Sighting>,
    pub contact: Contact,
    /// Why the last try to let an agent join failed.
    pub join_failure: Option<&'a str>,
    pub now: SystemTime,
}

/// Whether a condition holds, its reason and its message.
type Verdict = (bool, &'static str, String);

impl Facts<'_> {
    pub fn status(&self, previous: &SpokeStatus) -> SpokeStatus {
        let is_enrolled = self.member.enrolment().is_some();
        let mut status = match self.sighting {
            _ if !is_enrolled => SpokeStatus::default(),
            None => previous.clone(),
            Some(seen) => SpokeStatus {
                agent_version: Some(clip(&seen.version, MAX_VERSION_CHARS)),
                certificate_expiry: Some(timestamp(seen.expiry)),
                certificate_issuer: Some(seen.issuer.clone()),
                trusted_cas: seen.trusted_cas.clone(),
                // Whole minutes, or the time that a report travels would cause writes.
                clock_skew_seconds: Some((seen.skew_seconds + seen.skew_seconds.signum() * 5) / 60 * 60)
                    .filter(|it| *it != 0),
                ..SpokeStatus::default()
            },
        };
        status.agent_identifiers = Some(self.identifiers.to_owned());
        status.agent_capabilities =
            self.member.enrolment().iter().flat_map(|it| it.agent.capabilities.clone()).collect();

        let (joined, connected) = (self.joined(&status), self.connected());
        let ready = self.ready(&joined, connected.as_ref());
        let services = self.sighting.map(|seen| accepted(&seen.problems, "Refused"));
        let verdicts = [
            (JOINED, Some(joined)),
            (CONNECTED, connected),
            (READY, ready),
            (IDENTIFIERS_ACCEPTED, Some(accepted(self.identifier_problems, "Conflict"))),
            (SERVICES_ACCEPTED, services),
            (CA_CURRENT, self.ca_current(&status)),
            (PASS_THROUGH_ACCEPTED, is_enrolled.then(|| self.pass_through())),
        ];
        let conditions = verdicts.into_iter().filter_map(|(kind, verdict)| {
            let before = previous.conditions.iter().find(|condition| condition.type_ == kind);
            match verdict {
                Some(verdict) => Some(self.condition(kind, verdict, before)),
                None => before.filter(|_| is_enrolled).cloned(),
            }
        });
        SpokeStatus { conditions: conditions.collect(), ..status }
    }

    fn condition(&self, kind: &str, (holds, reason, message): Verdict, before: Option<&Condition>) -> Condition {
        let verdict = (holds, reason, clip(&message, MAX_MESSAGE_CHARS));
        condition(&self.member.spoke.metadata, kind, verdict, before, timestamp(self.now))
    }

    fn joined(&self, status: &SpokeStatus) -> Verdict {
        let (member, name) = (self.member, &self.member.name);
        let again = match member.key {
            Some(_) => "give the agent today's hub.ca, and it joins again by its key".to_owned(),
            None => format!("run `spokegate join {name}` for a new join bundle"),
        };
        if let Some(enrolment) = member.enrolment() {
            let expiry = status.certificate_expiry.as_ref().map(|expiry| SystemTime::from(expiry.0));
            return match (expiry.filter(|expiry| self.now > *expiry), &status.certificate_issuer) {
                (Some(expiry), _) => (
                    false,
                    "CertificateExpired",
                    format!("the agent's certificate expired at {}; {again}", rfc3339(expiry)),
                ),
                (_, Some(issuer)) if !self.ca.is_known_ca(issuer) => {
                    (false, "MustJoinAgain", format!("the CA of the agent's certificate has been dropped; {again}"))
                }
                (_, None) if enrolment.origin != self.ca.origin => {
                    let secret = fleet_ca::NAME;
                    (
                        false,
                        "MustJoinAgain",
                        format!("it joined under another CA; restore the Secret {secret}, or {again}"),
                    )
                }
                _ => (true, "Enrolled", "the agent's key is enrolled".into()),
            };
        }
        if let Some(restored) = member.unadopted_enrolment() {
            let adopt = format!("kubectl annotate --overwrite spoke {name} {ENROLMENT_ANNOTATION}={}", restored.id);
            let message = format!(
                "an enrolment of this name was restored, but not with this Spoke; if its agent belongs here, \
                 run `{adopt}`; otherwise {again}"
            );
            return (false, "EnrolmentNotAdopted", message);
        }
        let failure = self.join_failure.map(|why| format!("; the last try failed: {why}")).unwrap_or_default();
        let secret = join_bundle::secret_name(name);
        match (member.pending_join(), &member.problem) {
            (Some(pending_join), _) if pending_join.has_expired(self.now) => {
                let end = rfc3339(pending_join.certificate.not_after);
                (false, "BundleExpired", format!("the join bundle expired at {end}; {again}"))
            }
            (_, Some(problem)) => (false, "Invalid", problem.clone()),
            (Some(_), _) => {
                (false, "AwaitingAgent", format!("no agent has used the join bundle in the Secret {secret}{failure}"))
            }
            (None, _) if member.key.is_some() => {
                (false, "AwaitingAgent", format!("no agent has shown the key of spec.agentPublicKey{failure}"))
            }
            (None, _) => (false, "AwaitingBundle", format!("the Secret {secret} is not written yet{failure}")),
        }
    }

    fn connected(&self) -> Option<Verdict> {
        Some(match &self.contact {
            _ if self.member.spoke.spec.suspended => (false, "Suspended", "spec.suspended is set".into()),
            _ if self.member.enrolment().is_none() => (false, "NotJoined", "the cluster has not joined".into()),
            Contact::Unknown => return None,
            Contact::Absent(why) => (false, "Offline", why.clone()),
            Contact::WrongCluster(why) => (false, WRONG_CLUSTER, why.to_string()),
            Contact::Faulty(_) | Contact::Unready(_) | Contact::Present => {
                (true, "Online", "the hub reaches the agent".into())
            }
        })
    }

    fn ready(&self, joined: &Verdict, connected: Option<&Verdict>) -> Option<Verdict> {
        Some(match (&self.member.problem, &self.contact) {
            _ if self.member.spoke.spec.suspended => connected?.clone(),
            (Some(problem), _) => (false, "Invalid", problem.clone()),
            _ if !joined.0 => joined.clone(),
            (_, Contact::WrongCluster(_)) => connected?.clone(),
            _ if let Some(why) = self.member.too_old() => (false, "AgentTooOld", why.to_string()),
            (_, Contact::Faulty(why)) => (false, "ControlFailed", why.clone()),
            (_, Contact::Unready(why)) => (false, "AgentUnready", format!("the agent cannot serve: {why}")),
            (_, Contact::Present) => (true, "Ready", "requests reach the cluster".into()),
            _ => connected?.clone(),
        })
    }

    fn pass_through(&self) -> Verdict {
        match self.member.pass_through.as_ref().map(|effective| &effective.problem) {
            None => (true, "Off", "the agent's passThrough values, or spec.passThrough, allow no token".into()),
            Some(None) => (true, "Accepted", String::new()),
            Some(Some(why @ PassThroughProblem::KeyConflict { .. })) => (false, "KeyConflict", why.to_string()),
            Some(Some(why @ PassThroughProblem::Incomplete(_))) => (false, "Incomplete", why.to_string()),
        }
    }

    fn ca_current(&self, status: &SpokeStatus) -> Option<Verdict> {
        let issuer = status.certificate_issuer.as_ref()?;
        Some(match self.ca.incoming().map(fleet_ca::id) {
            _ if !self.ca.is_known_ca(issuer) => (false, "MustJoinAgain", format!("the CA {issuer} has been dropped")),
            Some(incoming) if !status.trusted_cas.contains(&incoming) => {
                (false, "AwaitingTrust", format!("the agent does not trust the CA {incoming} yet"))
            }
            _ if *issuer != self.ca.signer_id() => {
                (false, "AwaitingRenewal", format!("the agent's certificate is still from the CA {issuer}"))
            }
            _ => (true, "Current", "the agent has done all that the fleet CA asks of it".into()),
        })
    }
}

fn accepted(problems: &[String], reason: &'static str) -> Verdict {
    if problems.is_empty() { (true, "Accepted", String::new()) } else { (false, reason, problems.join("; ")) }
}

/// Control characters go too, since kubectl prints this on a terminal.
fn clip(text: &str, chars: usize) -> String {
    text.chars().take(chars).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// The conditions whose change deserves an Event. A Spoke's first steps and a rotation's are routine.
pub fn news<'a>(before: &'a SpokeStatus, after: &'a SpokeStatus) -> impl Iterator<Item = &'a Condition> {
    after.conditions.iter().filter(|now| {
        let was = before.conditions.iter().find(|was| was.type_ == now.type_);
        let is_true = now.status == "True";
        match (now.type_.as_str(), was) {
            (_, Some(was)) if was.reason == now.reason => false,
            (JOINED, _) => !now.reason.starts_with("Awaiting"),
            (CONNECTED, was) => was.is_some_and(|was| was.reason != "NotJoined"),
            // An agent that has just joined is unready for a moment, and `Joined` tells of a Spoke that began invalid.
            (READY, Some(was)) if was.status == "True" && ["AgentUnready", "Invalid"].contains(&&*now.reason) => true,
            (READY, _) => ["ControlFailed", "AgentTooOld"].contains(&&*now.reason),
            (IDENTIFIERS_ACCEPTED | SERVICES_ACCEPTED | PASS_THROUGH_ACCEPTED, _) => !is_true,
            _ => false,
        }
    })
}
