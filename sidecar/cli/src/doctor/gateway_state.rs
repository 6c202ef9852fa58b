//! Recognises the gateway's errors that are about the hub, whichever cluster was asked for.

use super::{
    finding::{Cause, Finding},
    probe::Response,
};
use crate::replicas::REPLICA_REFUSAL;

/// Parts of the messages of 503s.
const ABOUT_THE_HUB: [&str; 6] = [
    REPLICA_REFUSAL,
    "failed at the gateway's",
    "failed at the hub's",
    "cannot fetch the keys",
    "the gateway is starting",
    "the gateway is short of memory",
];

pub(super) fn finding(response: &Response) -> Option<Finding> {
    let reason = response.gateway_error().filter(|_| response.code == 503)?;
    let reason = reason.trim_end_matches("; try again");
    if reason.contains("from its sidecar") || reason.contains("failed at the gateway's sidecar") {
        let message = format!("the hub's sidecar is frozen, down or starting: {reason}");
        let action = "read the log of the hub's container `sidecar`, and restart that pod if it stays unready";
        return Some(Cause::HubUnavailable.for_hub_admin(message, action));
    }
    ABOUT_THE_HUB.iter().any(|part| reason.contains(part)).then(|| hub_unavailable(reason))
}

pub(super) fn hub_unavailable(message: &str) -> Finding {
    Cause::HubUnavailable.for_hub_admin(message, "read the logs of the hub's pods, which say why they cannot serve")
}
