//! Diagnoses a failed request to a cluster from its Spoke, or from the gateway's error if the Spoke is unreadable.

use spokegate_api::spoke::{self, EARLIER_AGENT, Spoke};
use spokegate_types::names::ClusterName;

use super::{
    finding::{Cause, Finding},
    probe::Response,
};
use crate::terminal::format_age;

const FIX_AGENT_OFFLINE: &str = "check that the agent's pods run; their log says why they cannot connect";
const FIX_API_SERVER: &str = "check its API server, and that the agent's pods can reach it";
const FIX_AGENT_RBAC: &str =
    "run `helm upgrade` on the agent chart, which restores its ServiceAccounts, roles and bindings";

/// For any failure but the gateway's 401, and those that are about the hub.
pub(super) fn finding(cluster: &ClusterName, response: &Response, spoke: Option<&Spoke>) -> Finding {
    let (name, message) = (cluster.as_str(), response.message());
    match (response.code, response.gateway_error().as_deref()) {
        (503, Some(reason)) if reason.contains("is not registered") => Cause::ClusterUnknown.for_hub_admin(
            format!("the cluster {name} is not registered"),
            format!("check the name with `spokegate status`, or add it with `spokegate join {name}`"),
        ),
        // Hub ServiceAccounts are prefixed on the managed cluster, so an unprefixed one is the agent's.
        (403, None) if message.contains("User \"system:serviceaccount:") && message.contains("cannot impersonate") => {
            agent_rbac(&format!("the agent lacks RBAC: {message}"))
        }
        (401, None) => Cause::CredentialRejected.finding(
            format!("the API server of {name} rejects the token that reached it"),
            "if it is that cluster's own, renew it; if yours is the hub's, ask the cluster's admin to read the \
             agent's log",
        ),
        (503, Some(reason)) if is_about_agent_token(reason) => agent_rbac(reason),
        (503, Some(_)) if let Some(finding) = spoke.and_then(unready) => finding,
        (503, Some(reason)) if reason.contains(EARLIER_AGENT) => earlier_enrolment(name),
        (503, Some(reason)) if reason.contains("is unavailable: ") => {
            Cause::Unavailable.for_hub_admin(reason, format!("fix that; `kubectl describe spoke {name}` says more"))
        }
        (503, Some(reason)) if reason.contains("has not joined") => {
            not_joined(name, "it has no enrolment", JoinMethod::Bundle)
        }
        (503, Some(reason)) if reason.contains("is suspended") => suspended(name),
        (503, Some(reason)) if reason.contains("offline") => {
            Cause::Offline.for_cluster_admin(reason, FIX_AGENT_OFFLINE)
        }
        (503, Some(reason)) if reason.contains("is unreachable") || reason.contains("managed cluster's API server") => {
            Cause::ApiServerUnavailable.for_cluster_admin(reason, FIX_API_SERVER)
        }
        (400..500, _) => refused(&message),
        (_, None) => Cause::Unavailable.for_cluster_admin(message, FIX_API_SERVER),
        _ => Cause::Unavailable.for_hub_admin(message, "read the logs of the hub's pods, and have the agent's read"),
    }
}

pub(super) fn is_about_agent_token(reason: &str) -> bool {
    (reason.contains("agent") && reason.contains("RBAC"))
        || reason.contains("a credential of its own")
        || reason.contains("refused Spokegate's own account")
}

pub(super) fn agent_rbac(message: &str) -> Finding {
    Cause::AgentRbac.for_cluster_admin(message, FIX_AGENT_RBAC)
}

pub(super) fn refused(message: &str) -> Finding {
    Cause::Refused.finding(message, "do as the message says, or show it to an admin of the hub")
}

/// The finding for a Spoke that is not `Ready`.
pub(super) fn unready(spoke: &Spoke) -> Option<Finding> {
    let name = spoke.metadata.name.as_deref()?;
    let ready = spoke.condition(spoke::READY).filter(|ready| ready.status != "True")?;
    let (since, reason, method) = (ready.last_transition_time.0, &ready.message, JoinMethod::of(spoke));
    Some(match ready.reason.as_str() {
        "Suspended" if reason.contains(spoke::SUSPENDED_BY_ANNOTATION) => {
            Cause::Suspended.for_hub_admin(reason, "remove that cause, as by accepting the ManagedCluster")
        }
        "Suspended" => suspended(name),
        "AwaitingAgent" if reason.contains(EARLIER_AGENT) => earlier_enrolment(name),
        "AwaitingAgent" | "AwaitingBundle" | "BundleExpired" => not_joined(name, reason, method),
        "CertificateExpired" | "MustJoinAgain" => Cause::CertificateExpired.for_hub_admin(reason, method.advice(name)),
        "Invalid" => Cause::Unavailable.for_hub_admin(reason, format!("fix that, as with `kubectl edit spoke {name}`")),
        "AgentTooOld" => Cause::Unavailable.for_cluster_admin(reason, "upgrade the agent"),
        "AgentUnready" | "ControlFailed" => {
            Cause::Unavailable.for_cluster_admin(reason, "read the logs of the agent's pods")
        }
        "APIServerUnavailable" => Cause::ApiServerUnavailable.for_cluster_admin(reason, FIX_API_SERVER),
        "ImpersonationFailing" => agent_rbac(reason),
        "Offline" => {
            let age = format_age(k8s_openapi::jiff::Timestamp::now().as_second() - since.as_second());
            let message = format!("the cluster {name} is offline since {since} ({age}): {reason}");
            Cause::Offline.for_cluster_admin(message, FIX_AGENT_OFFLINE)
        }
        _ => Cause::Unavailable.for_hub_admin(reason, "do as the message says"),
    })
}

