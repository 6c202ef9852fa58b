//! The headers and the filter state that the filter and Envoy's configuration both name.

/// From hub to agent: who the caller is.
pub const IDENTITY: &str = "x-spokegate-identity";
/// To hub Envoy: the SNI, and the name that the agent's certificate must have as a SAN.
pub const SERVER_NAME: &str = "x-spokegate-server-name";
/// To hub Envoy, for its traces.
pub const CLUSTER: &str = "x-spokegate-cluster";
/// To hub Envoy: marks a long-running request, and holds the filter's fields of its `start` audit line.
pub const LONG_RUNNING: &str = "x-spokegate-long";
/// To hub Envoy, with an audit store: the same fields of a write.
pub const WRITE: &str = "x-spokegate-write";
/// From hub to agent: the part of the URL that leads to the Service.
pub const PREFIX: &str = "x-spokegate-prefix";
/// From hub to agent: the answer may be compressed. `filter/half-close` has the name too.
pub const COMPRESS: &str = "x-spokegate-compress";
/// To agent Envoy: the cluster of the Service that gets the request.
pub const UPSTREAM: &str = "x-spokegate-upstream";
/// From hub Envoy to the fleet API, and back to the inner listener: the ticket of one open request.
pub const TICKET: &str = "x-spokegate-ticket";
/// From hub Envoy to the fleet API: a [`FleetCaller`](crate::fleet_caller::FleetCaller).
pub const FLEET_CALLER: &str = "x-spokegate-caller";
/// Envoy replaces this with the chain that the caller presented, or removes it.
pub const CLIENT_CERTIFICATE: &str = "x-forwarded-client-cert";

/// The `Host` of a request that names none.
pub const DEFAULT_HOST: &str = "spokegate";

/// The filter state that says where a request may go. Envoy's routes require it, since no client can send it.
pub const ROUTE_STATE: &str = "route";
