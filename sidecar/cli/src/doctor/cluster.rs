//! Why a cluster does not answer. Its Spoke says most, and the gateway's refusal serves those who may not read that.

use spokegate_api::spoke::{self, Spoke};
use spokegate_types::names::ClusterName;

use super::{
    probe::Answer,
    report::{Cause, Fault},
};
use crate::terminal::span;

const SEE_AGENT: &str =
    "on the managed cluster, check that the agent's pods run; their log says why they cannot connect";
pub(super) const MEND_AGENT: &str =
    "run `helm upgrade` on the agent chart, which restores its ServiceAccounts, roles and bindings";

/// For any failure but the gateway's 401.
pub(super) fn fault(cluster: &ClusterName, answer: &Answer, spoke: Option<&Spoke>) -> Fault {
    let message = answer.message();
    match (answer.code, answer.refusal()) {
        (503, Some(why)) if why.contains("is not registered") => Cause::ClusterUnknown.fault(
            format!("the cluster {cluster} is not registered"),
            format!("check the name with `spokegate status`, or add it with `spokegate join {cluster}`"),
        ),
        // A hub's ServiceAccount has a prefix there, so this one is the agent's, whatever its name.
        (403, None) if message.contains("User \"system:serviceaccount:") && message.contains("cannot impersonate") => {
            Cause::AgentRbac.fault(format!("the agent lacks RBAC: {message}"), MEND_AGENT)
        }
        (401, None) => Cause::CredentialRejected.fault(
            format!("the API server of {cluster} rejects the token that reached it"),
            "if it is that cluster's own, renew it; if yours is the hub's, the agent's log says why its own fails",
        ),
        (503, Some(why)) if why.contains("is unavailable: ") => Cause::Unavailable
            .fault(why, format!("ask the hub's admin to fix that; `kubectl describe spoke {cluster}` says more")),
        (503, Some(why)) if why.contains("agent") && why.contains("RBAC") => Cause::AgentRbac.fault(why, MEND_AGENT),
        (503, Some(_)) if let Some(fault) = spoke.and_then(unready) => fault,
        (503, Some(why)) if why.contains("has not joined") => never_joined(cluster.as_str(), "no agent has joined"),
        (503, Some(why)) if why.contains("is suspended") => suspended(cluster.as_str()),
        (503, Some(why)) if why.contains("offline") => Cause::Offline.fault(why, SEE_AGENT),
        (400..500, _) => Cause::Refused.fault(message, "do as the message says, or show it to the hub's admin"),
        _ => Cause::Unavailable.fault(message, "the logs of the hub's and the agent's pods say more"),
    }
}

fn unready(spoke: &Spoke) -> Option<Fault> {
    let name = spoke.metadata.name.as_deref()?;
    let ready = spoke.condition(spoke::READY).filter(|ready| ready.status != "True")?;
    let (since, why) = (ready.last_transition_time.0, &ready.message);
    let join_again = format!("run `spokegate join {name}`, and give its values to the agent chart");
    Some(match ready.reason.as_str() {
        "Suspended" => suspended(name),
        "AwaitingAgent" | "AwaitingBundle" | "BundleExpired" => never_joined(name, why),
        "CertificateExpired" | "MustJoinAgain" => Cause::CertificateExpired.fault(why, join_again),
        "Invalid" => Cause::Unavailable.fault(why, format!("kubectl edit spoke {name}")),
        "EnrolmentNotAdopted" | "AgentTooOld" | spoke::WRONG_CLUSTER => {
            Cause::Unavailable.fault(why, "do as the message says")
        }
        "AgentUnready" | "ControlFailed" => Cause::Unavailable.fault(why, "the logs of the agent's pods say more"),
        _ => {
            let length = span(k8s_openapi::jiff::Timestamp::now().as_second() - since.as_second());
            Cause::Offline.fault(format!("the cluster {name} is offline since {since} ({length}): {why}"), SEE_AGENT)
        }
    })
}

fn never_joined(name: &str, why: &str) -> Fault {
    let fix = format!("install the agent chart there, with the values that `spokegate join {name}` prints");
    Cause::NeverJoined.fault(format!("the cluster {name} has never joined: {why}"), fix)
}

fn suspended(name: &str) -> Fault {
    let fix = format!(r#"kubectl patch spoke {name} --type merge -p '{{"spec":{{"suspended":false}}}}'"#);
    Cause::Suspended.fault(format!("the cluster {name} is suspended"), fix)
}

/// `ahead` is in seconds. Under a minute, tokens and certificates allow for it.
pub(super) fn skew(ahead: i64, clock: &str, other: &str) -> Option<Fault> {
    let direction = if ahead > 0 { "ahead of" } else { "behind" };
    (ahead.abs() >= 60).then(|| {
        let message = format!("the clock of {clock} is {} {direction} that of {other}", span(ahead.abs()));
        Cause::ClockSkew.fault(message, "turn on NTP on both; tokens and certificates fail when clocks differ")
    })
}