/// How a Spoke admits its agent. `spokegate join` refuses one that names a key or an issuer.
#[derive(Clone, Copy)]
enum JoinMethod {
    Bundle,
    PublicKey,
    Issuer,
}

impl JoinMethod {
    fn of(spoke: &Spoke) -> Self {
        match (&spoke.spec.agent_public_key, &spoke.spec.agent_issuer) {
            (Some(_), _) => Self::PublicKey,
            (None, Some(_)) => Self::Issuer,
            (None, None) => Self::Bundle,
        }
    }

    fn advice(self, name: &str) -> String {
        let values = "give the cluster's admin hub.addresses and hub.ca from the ConfigMap spokegate-fleet-ca, for the agent chart";
        match self {
            Self::Bundle => {
                format!("run `spokegate join {name}`, and give its values to the cluster's admin for the agent chart")
            }
            Self::PublicKey => format!("{values}, and check that spec.agentPublicKey is that agent's key"),
            Self::Issuer => format!("{values}, and check that spec.agentIssuer is that cluster's issuer"),
        }
    }
}

/// It says nothing of the past: an agent of an earlier Spoke is known only once it has dialled the hub.
fn not_joined(name: &str, reason: &str, method: JoinMethod) -> Finding {
    Cause::NeverJoined.for_hub_admin(format!("no agent has joined the Spoke {name}: {reason}"), method.advice(name))
}

fn earlier_enrolment(name: &str) -> Finding {
    let message = format!("the Spoke {name} was deleted and made again: {EARLIER_AGENT}, and is refused");
    Cause::EarlierEnrolment
        .for_hub_admin(message, format!("{}; or restore its enrolment", JoinMethod::Bundle.advice(name)))
}

fn suspended(name: &str) -> Finding {
    let action = format!("run `spokegate resume {name}`");
    Cause::Suspended.for_hub_admin(format!("the cluster {name} is suspended"), action)
}

/// `ahead` is in seconds. Tokens and certificates tolerate a skew of under a minute.
pub(super) fn skew(ahead: i64, clock: &str, other: &str) -> Option<Finding> {
    let direction = if ahead > 0 { "ahead of" } else { "behind" };
    (ahead.abs() >= 60).then(|| {
        let message = format!("the clock of {clock} is {} {direction} that of {other}", format_age(ahead.abs()));
        let fix = "ask the admins of both to turn on NTP; tokens and certificates fail when clocks differ";
        Cause::ClockSkew.finding(message, fix)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::finding::Reader, *};

    #[test]
    fn only_a_spoke_that_takes_a_bundle_is_told_to_run_join() {
        let ready = json!({
            "type": "Ready", "status": "False", "reason": "AwaitingAgent", "message": "",
            "lastTransitionTime": "2030-01-01T00:00:00Z",
        });
        for (spec, advice) in [
            (json!({}), "spokegate join edge"),
            (json!({"agentPublicKey": "key"}), "spec.agentPublicKey"),
            (json!({"agentIssuer": {"url": "https://id.example"}}), "spec.agentIssuer"),
        ] {
            let spoke = json!({"metadata": {"name": "edge"}, "spec": spec, "status": {"conditions": [ready]}});
            let fix = unready(&serde_json::from_value(spoke).unwrap()).unwrap().fix;
            assert!(fix.contains(advice), "{fix}");
        }
    }

    #[test]
    fn each_ready_reason_has_its_cause_and_tells_a_user_whom_to_ask() {
        for (reason, cause, admin) in [
            ("APIServerUnavailable", Cause::ApiServerUnavailable, "managed cluster"),
            ("ImpersonationFailing", Cause::AgentRbac, "managed cluster"),
            ("AgentUnready", Cause::Unavailable, "managed cluster"),
            ("Offline", Cause::Offline, "managed cluster"),
            ("Suspended", Cause::Suspended, "hub"),
            ("AwaitingAgent", Cause::NeverJoined, "hub"),
            ("MustJoinAgain", Cause::CertificateExpired, "hub"),
            ("Invalid", Cause::Unavailable, "hub"),
            ("OfALaterRelease", Cause::Unavailable, "hub"),
        ] {
            let ready = json!({
                "type": "Ready", "status": "False", "reason": reason, "message": "",
                "lastTransitionTime": "2030-01-01T00:00:00Z",
            });
            let spoke = json!({"metadata": {"name": "edge"}, "spec": {}, "status": {"conditions": [ready]}});
            let found = |reader| unready(&serde_json::from_value(spoke.clone()).unwrap()).unwrap().addressed_to(reader);
            assert_eq!(found(Reader::User).cause, cause);
            assert!(found(Reader::User).fix.starts_with(&format!("ask an admin of the {admin} to ")), "{reason}");
            assert_eq!(found(Reader::HubAdmin).fix.starts_with("ask "), admin != "hub", "{reason}");
        }
    }
}
