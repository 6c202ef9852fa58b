//! The 503 for a cluster that cannot be reached, or that rejects its agent's token.

use percent_encoding::percent_decode_str;
use spokegate_types::{config::Outage, names::ClusterName};

use crate::{headers::Headers, response::Scope, status::Denial};

pub(super) fn offline(cluster: &ClusterName, cause: &str) -> Denial {
    Denial::new(503, format!("cluster \"{cluster}\" is offline: {cause}. Run `spokegate doctor {cluster}`"))
}

/// Replaces Envoy's own reply to a request that got no response. `details` are its response code details.
pub(crate) fn upstream_failure(cluster: &ClusterName, outage: Option<&Outage>, details: &str) -> Option<Denial> {
    if matches!(details, "no_healthy_upstream" | "cluster_not_found") {
        return Some(offline(cluster, "this hub replica cannot call agents yet"));
    }
    let reset = details.strip_prefix("upstream_reset_before_response_started")?;
    // Envoy's own reply to this one has a `Retry-After`.
    if reset.contains("refused_stream") {
        return None;
    }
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

/// The same for a request to the fleet API.
pub(crate) fn fleet_api_failure(details: &str) -> Option<Denial> {
    let hint =
        "Try again, and if it lasts, see the log of the container fleet-api, or for /_fleet/access/ the sidecar's";
    (details.starts_with("upstream_reset_before_response_started") || details == "no_healthy_upstream")
        .then(|| Denial::new(503, format!("the fleet API of this replica does not answer. {hint}")))
}

/// Replaces the API server's 401 to a request that the agent impersonated. It is about the agent's token, and kubectl
/// would ask the caller to log in.
pub(crate) fn rejected_agent_token(cluster: &ClusterName, scope: &Scope, response: &Headers) -> Option<Denial> {
    let is_impersonated = scope.is_authenticated && scope.service_host.is_none();
    // A server behind the API server may answer 401 itself. Priority and fairness comes after authentication, and
    // leaves out only long-running requests, such as those to the subresource `proxy`.
    let is_from_behind = response.has("x-kubernetes-pf-flowschema-uid") || is_proxy_subresource(scope);
    (is_impersonated && !is_from_behind).then(|| {
        let cause = format!("cluster \"{cluster}\" answered 401 to a credential of its own, not to yours");
        Denial::new(503, format!("{cause}. Try again, and if it lasts, run `spokegate doctor {cluster}`"))
    })
}

fn is_proxy_subresource(scope: &Scope) -> bool {
    let path = scope.request_path.strip_prefix(&scope.prefix).unwrap_or_default();
    let path = percent_decode_str(path).decode_utf8_lossy();
    let segments: Vec<&str> = path.split('/').skip(1).take(8).collect();
    let (["api", _, rest @ ..] | ["apis", _, _, rest @ ..]) = segments.as_slice() else { return false };
    matches!(rest, ["namespaces", _, _, _, "proxy", ..])
        || matches!(rest, [resource, _, "proxy", ..] if *resource != "namespaces")
}
