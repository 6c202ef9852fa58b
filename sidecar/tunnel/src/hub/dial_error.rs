//! Why a dial to a cluster failed.

use std::time::Duration;

use crate::net::MAX_STREAMS;

/// A caller must receive its 503 within 5 s.
pub(super) const DIAL_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("there is no such Spoke")]
    Unknown,
    #[error("the Spoke is suspended")]
    Suspended,
    #[error("the Spoke has no enrolment for this; run `spokegate join`")]
    NotEnrolled,
    #[error("the Spoke's transport is misconfigured; its Ready condition says how")]
    NoTransport,
    #[error("no agent of the cluster has a tunnel to the hub; see the agent's readiness and log")]
    Offline,
    #[error("this hub replica already has {MAX_STREAMS} connections to the cluster")]
    Busy,
    #[error("the cluster did not answer within {} s", DIAL_TIMEOUT.as_secs())]
    Timeout,
    #[error("the agent cannot connect: {0}")]
    Rejected(String),
    #[error("{0}")]
    Unreachable(String),
}
