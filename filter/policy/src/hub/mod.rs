//! The hub role: picks the cluster, authenticates the caller, and replaces the credential with the identity header.

pub(crate) mod access;
mod authentication;
mod capabilities;
mod compression;
mod decision;
mod fleet;
pub(crate) mod fleet_api;
mod flow;
mod gate;
mod outage;
mod pass_through;
pub(crate) mod recording;
mod revalidation;
mod watch_timeout;

pub(crate) use decision::{Allowed, Forwarded, decide};
pub(crate) use fleet::Fleet;
pub(crate) use flow::flow;
pub(crate) use outage::{fleet_api_failure, rejected_agent_token, upstream_failure};
pub(crate) use revalidation::revalidate;
