//! Why a dial to a cluster failed.

use std::{io, time::Duration};

use spokegate_api::Address;
use spokegate_types::terminal_controls;

use crate::net::MAX_STREAMS;

/// A caller must receive its 503 within 5 s.
pub(super) const DIAL_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_CAUSE_CHARS: usize = 200;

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
    #[error("this hub replica is not serving: {0}")]
    NotServing(String),
    #[error("the tunnel failed: {0}")]
    Tunnel(String),
    #[error("cannot reach the agent at {0}: {1}")]
    Direct(Address, io::Error),
    #[error("the konnectivity server {server}: {error}")]
    Konnectivity { server: Address, error: String, cause: &'static str },
}

impl DialError {
    /// What callers are told, without the Spoke's addresses. `None` if the filter knows the cause already.
    pub(super) fn cause(&self) -> Option<String> {
        let cause = match self {
            Self::Busy | Self::Timeout | Self::Rejected(_) | Self::Tunnel(_) => self.to_string(),
            Self::Direct(_, error) => format!("the hub cannot connect to its agent: {error}"),
            Self::Konnectivity { cause, .. } => (*cause).into(),
            Self::Unknown | Self::Suspended | Self::NotEnrolled | Self::NoTransport => return None,
            Self::Offline | Self::NotServing(_) => return None,
        };
        // An agent writes some of this text, and kubectl prints it.
        Some(terminal_controls::blank(&cause, MAX_CAUSE_CHARS))
    }
}
