//! The control channel between the hub's leader and an agent: its messages, and the agent's stored identity.

pub mod agent_identity;
pub mod expiry_metric;
#[cfg(test)]
mod format_samples;
#[cfg(feature = "fuzz")]
pub mod fuzz;
pub mod join_token;
pub mod messages;
pub mod roles;
