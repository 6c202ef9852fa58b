//! The Envoy clusters that the filter calls or routes to. The files in `envoy/` define them.

/// The local API server, for TokenReviews and SubjectAccessReviews, with the pod's own credential.
pub const LOCAL_API_SERVER: &str = "reviews";
/// The hub sidecar, which verifies client certificates and the signatures of tokens, fetches OIDC keys and
/// records users' activity.
pub const SIDECAR_AUTHN: &str = "callers";
/// The hub sidecar's [feed](crate::feed).
pub const FEED: &str = "feed";
/// The fleet API, in its own container of the hub pod.
pub const FLEET_API: &str = "fleet-api";
/// The hub sidecar's lists of Spokes and of open streams, for the fleet API.
pub const SPOKES: &str = "spokes";
/// The hub sidecar's API for AccessRequests.
pub const ACCESS_API: &str = "access";
/// The managed cluster's API server, with the credential that can impersonate.
pub const API_IMPERSONATED: &str = "api-impersonated";
/// The same over HTTP/1.1, where each request has a connection to itself.
pub const API_IMPERSONATED_HTTP1: &str = "api-impersonated-alone";
/// The same API server, with no credential of ours.
pub const API_PASS_THROUGH: &str = "api-own-token";

/// The routes that have no cluster of their name: the hub's to agents, and the agent's to Services.
pub const AGENT_ROUTE: &str = "agent";
pub const SERVICE_ROUTE: &str = "service";
/// The route from the hub's inner listener to agents.
pub const INNER_ROUTE: &str = "inner";
/// The hub's two routes to agents, for a cluster that has compression on.
pub const AGENT_COMPRESSING_ROUTE: &str = "agent-compressing";
pub const INNER_COMPRESSING_ROUTE: &str = "inner-compressing";
/// The name of the inner listener's filter chain.
pub const INNER_CHAIN: &str = "inner";

/// Offered in ALPN by a hub that can read the frames of `filter/half-close`. It selects the agent's filter chain.
pub const FRAMING_PROTOCOL: &str = "spokegate-upgrade/1";
/// What the hub offers an agent in ALPN for an upgrade.
pub const UPGRADE_PROTOCOLS: [&str; 2] = [FRAMING_PROTOCOL, "http/1.1"];
