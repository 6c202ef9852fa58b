//! What the leader does with AccessPolicies: it watches them for the Spoke controller, and writes their status.

pub(crate) mod cache;
mod coverage;
pub(crate) mod reconciler;
mod status;
