//! The 503 for a cluster that cannot be reached.

use spokegate_types::{config::Outage, names::ClusterName};

use crate::status::Denial;

pub(super) fn offline(cluster: &ClusterName, cause: &str) -> Denial {
    Denial::new(503, format!("cluster \"{cluster}\" is offline: {cause}. Run `spokegate doctor {cluster}`"))
}

/// Replaces Envoy's own reply to a request that got no response. `details` are its response code details.
pub(crate) fn upstream_failure(cluster: &ClusterName, outage: Option<&Outage>, details: &str) -> Option<Denial> {
    let reset = details.strip_prefix("upstream_reset_before_response_started")?;
    let cause = match outage {
        Some(outage) => outage.cause(),
        None if reset.contains("CERTIFICATE_VERIFY_FAILED") => "its agent's certificate is not valid for it",
        None if reset.contains("ALERT_") => "its agent refused the TLS handshake",
        None if reset.contains("timeout") => "its agent did not answer in time",
        None if reset.contains("protocol_error") => "its agent sent an invalid response",
        None => "the connection to its agent was lost",
    };
    Some(offline(cluster, cause))
}
