//! Cluster names and enrolment ids.

use spokegate_types::names::{ClusterName, EnrolmentId};

pub fn name(cluster: &str) -> ClusterName {
    cluster.parse().unwrap()
}

pub fn id(number: u8) -> EnrolmentId {
    [number; 16].into()
}
