//! Computes a Spoke's status, as a pure function of what its reconciler has observed.

use std::time::SystemTime;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use spokegate_api::{
    AgentInfo, WrongCluster,
    spoke::{
        CA_CURRENT, CONNECTED, EARLIER_AGENT, ENROLMENT_ANNOTATION, IDENTIFIERS_ACCEPTED, JOINED,
        PASS_THROUGH_ACCEPTED, READY, SERVICES_ACCEPTED, SUSPENDED_BY_ANNOTATION, SpokeStatus, WRONG_CLUSTER,
    },
    timestamp::{rfc3339, timestamp},
};
use spokegate_control::messages::UnreadyReason;
use spokegate_k8s::status::condition;
use spokegate_storage::{
    fleet_ca::{self, FleetCa},
    join_bundle,
    role_report::RoleReport,
};
use spokegate_types::terminal_controls;

use crate::fleet::{entry::SpokeEntry, pass_through::PassThroughProblem};

/// An agent controls some of this text, and must not fill the hub's etcd with it.
const MAX_MESSAGE_CHARS: usize = 2000;
const MAX_VERSION_CHARS: usize = 64;

/// The agent's state, as observed in a control session.
#[derive(Clone, Debug, PartialEq)]
pub struct ObservedAgent {
    pub version: String,
    pub expiry: SystemTime,
    pub renew_at: SystemTime,
    pub issuer: String,
    pub trusted_cas: Vec<String>,
    pub skew_seconds: i64,
    pub problems: Vec<String>,
    pub unready: Option<(UnreadyReason, String)>,
    pub agent: AgentInfo,
    pub roles: ObservedRoles,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ObservedRoles {
    Unsupported,
    /// The agent holds the roles, and is still making their bindings.
    Pending,
    Reported(RoleReport),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reachability {
    /// Not yet known: the leader is new, or the agent may be about to reconnect.
    Unknown,
    Offline(String),
    WrongCluster(WrongCluster),
    /// There is a tunnel for user traffic, but the control channel fails on it.
    ControlFailed(String),
    /// The control channel works, and the agent reports that it is not ready.
    Unready(UnreadyReason, String),
    Online,
}

pub struct StatusInput<'a> {
    pub entry: &'a SpokeEntry,
    pub ca: &'a FleetCa,
    pub identifiers: &'a str,
    pub identifier_problems: &'a [String],
    pub observed: Option<&'a ObservedAgent>,
    pub reachability: Reachability,
    /// Why the last join attempt failed.
    pub join_failure: Option<&'a str>,
    pub now: SystemTime,
}

/// A condition's status, reason and message.
type ConditionState = (bool, &'static str, String);

impl StatusInput<'_> {
    pub fn status(&self, previous: &SpokeStatus) -> SpokeStatus {
        let is_enrolled = self.entry.enrolment().is_some();
        let mut status = match self.observed {
            _ if !is_enrolled => SpokeStatus::default(),
            None => previous.clone(),
            Some(observed) => SpokeStatus {
                agent_version: Some(sanitize(&observed.version, MAX_VERSION_CHARS)),
                kubernetes_version: observed.agent.kubernetes_version.clone(),
                certificate_expiry: Some(timestamp(observed.expiry)),
                certificate_issuer: Some(observed.issuer.clone()),
                trusted_cas: observed.trusted_cas.clone(),
                // Whole minutes, or network latency would cause status writes.
                clock_skew_seconds: Some((observed.skew_seconds + observed.skew_seconds.signum() * 5) / 60 * 60)
                    .filter(|it| *it != 0),
                ..SpokeStatus::default()
            },
        };
        status.agent_identifiers = Some(self.identifiers.to_owned());
        status.agent_capabilities =
            self.entry.enrolment().iter().flat_map(|it| it.agent.capabilities.clone()).collect();

        let (joined, connected) = (self.joined(&status), self.connected());
        let ready = self.ready(&joined, connected.as_ref());
        let services = self.observed.map(|observed| accepted(&observed.problems, "Refused"));
        let states = [
            (JOINED, Some(joined)),
            (CONNECTED, connected),
            (READY, ready),
            (IDENTIFIERS_ACCEPTED, Some(accepted(self.identifier_problems, "Conflict"))),
            (SERVICES_ACCEPTED, services),
            (CA_CURRENT, self.ca_current(&status)),
            (PASS_THROUGH_ACCEPTED, is_enrolled.then(|| self.pass_through())),
        ];
        let conditions = states.into_iter().filter_map(|(kind, state)| {
            let before = previous.conditions.iter().find(|condition| condition.type_ == kind);
            let Some((is_true, reason, message)) = state else { return before.filter(|_| is_enrolled).cloned() };
            let state = (is_true, reason, sanitize(&message, MAX_MESSAGE_CHARS));
            Some(condition(&self.entry.spoke.metadata, kind, state, before, timestamp(self.now)))
        });
        SpokeStatus { conditions: conditions.collect(), ..status }
    }

    fn joined(&self, status: &SpokeStatus) -> ConditionState {
        let (entry, name) = (self.entry, &self.entry.name);
        let rejoin_advice = match entry.key {
            Some(_) => "give the agent today's hub.ca, and it joins again by its key".to_owned(),
            None if entry.issuer.is_some() => "give the agent today's hub.ca, and it joins again by a token".to_owned(),
            None => format!("run `spokegate join {name}` for a new join bundle"),
        };
        if let Some(enrolment) = entry.enrolment() {
            let expiry = status.certificate_expiry.as_ref().map(|expiry| SystemTime::from(expiry.0));
            let (reason, cause) = match (expiry.filter(|expiry| self.now > *expiry), &status.certificate_issuer) {
                (Some(expiry), _) => {
                    ("CertificateExpired", format!("the agent's certificate expired at {};", rfc3339(expiry)))
                }
                (_, Some(issuer)) if !self.ca.is_known_ca(issuer) => {
                    ("MustJoinAgain", "the CA of the agent's certificate has been dropped;".into())
                }
                (_, None) if enrolment.origin != self.ca.origin => {
                    ("MustJoinAgain", format!("it joined under another CA; restore the Secret {}, or", fleet_ca::NAME))
                }
                _ => return (true, "Enrolled", "the agent's key is enrolled".into()),
            };
            return (false, reason, format!("{cause} {rejoin_advice}"));
        }
        if let Some(restored) = entry.unadopted_enrolment() {
            let adopt = format!("kubectl annotate --overwrite spoke {name} {ENROLMENT_ANNOTATION}={}", restored.id);
            let message = format!(
                "an enrolment of this name was restored, but not with this Spoke; if its agent belongs here, \
                 run `{adopt}`; otherwise {rejoin_advice}"
            );
            return (false, "EnrolmentNotAdopted", message);
        }
        let failure = self.join_failure.map(|cause| format!("; the last try failed: {cause}")).unwrap_or_default();
        let secret = join_bundle::secret_name(name);
        match (entry.pending_join(), &entry.problem) {
            (Some(pending_join), _) if pending_join.has_expired(self.now) => {
                let expiry = rfc3339(pending_join.certificate.not_after);
                (false, "BundleExpired", format!("the join bundle expired at {expiry}; {rejoin_advice}"))
            }
            (_, Some(problem)) => (false, "Invalid", problem.clone()),
            (Some(_), _) if entry.has_earlier_agent() => {
                (false, "AwaitingAgent", format!("{EARLIER_AGENT}; restore its enrolment, or {rejoin_advice}{failure}"))
            }
            (Some(_), _) => {
                (false, "AwaitingAgent", format!("no agent has used the join bundle in the Secret {secret}{failure}"))
            }
            (None, _) if entry.issuer.is_some() => {
                (false, "AwaitingAgent", format!("no agent has shown a valid token of spec.agentIssuer{failure}"))
            }
            (None, _) if entry.key.is_some() => {
                (false, "AwaitingAgent", format!("no agent has shown the key of spec.agentPublicKey{failure}"))
            }
            (None, _) => (false, "AwaitingBundle", format!("the Secret {secret} is not written yet{failure}")),
        }
    }

    fn connected(&self) -> Option<ConditionState> {
        Some(match &self.reachability {
            _ if self.entry.spoke.spec.suspended => (false, "Suspended", self.suspension()),
            _ if self.entry.enrolment().is_none() => (false, "NotJoined", "the cluster has not joined".into()),
            Reachability::Unknown => return None,
            Reachability::Offline(cause) => (false, "Offline", cause.clone()),
            Reachability::WrongCluster(cause) => (false, WRONG_CLUSTER, cause.to_string()),
            Reachability::ControlFailed(_) | Reachability::Unready(..) | Reachability::Online => {
                (true, "Online", "the hub reaches the agent".into())
            }
        })
    }

    fn suspension(&self) -> String {
        match self.entry.spoke.metadata.annotations.as_ref().and_then(|all| all.get(SUSPENDED_BY_ANNOTATION)) {
            Some(cause) => format!("the annotation {SUSPENDED_BY_ANNOTATION} is set: {cause}"),
            None => "spec.suspended is set".into(),
        }
    }

    fn ready(&self, joined: &ConditionState, connected: Option<&ConditionState>) -> Option<ConditionState> {
        Some(match (&self.entry.problem, &self.reachability) {
            _ if self.entry.spoke.spec.suspended => connected?.clone(),
            (Some(problem), _) => (false, "Invalid", problem.clone()),
            _ if !joined.0 => joined.clone(),
            (_, Reachability::WrongCluster(_)) => connected?.clone(),
            _ if let Some(cause) = self.entry.too_old() => (false, "AgentTooOld", cause.to_string()),
            (_, Reachability::ControlFailed(cause)) => (false, "ControlFailed", cause.clone()),
            (_, Reachability::Unready(reason, cause)) => {
                (false, unready_reason(*reason), format!("the agent cannot serve: {cause}"))
            }
            (_, Reachability::Online) => (true, "Ready", "requests reach the cluster".into()),
            _ => connected?.clone(),
        })
    }

    fn pass_through(&self) -> ConditionState {
        match self.entry.pass_through.as_ref().map(|effective| &effective.problem) {
            None => (true, "Off", "the agent's passThrough values, or spec.passThrough, allow no token".into()),
            Some(None) => (true, "Accepted", String::new()),
            Some(Some(cause @ PassThroughProblem::KeyConflict { .. })) => (false, "KeyConflict", cause.to_string()),
            Some(Some(cause @ PassThroughProblem::Incomplete(_))) => (false, "Incomplete", cause.to_string()),
        }
    }

    fn ca_current(&self, status: &SpokeStatus) -> Option<ConditionState> {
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

fn unready_reason(reason: UnreadyReason) -> &'static str {
    match reason {
        UnreadyReason::Pod => "AgentUnready",
        UnreadyReason::ApiServer => "APIServerUnavailable",
        UnreadyReason::Impersonation => "ImpersonationFailing",
    }
}

fn accepted(problems: &[String], reason: &'static str) -> ConditionState {
    if problems.is_empty() { (true, "Accepted", String::new()) } else { (false, reason, problems.join("; ")) }
}

/// Also replaces control characters, since kubectl prints this on a terminal.
fn sanitize(text: &str, chars: usize) -> String {
    terminal_controls::blank(text, chars)
}

/// The condition changes that get an Event. The normal steps of a join or a rotation get none.
pub fn notable_changes<'a>(before: &'a SpokeStatus, after: &'a SpokeStatus) -> impl Iterator<Item = &'a Condition> {
    const AFTER_READY: [&str; 4] = ["AgentUnready", "APIServerUnavailable", "ImpersonationFailing", "Invalid"];
    after.conditions.iter().filter(|now| {
        let old = before.conditions.iter().find(|old| old.type_ == now.type_);
        let is_true = now.status == "True";
        match (now.type_.as_str(), old) {
            (_, Some(old)) if old.reason == now.reason => false,
            (JOINED, _) => !now.reason.starts_with("Awaiting"),
            (CONNECTED, old) => old.is_some_and(|old| old.reason != "NotJoined"),
            // A newly joined agent is briefly unready, and `Joined` already reports a Spoke that was created invalid.
            (READY, Some(old)) if old.status == "True" && AFTER_READY.contains(&&*now.reason) => true,
            (READY, _) => ["ControlFailed", "AgentTooOld"].contains(&&*now.reason),
            (IDENTIFIERS_ACCEPTED | SERVICES_ACCEPTED | PASS_THROUGH_ACCEPTED, _) => !is_true,
            _ => false,
        }
    })
}
