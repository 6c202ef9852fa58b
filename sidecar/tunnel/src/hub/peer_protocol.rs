//! The requests that one replica sends to another.

use http::request::Builder;
use spokegate_types::names::{ClusterName, EnrolmentId};

pub(super) const WATCH_URI: &str = "https://spokegate.invalid/tunnels";
pub(super) const CLUSTER_HEADER: &str = "spokegate-cluster";
pub(super) const ENROLMENT_HEADER: &str = "spokegate-enrolment";

/// Turns a CONNECT for an agent into one for the peer that has its tunnel.
pub(super) fn with_forwarding_headers(request: Builder, cluster: &ClusterName, id: &EnrolmentId) -> Builder {
    request.header(CLUSTER_HEADER, cluster.as_str()).header(ENROLMENT_HEADER, id.as_str())
}
