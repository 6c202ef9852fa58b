//! Diagnoses a failed request to a cluster from its Spoke, or from the gateway's error if the Spoke is unreadable.

use spokegate_api::spoke::{self, Spoke};
use spokegate_types::names::ClusterName;

use super::{
    probe::Response,
    report::{Cause, Finding},
};
use crate::terminal::format_age;

const FIX_AGENT_OFFLINE: &str =
    "on the managed cluster, check that the agent's pods run; their log says why they cannot connect";
pub(super) const FIX_AGENT_RBAC: &str =
    "run `helm upgrade` on the agent chart, which restores its ServiceAccounts, roles and bindings";

/// For any failure but the gateway's 401.
pub(super) fn finding(cluster: &ClusterName, response: &Response, spoke: Option<&Spoke>) -> Finding {
    let message = response.message();
    match (response.code, response.gateway_error()) {
        (503, Some(reason)) if reason.contains("is not registered") => Cause::ClusterUnknown.finding(
            format!("the cluster {cluster} is not registered"),
            format!("check the name with `spokegate status`, or add it with `spokegate join {cluster}`"),
        ),
        // Hub ServiceAccounts are prefixed on the managed cluster, so an unprefixed one is the agent's.
        (403, None) if message.contains("User \"system:serviceaccount:") && message.contains("cannot impersonate") => {
            Cause::AgentRbac.finding(format!("the agent lacks RBAC: {message}"), FIX_AGENT_RBAC)
        }
        (401, None) => Cause::CredentialRejected.finding(
            format!("the API server of {cluster} rejects the token that reached it"),
            "if it is that cluster's own, renew it; if yours is the hub's, the agent's log says why its own fails",
        ),
        (503, Some(reason)) if reason.contains("is unavailable: ") => Cause::Unavailable
            .finding(reason, format!("ask the hub's admin to fix that; `kubectl describe spoke {cluster}` says more")),
        (503, Some(reason)) if reason.contains("agent") && reason.contains("RBAC") => {
            Cause::AgentRbac.finding(reason, FIX_AGENT_RBAC)
        }
        (503, Some(_)) if let Some(finding) = spoke.and_then(unready) => finding,
        (503, Some(reason)) if reason.contains("has not joined") => {
            never_joined(cluster.as_str(), "no agent has joined")
        }
        (503, Some(reason)) if reason.contains("is suspended") => suspended(cluster.as_str()),
        (503, Some(reason)) if reason.contains("offline") => Cause::Offline.finding(reason, FIX_AGENT_OFFLINE),
        (400..500, _) => Cause::Refused.finding(message, "do as the message says, or show it to the hub's admin"),
        _ => Cause::Unavailable.finding(message, "the logs of the hub's and the agent's pods say more"),
    }
}

fn unready(spoke: &Spoke) -> Option<Finding> {
    let name = spoke.metadata.name.as_deref()?;
    let ready = spoke.condition(spoke::READY).filter(|ready| ready.status != "True")?;
    let (since, reason) = (ready.last_transition_time.0, &ready.message);
    let join_again = format!("run `spokegate join {name}`, and give its values to the agent chart");
    Some(match ready.reason.as_str() {
        "Suspended" => suspended(name),
        "AwaitingAgent" | "AwaitingBundle" | "BundleExpired" => never_joined(name, reason),
        "CertificateExpired" | "MustJoinAgain" => Cause::CertificateExpired.finding(reason, join_again),
        "Invalid" => Cause::Unavailable.finding(reason, format!("kubectl edit spoke {name}")),
        "EnrolmentNotAdopted" | "AgentTooOld" | spoke::WRONG_CLUSTER => {
            Cause::Unavailable.finding(reason, "do as the message says")
        }
        "AgentUnready" | "ControlFailed" => Cause::Unavailable.finding(reason, "the logs of the agent's pods say more"),
        _ => {
            let age = format_age(k8s_openapi::jiff::Timestamp::now().as_second() - since.as_second());
            Cause::Offline
                .finding(format!("the cluster {name} is offline since {since} ({age}): {reason}"), FIX_AGENT_OFFLINE)
        }
    })
}

fn never_joined(name: &str, reason: &str) -> Finding {
    let fix = format!("install the agent chart there, with the values that `spokegate join {name}` prints");
    Cause::NeverJoined.finding(format!("the cluster {name} has never joined: {reason}"), fix)
}

fn suspended(name: &str) -> Finding {
    let fix = format!(r#"kubectl patch spoke {name} --type merge -p '{{"spec":{{"suspended":false}}}}'"#);
    Cause::Suspended.finding(format!("the cluster {name} is suspended"), fix)
}

/// `ahead` is in seconds. Tokens and certificates tolerate a skew of under a minute.
pub(super) fn skew(ahead: i64, clock: &str, other: &str) -> Option<Finding> {
    let direction = if ahead > 0 { "ahead of" } else { "behind" };
    (ahead.abs() >= 60).then(|| {
        let message = format!("the clock of {clock} is {} {direction} that of {other}", format_age(ahead.abs()));
        Cause::ClockSkew.finding(message, "turn on NTP on both; tokens and certificates fail when clocks differ")
    })
}
