//! The requests that one replica sends to another.

use http::request::Builder;
use spokegate_types::names::{ClusterName, EnrolmentId};

pub(super) const FEED: &str = "https://spokegate.invalid/tunnels";
pub(super) const CLUSTER: &str = "spokegate-cluster";
pub(super) const ENROLMENT: &str = "spokegate-enrolment";

/// Turns a CONNECT for an agent into one for the peer that has its tunnel.
pub(super) fn forwarded(request: Builder, cluster: &ClusterName, id: &EnrolmentId) -> Builder {
    request.header(CLUSTER, cluster.as_str()).header(ENROLMENT, id.as_str())
}
